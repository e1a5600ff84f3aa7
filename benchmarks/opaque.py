"""`auto` on a run's model as it might be deployed: `python -m benchmarks.opaque RUN...`."""

import tempfile
import time
import warnings
from pathlib import Path

import click
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic
from torch import nn

import rfusat
from benchmarks.timing import print_table
from rfusat.jobs.opening import own_data
from rfusat.progress import silent
from rfusat.runs.folder import Run


class Converted(nn.Module):
    """`model` behind a converter whose gain follows each frame's peak."""

    def __init__(self, model, bits):
        super().__init__()
        self.model, self.levels = model, 2 ** (bits - 1) - 1

    def forward(self, x):
        step = x.abs().amax((1, 2), keepdim=True) / self.levels
        return self.model((x / step).round() * step)


class Labels(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        logits = self.model(x)
        return (logits == logits.amax(1, keepdim=True)).float()


def in_onnx(model, x, folder, int8=False):
    path = Path(tempfile.mkdtemp(dir=folder), "model.onnx")
    torch.onnx.export(
        model.eval(), x[:2], path, input_names=["x"], dynamic_axes={"x": [0]}, dynamo=False
    )
    if int8:
        quantize_dynamic(path, path, weight_type=QuantType.QUInt8)
    return rfusat.load_model(rfusat.import_model(path, path.parent / "run"))


FORMS = {
    "PyTorch": lambda model, x, folder: model,
    "12-bit input": lambda model, x, folder: Converted(model, 12),
    "6-bit input": lambda model, x, folder: Converted(model, 6),
    "ONNX": in_onnx,
    "ONNX, 6-bit input": lambda model, x, folder: in_onnx(Converted(model, 6), x, folder),
    "ONNX, int8": lambda model, x, folder: in_onnx(model, x, folder, int8=True),
    "ONNX, labels": lambda model, x, folder: in_onnx(Labels(model), x, folder),
}


def row(run, factory, frames):
    model = rfusat.load_model(run, factory)
    test = own_data(run, run.recipe.data_dir, silent).test.sample(frames)

    def cell(form, method="auto"):
        with tempfile.TemporaryDirectory() as folder:
            deployed, started = form(model, test.x, folder), time.process_time()
            result = rfusat.evaluate(deployed, test.x, test.y, method=method)
            return f"{100 * result.robust:.1f} ({time.process_time() - started:.0f} s)"

    return [run.path.name, *map(cell, FORMS.values()), cell(in_onnx, "square")]


@click.command()
@click.argument("runs", nargs=-1, required=True)
@click.option("--model", "factory", help="The factory, for runs that were made with one.")
@click.option("--frames", default=200)
def main(runs, factory, frames):
    warnings.simplefilter("ignore")
    print_table(["Run", *FORMS, "ONNX, by Square"], (row(Run(r), factory, frames) for r in runs))


if __name__ == "__main__":
    main()
