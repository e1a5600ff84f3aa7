"""Results as files, with their plots and the run's report."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rfusat.errors import UserError
from rfusat.files import write_file
from rfusat.progress import Progress
from rfusat.reports.markup import csv_text
from rfusat.reports.page import write_report
from rfusat.reports.plots import draw_results
from rfusat.runs.folder import Run, write_json
from rfusat.runs.results import Results


def check_free(out: Path, names: Iterable[str], overwrite: bool) -> None:
    """Refuse to replace any of these files in the folder `out` unasked."""
    if out.exists() and not out.is_dir():
        raise UserError(f"{out} is a file. Give a folder as --out.")
    if not overwrite and (taken := [name for name in names if (out / name).exists()]):
        raise UserError(
            f"{out} holds {', '.join(taken)} already. Add --overwrite to replace them, "
            "or choose another --out."
        )


@contextmanager
def saving(what: str, progress: Progress) -> Iterator[None]:
    """Report a failure to write and go on: a read-only run must not cost the figures."""
    try:
        yield
    except OSError as error:
        progress(f"The {what} is not saved: {error}", 0, 0)


def save_results(results: Results, document: dict[str, Any], folder: Path, run: Run) -> None:
    write_file(folder / "frames.csv", csv_text(results.rows()))
    write_json(folder / "results.json", document)
    draw_results(document, folder)
    write_report(run)
