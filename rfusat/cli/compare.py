"""`rfusat compare`."""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from rfusat.cli.console import print_json, print_table
from rfusat.cli.options import json_option, overwrite_option
from rfusat.reports.comparison_files import PAGE
from rfusat.reports.comparison_tables import Comparison, comparison_warnings, main_tables
from rfusat.reports.tables import Table
from rfusat.studies.grouping import compare

_COLUMN_GAP = 3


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
        for part in _fitted(table):
            print_table(part)
    for text in comparison_warnings(document):
        click.echo(f"Note: {text}", err=True)
    if folder:
        click.echo(f"Report: {Path(folder, PAGE)}")


def _fitted(table: Table) -> Iterator[Table]:
    """A table too wide for the terminal, in parts that each repeat its first column."""
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    lines = [table.headings, *table.rows]
    widths = [max(map(len, column)) + _COLUMN_GAP for column in zip(*lines, strict=True)]
    parts = [[0, 1]]
    for index in range(2, len(widths)):
        if sum(widths[kept] for kept in parts[-1]) + widths[index] > room:
            parts.append([0])
        parts[-1].append(index)
    for part in parts:
        headings, *rows = ([line[index] for index in part] for line in lines)
        yield Table(table.title if part is parts[0] else "Continued:", headings, rows)
