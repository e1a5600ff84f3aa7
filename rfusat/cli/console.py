"""Results go to standard output and progress to standard error. Users' text is never markup."""

import json
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from textwrap import fill
from typing import Any

import click
import rich.table
from rich.cells import cell_len
from rich.console import Console
from rich.progress import BarColumn, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.progress import Progress as Bars
from rich.text import Text

from rfusat.cli.encoding import as_printed
from rfusat.progress import Progress
from rfusat.reports.tables import Table

_GAP, _EDGES = 3, 2  # characters between two columns, and around a table
_UNBROKEN = 18  # characters of the longest figure, a difference with its interval


def print_json(document: Any) -> None:
    click.echo(json.dumps(document, indent=2, allow_nan=False))


def print_table(table: Table) -> None:
    """One that is too wide for the terminal comes in parts, which each repeat its first column."""
    # A pipe has no width to fit.
    room = shutil.get_terminal_size().columns if Console().is_terminal else sys.maxsize
    lines = [list(map(as_printed, line)) for line in [table.headings, *table.rows]]
    for number, widths in enumerate(_parts(list(zip(*lines, strict=True)), room)):
        title = "Continued:" if number else as_printed(table.title)
        click.echo(fill(title, room, break_long_words=False, break_on_hyphens=False))
        headings, *rows = ([Text(line[index]) for index in widths] for line in lines)
        shown = rich.table.Table(box=rich.box.SIMPLE_HEAD, pad_edge=False)
        for heading, (index, width) in zip(headings, widths.items(), strict=True):
            side: Any = "right" if index else "left"
            shown.add_column(heading, justify=side, overflow="fold", width=width)
        for row in rows:
            shown.add_row(*row)
        Console(width=_width(widths) + _GAP, height=1).print(shown)


def _parts(columns: list[tuple[str, ...]], room: int) -> list[dict[int, int]]:
    """The width of each column, by its index, in each part of a table."""
    least = [min(_least_width(*column), max(_UNBROKEN, room // 2)) for column in columns]
    beside = room - _EDGES - _GAP - max(least[1:], default=0)
    parts = [{0: min(least[0], max(beside, _UNBROKEN // 2))}]
    for index in range(1, len(columns)):
        if len(parts[-1]) > 1 and _width(parts[-1]) + _GAP + least[index] > room:
            parts.append({0: parts[0][0]})
        parts[-1][index] = least[index]
    for part in parts:
        for index in part:
            spare = max(room - _width(part), 0)
            part[index] = min(part[index] + spare, max(map(cell_len, columns[index])))
    return parts


def _least_width(heading: str, *cells: str) -> int:
    """Room for any word, and for any cell that is short enough to be a figure."""
    words = " ".join([heading, *cells]).split()
    return max([1, *map(cell_len, words), *(min(cell_len(cell), _UNBROKEN) for cell in cells)])


def _width(part: dict[int, int]) -> int:
    return sum(part.values()) + _GAP * (len(part) - 1) + _EDGES


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """A `Progress` that draws one bar per stage, with the time remaining."""
    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    label = TextColumn("{task.description}", markup=False)
    columns = label, BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    tasks: dict[str, TaskID] = {}
    with Bars(
        *columns,
        console=console,
        transient=True,
        refresh_per_second=2,
        disable=not console.is_terminal,
    ) as bars:

        def report(stage: str, done: int, total: int) -> None:
            if total == 0:
                console.print(stage, soft_wrap=True)
                return
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage, total=total, completed=done)
            bars.update(tasks[stage], completed=done, total=total, visible=done < total)

        yield report
