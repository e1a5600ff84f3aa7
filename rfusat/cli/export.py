"""`rfusat export`"""

import click

from rfusat.cli.console import print_json
from rfusat.cli.options import json_option, model_option, overwrite_option
from rfusat.jobs.deploying import export


@click.command("export")
@click.argument("run")
@click.option("--out", metavar="DIR", required=True, help="For model.onnx and classify.grc.")
@model_option
@overwrite_option
@json_option
def command(run: str, out: str, model: str | None, overwrite: bool, as_json: bool) -> None:
    """Write a run's model as one ONNX file, with a GNU Radio flowgraph that uses it."""
    exported = export(run, out, model=model, overwrite=overwrite)
    flowgraph = exported.flowgraph and str(exported.flowgraph)
    if as_json:
        print_json({"onnx": str(exported.onnx), "flowgraph": flowgraph, "error": exported.error})
        return
    click.echo(f"Wrote {exported.onnx}. Its logits match the model's to {exported.error:.1e}.")
    if flowgraph:
        click.echo(
            f"Wrote {flowgraph}. Open it in GNU Radio Companion, or run it in {out} with GNU "
            "Radio's own Python, which on Debian is:\n"
            "  grcc classify.grc && /usr/bin/python3 classify.py --input-file RECORDING.cf32"
        )
    else:
        click.echo("There is no flowgraph, since the model does not take I/Q frames.")
