"""`rfusat audit`."""

import sys
from typing import Any

import click

from rfusat.cli.console import print_json, print_table, progress_bars
from rfusat.cli.options import dataset_option, json_option, model_option, settings_options
from rfusat.jobs.auditing import audit
from rfusat.jobs.trial import Choice
from rfusat.reports.summary import audit_table


@click.command("audit")
@click.argument("run", required=False)
@dataset_option
@model_option
@json_option
@settings_options(Choice, without=["attacker", "band", "precision"])
def command(run: str | None, as_json: bool, **flags: Any) -> None:
    """Check RUN for masked gradients on 500 frames. The exit status is 1 if it fails."""
    with progress_bars() as progress:
        result = audit(run, progress=progress, **flags)
    for text in result.notes:
        click.echo(f"Warning: {text}", err=True)
    if as_json:
        print_json(result.to_dict())
    else:
        print_table(audit_table(result.to_dict()))
        click.echo(result.verdict)
    sys.exit(0 if result.passed else 1)
