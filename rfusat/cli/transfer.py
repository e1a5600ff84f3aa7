"""`rfusat transfer`."""

from pathlib import Path
from typing import Any

import click

from rfusat.cli.console import print_json, print_table, progress_bars
from rfusat.cli.options import dataset_option, json_option, overwrite_option, settings_options
from rfusat.jobs.transferring import FIXED, transfer
from rfusat.jobs.trial import Choice
from rfusat.reports.transfer import HEAT_MAP, PAGE, transfer_table


@click.command("transfer")
@click.argument("runs", nargs=-1, required=True, metavar="RUN...")
@click.option("--out", metavar="DIR", help="Also write the matrix and its heat map to this folder.")
@dataset_option
@click.option(
    "--model",
    metavar="MODULE:FACTORY",
    multiple=True,
    help="Your own model: once for all runs that need one, or once for each.",
)
@overwrite_option
@json_option
@settings_options(Choice, without=FIXED)
def command(runs: tuple[str, ...], out: str | None, as_json: bool, **flags: Any) -> None:
    """Attack each run, and measure every run's accuracy on those same attacked frames.

    The data and the budget default to those of the first run that has data.
    """
    with progress_bars() as progress:
        document = transfer(runs, out, progress=progress, **flags)
    for text in document["notes"]:
        click.echo(f"Warning: {text}", err=True)
    if as_json:
        print_json(document)
        return
    print_table(transfer_table(document))
    if out:
        click.echo(f"Plot:   {Path(out, HEAT_MAP)}\nReport: {Path(out, PAGE)}")
