"""`rfusat study`."""

from typing import Any

import click

from rfusat.cli.compare import print_comparison
from rfusat.cli.console import print_json, print_table, progress_bars
from rfusat.cli.options import json_option, settings_options
from rfusat.reports.tables import Table
from rfusat.runs.recipe import Recipe
from rfusat.settings import given
from rfusat.studies.builtin import STUDIES
from rfusat.studies.running import Scheduling, study

_UNITS = (("days", 86_400), ("h", 3600), ("min", 60))


@click.command("study", epilog=f"Built-in studies: {', '.join(STUDIES)}.")
@click.argument("source", metavar="NAME|FILE.toml")
@click.option("--out", metavar="DIR", required=True, help="The folder for runs and reports.")
@click.option("--quick", is_flag=True, help="Run the study's small form, which suits a CPU.")
@click.option("--dry-run", is_flag=True, help="Only check it, list its runs and estimate the time.")
@click.option("--seeds", metavar="VALUE", help="Other seeds than the study's: 0,1,2 or 0:4.")
@settings_options(Scheduling)
@click.option("--sbatch", metavar="KEY=VALUE", multiple=True, help="For Slurm, as in gres=gpu:1.")
@click.option(
    "--allow-model",
    "allow_models",
    metavar="MODULE:FACTORY",
    multiple=True,
    help="Your own model, which the study file may then name.",
)
@json_option
@click.option("--recipe", metavar="NAME|FILE", help="Another recipe than the study's.")
@settings_options(Recipe, without=["seed"])
def command(source: str, sbatch: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Train a grid of configurations over several seeds, and compare them.

    Run the same command again to resume. The settings of `rfusat train` take precedence over the
    study's, and one that names an axis of its grid keeps only that choice.
    """
    options = {key: value or True for key, _, value in (text.partition("=") for text in sbatch)}
    with progress_bars() as progress:
        document = study(source, sbatch=options, progress=progress, **given(flags))
    if as_json:
        print_json(document)
    elif flags["dry_run"]:
        _print_plan(document)
    else:
        for report in document["reports"]:
            print_comparison(report["comparison"], report["folder"])
    if failed := [run for run in document["runs"] if run["error"]]:
        lines = [
            f"{r['configuration']}, seed {r['seed']}: {r['error']} ({r['log']})" for r in failed
        ]
        summary = f"{len(failed)} of {len(document['runs'])} runs failed. A rerun tries them again."
        raise click.ClickException("\n  ".join([summary, *lines]))


def _print_plan(document: dict[str, Any]) -> None:
    keys = "configuration", "seed", "epochs", "state"
    rows = [
        [*(str(run[key]) for key in keys), _duration(run["estimated_seconds"])]
        for run in document["runs"]
    ]
    headings = [*(key.capitalize() for key in keys), "Time left"]
    print_table(Table(f"{document['study']}: {len(rows)} runs", headings, rows))
    click.echo(
        f"Estimated time: {_duration(document['estimated_seconds'])} on this machine, "
        f"{document['workers']} at a time. A final attack stronger than PGD-20, and further "
        "evaluations, add to that."
    )


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    for unit, size in _UNITS:
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.0f} s"
