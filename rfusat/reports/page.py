"""report.html: all of a run's evaluations on one page that needs no other file."""

from pathlib import Path

from rfusat.files import write_file
from rfusat.reports.markup import html_image, html_page, html_table, html_warning, tag
from rfusat.reports.plots import PLOTS
from rfusat.reports.summary import audit_table, tables, warnings
from rfusat.reports.tables import percent
from rfusat.runs.folder import Run, read_json


def write_report(run: Run) -> None:
    parts = list(map(_evaluation, run.saved_evaluations()))
    if audit := run.saved_audit():
        parts += tag("h2", "Audit"), tag("p", audit["verdict"]), html_table(audit_table(audit))
    parts += tag("h2", "Settings"), tag("pre", run.config.read_text(encoding="utf-8-sig"))
    write_file(run.path / "report.html", html_page(run.path.resolve().name, parts))


def _evaluation(folder: Path) -> str:
    results = read_json(folder / "results.json")
    kind = "Training" if "history" in results else "Evaluation"
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    parts = [
        tag("h2", f"{kind}: {results['threat']['description']}"),
        tag(
            "p",
            f"{percent(results['natural'])} natural and {percent(results['robust'])} robust "
            f"accuracy, under the attack {results['attack']['name']}. "
            f"Data {results['data_hash'][:12]}, seed {results['seed']}; {versions}.",
        ),
        *map(html_warning, warnings(results)),
        tag("pre", results["command"]),
    ]
    parts += [html_image(plot) for name in PLOTS if (plot := folder / f"{name}.png").is_file()]
    return "\n".join([*parts, *map(html_table, tables(results))])
