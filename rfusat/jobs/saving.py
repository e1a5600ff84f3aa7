"""Results as files, with their plots and the run's report."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rfusat.files import write_file
from rfusat.progress import Progress
from rfusat.reports.markup import csv_text
from rfusat.reports.page import write_report
from rfusat.reports.plots import draw_results
from rfusat.runs.folder import Run, write_json
from rfusat.runs.results import Results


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
