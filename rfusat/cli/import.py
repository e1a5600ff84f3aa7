"""`rfusat import`."""

import shlex
from typing import Any

import click

from rfusat.cli.console import print_json, progress_bars
from rfusat.cli.options import data_dir_option, json_option, overwrite_option
from rfusat.jobs.importing import import_model
from rfusat.reports.page import import_summary


@click.command("import")
@click.argument("model")
@click.option("--out", metavar="RUN", required=True, help="The run folder to make.")
@click.option("--classes", metavar="A,B,...", help="The names of the model's outputs, in order.")
@click.option("--weights", metavar="FILE", help="A factory's weights: safetensors or torch.save.")
@click.option(
    "--scale",
    metavar="RMS",
    help="Bring each frame to this RMS per real component, as `rfusat inspect` prints it.",
)
@click.option(
    "--dataset", metavar="NAME|PATH", help="Data to check the model on, and the run's default."
)
@data_dir_option
@overwrite_option
@json_option
def command(model: str, out: str, as_json: bool, **flags: Any) -> None:
    """Make a run of MODEL, which was trained elsewhere.

    MODEL is an ONNX, torch.export (.pt2), TorchScript or Keras (.keras, .h5) file, or
    package.module:factory. All but ONNX can run code, so import only what you trust.
    """
    with progress_bars() as progress:
        run = import_model(model, out, progress=progress, **flags)
    if as_json:
        print_json({"run": str(run.path)} | run.card.to_mapping())
        return
    own = ["--model", model] if run.card.imported == "weights" else []
    words = ["rfusat", "evaluate", str(run.path), *own]
    data = "" if run.card.data_hash else " --dataset NAME|PATH"
    click.echo(f"{import_summary(run.card)}\nNext: {shlex.join(words)}{data}")
