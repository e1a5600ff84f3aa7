"""Each command and its API call, on simulated sets of 3 sizes: `python -m benchmarks.commands`."""

import compileall
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import click
import numpy as np

import rfusat
from benchmarks.timing import print_table, timed
from rfusat.jobs.inspecting import inspect_dataset

# Frames per class and SNR in the training, validation and test splits, and the SNRs.
SIZES = {
    "tiny": (1, 1, 1, "10"),
    "usual": (250, 60, 100, "-20:18:2"),
    "tenfold": (2500, 600, 1000, "-20:18:2"),
}
CALLS = {
    "simulate": rfusat.simulate,
    "inspect": lambda data: inspect_dataset(rfusat.load_dataset(data)),
    "train": rfusat.train,
    "evaluate": rfusat.evaluate_run,
    "certify": rfusat.certify,
    "audit": rfusat.audit,
    "export": rfusat.export,
    "import": rfusat.import_model,
    "classify": rfusat.classify,
    "transfer": lambda *runs, **options: rfusat.transfer(runs, **options),
    "compare": lambda run, out: rfusat.compare([run], out=out),
}
# A child's peak memory starts at its parent's, so a small process stands between.
WATCHER = """import resource, subprocess, sys
print(subprocess.call(sys.argv[1:]), resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def through_shell(name, *arguments, **options):
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
    command = [sys.executable, "-m", "rfusat", name, *map(str, arguments), *flags]
    watched = [sys.executable, "-c", WATCHER, *command]
    done = subprocess.run(watched, capture_output=True, text=True, check=False)
    status, kilobytes = map(int, done.stdout.split()[-2:])
    if status and name != "audit":  # which also exits with 1 for a finding
        raise click.ClickException(done.stderr)
    return f" ({kilobytes / 2**20:.1f} GB)"


def through_api(name, *arguments, **options):
    CALLS[name](*arguments, **options)
    return ""


def seconds(call, size, folder):
    """One user's way through every command. Its training is short and its attacks are cheap,
    because `benchmarks.wide` times those, and this is for what surrounds them."""
    data, run, recording = folder / "set.h5", folder / "run", folder / "capture.cf32"
    cells = dict(
        zip(("train_frames", "validation_frames", "test_frames", "snrs"), SIZES[size], strict=True)
    )

    def time(name, *arguments, **options):
        spent, memory = timed(partial(call, name, *arguments, **options))
        return name, f"{spent:.1f}{memory}"

    yield time("simulate", out=data, backend="numpy", **cells)
    yield time("inspect", data)
    yield time("train", dataset=data, out=run, method="natural", epochs=1, attack="noise")
    yield time("evaluate", run, attack="fgsm")
    yield time("certify", run, frames=10 * SIZES[size][2], draws=100)
    yield time("audit", run)
    yield time("export", run, out=folder / "export")
    yield time("import", folder / "export/model.onnx", out=folder / "imported")
    frames = rfusat.load_dataset(data).train.x.numpy()
    np.ascontiguousarray(frames.transpose(0, 2, 1)).tofile(recording)
    yield time("classify", run, recording)
    other = shutil.copytree(run, folder / "other")
    yield time("transfer", run, other, out=folder / "transfer", frames=10 * SIZES[size][2])
    yield time("compare", run, out=folder / "comparison")


@click.command()
@click.option("--sizes", default=",".join(SIZES))
def main(sizes):
    compileall.compile_dir(Path(rfusat.__file__).parent, quiet=1)  # as pip does when it installs
    columns = {}
    for size in sizes.split(","):
        # At ten times the size, the command's start-up no longer tells the two ways apart.
        ways = {"command": through_shell} | ({} if size == "tenfold" else {"API": through_api})
        for way, call in ways.items():
            with tempfile.TemporaryDirectory() as folder:
                columns[f"{size}, {way}"] = dict(seconds(call, size, Path(folder)))
    print_table(
        ["Seconds", *columns],
        ([name, *(column[name] for column in columns.values())] for name in CALLS),
    )


if __name__ == "__main__":
    main()
