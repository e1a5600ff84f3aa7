"""`rfusat classify`"""

import math
from typing import Any

import click

from rfusat.cli.console import print_json, print_table, progress_bars
from rfusat.cli.options import json_option, model_option, overwrite_option, settings_options
from rfusat.jobs.deploying import Classification, Reception, classify
from rfusat.reports.tables import Table, percent
from rfusat.settings import given


@click.command("classify")
@click.argument("run")
@click.argument("recording")
@click.option("--annotations", metavar="FILE", help="A new .sigmf-meta file, with these labels.")
@click.option("--plot", metavar="FILE", help="Draw the labels over a spectrogram.")
@settings_options(Reception)
@model_option
@overwrite_option
@json_option
def command(run: str, recording: str, as_json: bool, **flags: Any) -> None:
    """Label the signals in a SigMF or raw complex64 recording."""
    with progress_bars() as progress:
        result = classify(run, recording, progress=progress, **given(flags))
    if as_json:
        print_json(result.to_mapping())
        return
    print_table(_table(result))
    click.echo("\n".join(result.assumptions))
    for path in filter(None, (flags["annotations"], flags["plot"])):
        click.echo(f"Wrote {path}.")


def _table(result: Classification) -> Table:
    rate = result.sample_rate
    title = f"{result.recording}: {result.samples:,} samples"
    headings = ["Class", "Confidence", "First sample", "Samples"]
    rows = [
        [label, percent(confidence), f"{start:,}", f"{stop - start:,}"]
        for start, stop, label, confidence in result.segments
    ]
    if rate:
        title += f" at {rate:,.10g} Hz"
        headings += ["From (s)", "To (s)"]
        digits = max(0, math.ceil(math.log10(rate / result.window)))
        for row, segment in zip(rows, result.segments, strict=True):
            row += [f"{sample / rate:.{digits}f}" for sample in (segment.start, segment.stop)]
    return Table(title, headings, rows)
