"""A comparison document as a folder of tables and figures."""

import csv
import io
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rfusat.files import write_file
from rfusat.reports import markup
from rfusat.reports.comparison_plots import PLOTS
from rfusat.reports.comparison_tables import (
    Comparison,
    comparison_warnings,
    detail_tables,
    main_tables,
)
from rfusat.reports.latex import latex_document
from rfusat.runs.folder import write_json

Rows = Sequence[Mapping[str, Any]]
PAGE = "report.html"
_FIGURE_FORMATS = ("png", "pdf")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_comparison(document: Comparison, folder: Path, title: str) -> None:
    """Replace the `FILES` in `folder`. One that this document has no content for is removed."""
    write_json(folder / "comparison.json", document)
    for name, rows_of in _SHEETS.items():
        if rows := rows_of(document):
            write_file(folder / name, _csv(rows))
        else:
            (folder / name).unlink(missing_ok=True)
    for name, (needs, draw) in PLOTS.items():
        for path in (folder / f"{name}.{suffix}" for suffix in _FIGURE_FORMATS):
            if needs(document):
                draw(document, path)
            else:
                path.unlink(missing_ok=True)
    plots = [folder / f"{name}.png" for name, (needs, _) in PLOTS.items() if needs(document)]
    notes = comparison_warnings(document)
    tables = [*main_tables(document), *detail_tables(document)]
    write_file(folder / "tables.tex", latex_document(notes, tables))
    markdown = [
        f"# {markup.markdown_text(title)}",
        *(f"Note: {markup.markdown_text(note)}" for note in notes),
        *map(markup.markdown_table, tables),
        *(f"![The {plot.stem} plot]({plot.name})" for plot in plots),
    ]
    write_file(folder / "report.md", "\n\n".join(markdown) + "\n")
    first, *others = (markup.html_table(table, "dense") for table in tables)
    figures = [markup.html_image(plot, "large") for plot in plots]
    parts = [*map(markup.html_warning, notes), first, *figures, *others]
    write_file(folder / PAGE, markup.html_page(title, parts))


def _csv(rows: Rows) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    columns = list(dict.fromkeys(key for row in rows for key in row))
    writer.writerow(map(_inert, columns))
    writer.writerows([_inert(row.get(key)) for key in columns] for row in rows)
    return text.getvalue()


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that looks like a formula, unless an apostrophe leads it."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell


def _flat(estimates: Mapping[str, Any]) -> dict[str, Any]:
    """Each estimate as two columns, and anything else as it is."""
    columns = {}
    for key, value in estimates.items():
        is_estimate = isinstance(value, dict)
        columns[key] = value["mean"] if is_estimate else value
        if is_estimate:
            columns[f"{key}_interval"] = value["interval"]
    return columns


def _sheet(rows_of: Callable[[dict[str, Any]], Rows]) -> Callable[[Comparison], Rows]:
    return lambda document: [
        {"configuration": configuration["name"]} | _flat(row)
        for configuration in document["configurations"]
        for row in rows_of(configuration)
    ]


_SHEETS: dict[str, Callable[[Comparison], Rows]] = {
    "summary.csv": _sheet(lambda c: [{"seeds": len(c["runs"])} | c["measures"]]),
    "runs.csv": _sheet(
        lambda c: [{"folder": r["folder"], "seed": r["seed"]} | r["values"] for r in c["runs"]]
    ),
    "snr.csv": _sheet(lambda c: c["by_snr"]),
    "classes.csv": _sheet(lambda c: c["by_class"]),
    "tests.csv": lambda document: document["tests"],
}
FILES = (
    *(PAGE, "report.md", "tables.tex", "comparison.json", *_SHEETS),
    *(f"{name}.{suffix}" for name in PLOTS for suffix in _FIGURE_FORMATS),
)
