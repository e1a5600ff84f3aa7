"""The default run, alone and as a study of several seeds: `python -m benchmarks.runs`."""

import tempfile
from functools import partial
from pathlib import Path

import click

from benchmarks.commands import through_shell
from benchmarks.timing import print_table, timed


@click.command()
@click.option("--dataset", default="msr")
@click.option("--seeds", default=8)
def main(dataset, seeds):
    through_shell("inspect", dataset)  # so that neither job simulates or parses it
    with tempfile.TemporaryDirectory() as folder:
        study = Path(folder, "study.toml")
        study.write_text(f"seeds = {list(range(seeds))}")
        jobs = {
            "One run": partial(through_shell, "train", out=Path(folder, "run")),
            f"{seeds} seeds": partial(through_shell, "study", study, out=Path(folder, "study")),
        }
        rows = (
            [name, f"{timed(partial(job, dataset=dataset))[0]:.1f}"] for name, job in jobs.items()
        )
        print_table(["Job", "Seconds"], rows)


if __name__ == "__main__":
    main()
