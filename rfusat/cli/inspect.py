"""`rfusat inspect`."""

from pathlib import Path
from typing import Any

import click

from rfusat.cli.console import print_json, print_table, progress_bars
from rfusat.cli.options import (
    data_dir_option,
    json_option,
    overwrite_option,
    settings_options,
)
from rfusat.data.sources.request import Selection
from rfusat.data.splitting import SPLITS
from rfusat.errors import UserError
from rfusat.jobs.datasets import load_dataset
from rfusat.jobs.inspecting import draw_gallery, inspect_dataset
from rfusat.reports.gallery import check_format
from rfusat.reports.tables import Table
from rfusat.runs.domain import ThreatChoice, domain_of
from rfusat.settings import given

_BUDGET_FLAGS = ["norm", "psr", "eps", "eps_range"]


@click.command("inspect")
@click.argument("dataset")
@click.option(
    "--out",
    type=click.Path(path_type=Path, dir_okay=False),
    help="Draw a gallery of the classes into this .png, .pdf or .svg file.",
)
@settings_options(Selection)
@settings_options(ThreatChoice, only=_BUDGET_FLAGS)
@data_dir_option
@overwrite_option
@json_option
def command(
    dataset: str,
    out: Path | None,
    data_dir: Path | None,
    overwrite: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Describe DATASET, a name or a path: counts, scale, leaks, and the size of a budget on it."""
    choice = ThreatChoice(**given({name: flags.pop(name) for name in _BUDGET_FLAGS}))
    if out:
        check_format(out)
        if out.exists() and not overwrite:
            raise UserError(f"{out} exists. Name another place, or give --overwrite.")
    with progress_bars() as progress:
        data = load_dataset(dataset, data_dir=data_dir, progress=progress, **given(flags))
    report = inspect_dataset(data, domain_of(data).threat_for(choice))
    if out:
        draw_gallery(data, out)
    if as_json:
        print_json(report | {"gallery": str(out) if out else None})
        return
    for table in (_summary(report), _classes(report), _measures(report), _repeats(report)):
        print_table(table)
    click.echo(report["searched"])
    if report["untested"]:
        click.echo(
            f"Untested, with no frame in the test split: {', '.join(report['untested'])}. "
            "A class needs at least three separate frames or bursts."
        )
    click.echo(f"Gallery: {out}" if out else "Add --out gallery.png to draw the classes.")


def _summary(report: dict[str, Any]) -> Table:
    levels = sorted({cell["snr"] for cell in report["cells"]} - {None})
    rows = [
        ["Source", report["source"]],
        ["Frame", " × ".join(map(str, report["shape"]))],
        ["Classes", str(len(report["classes"]))],
        ["Frames", f"{report['frames']:,}" + (", read from disk" if report["on_disk"] else "")],
        ["Dropped to prevent leaks", f"{report['dropped']:,}"],
    ]
    if levels:
        span = f"{levels[0]:g} to {levels[-1]:g}, {len(levels)} levels"
        rows.append(["SNR (dB)" if report["true_snr"] else "SNR label", span])
    if report["sample_rate"]:
        rows.append(["Sample rate (Hz)", f"{report['sample_rate']:,.10g}"])
    if report["samples_per_symbol"]:
        rows.append(["Samples per symbol", f"{report['samples_per_symbol']:g}"])
    return Table(report["name"], ["Property", "Value"], [*rows, ["Hash", report["hash"][:16]]])


def _classes(report: dict[str, Any]) -> Table:
    cells: dict[str, list[Any]] = {name: [] for name in report["classes"]}
    for cell in report["cells"]:
        cells[cell["class"]].append(cell)
    rows = []
    for name, own in cells.items():
        sizes = [sum(cell[split] for split in SPLITS) for cell in own] or [0]
        per_cell = " to ".join(f"{size:,}" for size in sorted({min(sizes), max(sizes)}))
        totals = (f"{sum(cell[split] for cell in own):,}" for split in SPLITS)
        rows.append([name, *totals, str(len(own)), per_cell])
    rows.append(
        ["All", *(f"{n:,}" for n in report["splits"].values()), str(len(report["cells"])), ""]
    )
    return Table("Frames", ["Class", *map(str.title, SPLITS), "Cells", "Per cell"], rows)


def _measures(report: dict[str, Any]) -> Table:
    scale, budget = report["scale"], report["budget"]
    spreads = {
        "RMS of a frame": scale["rms"],
        "Radius of the budget": budget["radius"],
        "Its PSR against the frame (dB)": budget["psr"],
    }
    rows = [
        [name, *(f"{value:.3g}" for value in spread.values())]
        for name, spread in spreads.items()
        if spread
    ]
    silent = f", {scale['silent']:,} of them all zero" if scale["silent"] else ""
    title = f"Scale of {scale['frames']:,} training frames{silent}. Budget: {budget['threat']}"
    return Table(title, ["Measure", "Least", "Median", "Greatest"], rows)


def _repeats(report: dict[str, Any]) -> Table:
    repeats = report["repeats"]
    kinds = {"duplicates": "Copies of another frame", "overlaps": "Pairs that overlap"}
    rows = [
        [name, f"{repeats[key]:,}", f"{repeats[key + '_across_splits']:,}"]
        for key, name in kinds.items()
    ]
    return Table(
        f"Repeats among {repeats['frames']:,} frames", ["Kind", "All", "Across splits"], rows
    )
