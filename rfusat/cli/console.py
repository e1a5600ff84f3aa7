"""Results go to standard output and progress to standard error. Users' text is never markup."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click
import rich.table
from rich.console import Console
from rich.progress import BarColumn, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.progress import Progress as Bars
from rich.text import Text

from rfusat.progress import Progress
from rfusat.reports.tables import Table


def print_json(document: Any) -> None:
    click.echo(json.dumps(document, indent=2, allow_nan=False))


def print_table(table: Table) -> None:
    shown = rich.table.Table(box=rich.box.SIMPLE_HEAD, pad_edge=False)
    for index, heading in enumerate(table.headings):
        shown.add_column(Text(heading), justify="right" if index else "left", overflow="fold")
    for row in table.rows:
        shown.add_row(*map(Text, row))
    click.echo(table.title)
    console = Console()
    # A pipe has no width to fit.
    (console if console.is_terminal else Console(width=1000)).print(shown)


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
