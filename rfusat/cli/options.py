"""Flags that several commands share, and flags generated from a `Settings` class."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any, get_args

import click

from rfusat.settings import Settings

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
data_dir_option = click.option(
    "--data-dir",
    type=click.Path(path_type=Path, file_okay=False),
    help="Where named datasets are.  [default: $RFUSAT_DATA, else datasets]",
)
dataset_option = click.option(
    "--dataset", metavar="NAME|PATH", help="Other data than the run's. Classes match by name."
)
model_option = click.option(
    "--model", metavar="MODULE:FACTORY", help="Your own model, for a run that was made with one."
)
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace what is already there.")


class GroupedCommand(click.Command):
    """Its help lists the flags under the titles of `groups`, and then any others."""

    def __init__(self, *arguments: Any, groups: Mapping[str, Sequence[str]], **options: Any):
        super().__init__(*arguments, **options)
        self.groups = groups

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        helps = {str(flag.name): flag.get_help_record(ctx) for flag in self.get_params(ctx)}
        for title, names in {**self.groups, "Other options": list(helps)}.items():
            if rows := list(filter(None, (helps.pop(name, None) for name in names))):
                with formatter.section(title):
                    formatter.write_dl(rows)


def settings_options(
    settings: type[Settings], only: Collection[str] = (), without: Collection[str] = ()
) -> Callable[[Any], Any]:
    """One flag per field. A flag that is not given arrives as None; `given` drops those."""

    def decorate(command: Any) -> Any:
        for spec in reversed(fields(settings)):
            if (only and spec.name not in only) or spec.name in without:
                continue
            flag = spec.name.replace("_", "-")
            text, choices = spec.metadata["help"], spec.metadata["choices"]
            if choices:
                text += f" One of: {', '.join(choices)}."
            if spec.default not in (None, MISSING, ()):
                items = spec.default if isinstance(spec.default, tuple) else [spec.default]
                text += f"  [default: {', '.join(map(str, items))}]"
            if bool in (spec.type, *get_args(spec.type)):
                option = click.option(f"--{flag}/--no-{flag}", default=None, help=text)
            else:
                option = click.option(f"--{flag}", metavar="VALUE", help=text)
            command = option(command)
        return command

    return decorate
