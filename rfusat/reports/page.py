"""report.html: all of a run's evaluations on one page that needs no other file."""

from base64 import b64encode
from html import escape
from pathlib import Path

from rfusat.files import write_file
from rfusat.reports.plots import PLOTS
from rfusat.reports.summary import audit_table, tables, warnings
from rfusat.reports.tables import Table, percent
from rfusat.runs.folder import Run, read_json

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
.warning { border-left: 4px solid #d55e00; padding-left: .7rem }
"""


def write_report(run: Run) -> None:
    name = run.path.resolve().name
    parts = [_tag("h1", name), *map(_evaluation, run.saved_evaluations())]
    if (audited := run.path / "audit.json").is_file():
        audit = read_json(audited)
        parts += _tag("h2", "Audit"), _tag("p", audit["verdict"]), _table(audit_table(audit))
    parts += _tag("h2", "Settings"), _tag("pre", run.config.read_text(encoding="utf-8-sig"))
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    head += f"{_tag('title', name)}<style>{_STYLE}</style>"
    body = "\n".join(parts)
    page = f'<!doctype html><html lang="en"><head>{head}</head><body>\n{body}\n</body></html>\n'
    write_file(run.path / "report.html", page)


def _evaluation(folder: Path) -> str:
    results = read_json(folder / "results.json")
    kind = "Training" if "history" in results else "Evaluation"
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    parts = [
        _tag("h2", f"{kind}: {results['threat']['description']}"),
        _tag(
            "p",
            f"{percent(results['natural'])} natural and {percent(results['robust'])} robust "
            f"accuracy, under the attack {results['attack']['name']}. "
            f"Data {results['data_hash'][:12]}, seed {results['seed']}; {versions}.",
        ),
        *(f'<p class="warning">{escape(text)}</p>' for text in warnings(results)),
        _tag("pre", results["command"]),
    ]
    for name in PLOTS:
        if (plot := folder / f"{name}.png").is_file():
            data = b64encode(plot.read_bytes()).decode()
            parts.append(f'<img alt="The {name} plot" src="data:image/png;base64,{data}">')
    return "\n".join([*parts, *map(_table, tables(results))])


def _table(table: Table) -> str:
    rows = ["".join(_tag("th", text) for text in table.headings)]
    rows += ["".join(_tag("td", text) for text in row) for row in table.rows]
    return f"<table>{_tag('caption', table.title)}<tr>{'</tr><tr>'.join(rows)}</tr></table>"


def _tag(name: str, text: str) -> str:
    return f"<{name}>{escape(text)}</{name}>"
