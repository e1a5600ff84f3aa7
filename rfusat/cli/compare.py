"""`rfusat compare`."""

from pathlib import Path
from typing import Any

import click

from rfusat.cli.console import print_json, print_table
from rfusat.cli.options import json_option, overwrite_option
from rfusat.reports.comparison_files import PAGE
from rfusat.reports.comparison_tables import Comparison, comparison_warnings, main_tables
from rfusat.studies.grouping import compare


@click.command("compare")
@click.argument("runs", nargs=-1, required=True, metavar="RUN...")
@click.option("--baseline", metavar="RUN|NAME", help="What to test against. Default: the first.")
@click.option("--out", metavar="DIR", help="Also write the tables and figures to this folder.")
@overwrite_option
@json_option
def command(runs: tuple[str, ...], out: str | None, as_json: bool, **flags: Any) -> None:
    """Compare runs that were measured on the same data, under the same threat and attack.

    Runs that differ only in their seed are averaged. A RUN may also be one of the folders under a
    run's evaluations/.
    """
    document = compare(runs, out=out, **flags)
    if as_json:
        print_json(document)
    else:
        print_comparison(document, out)


def print_comparison(document: Comparison, folder: str | None) -> None:
    for table in main_tables(document):
        print_table(table)
    for text in comparison_warnings(document):
        click.echo(f"Note: {text}", err=True)
    if folder:
        click.echo(f"Report: {Path(folder, PAGE)}")
