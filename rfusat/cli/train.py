"""`rfusat train`."""

from typing import Any

import click

from rfusat.cli.console import progress_bars
from rfusat.cli.options import given, json_option, overwrite_option, settings_options
from rfusat.cli.results import is_first_rank, print_results
from rfusat.jobs.training import train
from rfusat.runs.recipe import RECIPES, Recipe


@click.command("train")
@click.option("--out", metavar="RUN", help="The run folder. Default: a new one under runs/.")
@click.option(
    "--recipe",
    metavar="NAME|FILE",
    help=f"{', '.join(RECIPES)}, or a TOML file of the settings below. Flags take precedence.",
)
@click.option("--resume", is_flag=True, help="Continue the run from its last whole epoch.")
@overwrite_option
@json_option
@settings_options(Recipe)
def command(as_json: bool, **flags: Any) -> None:
    """Train a robust classifier, keep its best epoch and evaluate it on the test split."""
    with progress_bars() as progress:
        run = train(progress=progress, **given(flags))
    if is_first_rank():
        print_results(run.results | {"folder": str(run.path)}, run, as_json)
