"""HTML, Markdown and CSV, in which users' text stays text."""

import csv
import io
import re
from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

from rfusat.reports.tables import Table

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; max-width: 68rem; margin: 2rem auto;
       padding: 0 1rem }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #ccc }
table { border-collapse: collapse; margin: 1.2rem 0; font-variant-numeric: tabular-nums }
caption { text-align: left; color: #555; padding-bottom: .4rem; min-width: 28rem }
th, td { padding: .1rem .8rem; text-align: right; border-bottom: 1px solid #e5e5e5 }
th:first-child, td:first-child { text-align: left }
pre { background: #f4f4f4; padding: .7rem; white-space: pre-wrap; overflow-wrap: anywhere }
img { width: min(100%, 33rem); vertical-align: top; margin: .4rem 0 }
img.large { width: min(100%, 54rem) }
.wide { overflow-x: auto }
.dense table { font-size: 13px }
.dense th, .dense td { white-space: nowrap; padding: .1rem .5rem }
.warning { border-left: 4px solid #d55e00; padding-left: .7rem }
"""


def html_page(title: str, parts: Iterable[str]) -> str:
    """A page that needs no other file. `parts` are HTML already."""
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    head += f"{tag('title', title)}<style>{_STYLE}</style>"
    body = "\n".join([tag("h1", title), *parts])
    return f'<!doctype html><html lang="en"><head>{head}</head><body>\n{body}\n</body></html>\n'


def tag(name: str, text: str) -> str:
    return f"<{name}>{escape(text)}</{name}>"


def html_warning(text: str) -> str:
    return f'<p class="warning">{escape(text)}</p>'


def html_image(plot: Path, size: str = "half") -> str:
    data = b64encode(plot.read_bytes()).decode()
    return f'<img class="{size}" alt="The {plot.stem} plot" src="data:image/png;base64,{data}">'


def html_table(table: Table, layout: str = "roomy") -> str:
    rows = ["".join(tag("th", text) for text in table.headings)]
    rows += ["".join(tag("td", text) for text in row) for row in table.rows]
    cells = f"{tag('caption', table.title)}<tr>{'</tr><tr>'.join(rows)}</tr>"
    return f'<div class="wide {layout}"><table>{cells}</table></div>'


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&|$~#]", r"\\\g<0>", " ".join(text.split()))


def markdown_table(table: Table) -> str:
    headings, *rows = (list(map(markdown_text, row)) for row in [table.headings, *table.rows])
    rule = [":--", *["--:"] * (len(headings) - 1)]
    lines = (f"| {' | '.join(row)} |" for row in [headings, rule, *rows])
    return "\n".join([markdown_text(table.title), "", *lines])


def csv_text(rows: Sequence[Mapping[str, Any]]) -> str:
    """A column for each key that any row has."""
    text = io.StringIO()
    writer = csv.writer(text)
    columns = list(dict.fromkeys(key for row in rows for key in row))
    writer.writerow(map(_inert, columns))
    writer.writerows([_inert(row.get(key)) for key in columns] for row in rows)
    return text.getvalue()


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that looks like a formula, unless an apostrophe leads it."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
