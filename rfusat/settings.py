"""Settings declared once and read from keywords, TOML files and command-line flags alike."""

import math
import numbers
import os
import tomllib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import MISSING, dataclass, field, fields
from fractions import Fraction
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Self, get_args, get_origin

from rfusat.errors import UserError, unknown

MAX_RANGE_VALUES = 1000
_KIND_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def setting(
    default: Any = MISSING,
    help: str = "",
    *,
    choices: Collection[str] | None = None,
    low: float = -math.inf,
    high: float = math.inf,
) -> Any:
    """A field of a `Settings` class. `low` and `high` are inclusive."""
    return field(default=default, metadata={"help": help, "choices": choices, "range": (low, high)})


@dataclass(frozen=True)
class Settings:
    """Base of frozen dataclasses whose fields are converted and checked on construction.

    A field is a bool, int, float or str, a tuple of one of them, or optional. Numbers may be given
    as text (`"8/255"`), and tuples as `"a,b,c"` or as an inclusive range `"-20:18:2"`. In a
    tuple of `float | str`, the text is an interval: `"0:10"`, without a step, stays as it is.
    """

    def __post_init__(self) -> None:
        for spec in (spec for spec in fields(self) if spec.metadata):
            value = convert(spec.name, getattr(self, spec.name), spec.type)
            for item in value if isinstance(value, tuple) else [value]:
                if item is not None:
                    _check(spec.name, item, spec.metadata)
            object.__setattr__(self, spec.name, value)

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any]) -> Self:
        for key in values:
            if key not in cls.names():
                raise unknown("setting", key, cls.names())
        return cls(**values)

    @classmethod
    def names(cls) -> list[str]:
        return [spec.name for spec in fields(cls)]

    def to_mapping(self) -> dict[str, Any]:
        """The fields that have a value, ready for TOML or JSON."""
        return given({name: getattr(self, name) for name in self.names()})


def given(values: Mapping[str, Any]) -> dict[str, Any]:
    """`values` without those that are None, which stands for "not set"."""
    return {name: value for name, value in values.items() if value is not None}


def read_toml(path: str | Path) -> dict[str, Any]:
    """A TOML file's keys, which may be spelled with hyphens as the flags are."""
    try:
        table = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UserError(f"{path} is not a UTF-8 TOML file: {error}") from error
    if not table:
        raise UserError(f"{path} holds no settings. Was it saved whole?")
    return with_underscores(table, str(path))


def with_underscores(table: Mapping[str, Any], what: str) -> dict[str, Any]:
    values = {key.replace("-", "_"): value for key, value in table.items()}
    if len(values) < len(table):
        raise UserError(f"{what} sets one key twice, with a hyphen and with an underscore.")
    return values


def convert(name: str, value: Any, kind: Any) -> Any:
    """`value` as the annotated type `kind`, or an error that names the setting."""
    if isinstance(kind, UnionType):
        if value is None:
            return None
        (kind,) = (option for option in get_args(kind) if option is not NoneType)
    if get_origin(kind) is tuple:
        item_kind = get_args(kind)[0]
        if item_kind == float | str:
            return _numbers_and_intervals(name, value)
        return tuple(convert(name, item, item_kind) for item in _items(name, value, item_kind))
    try:
        return _scalar(value, kind)
    except (ValueError, ArithmeticError):
        raise UserError(f"{name} must be {_KIND_NAMES[kind]}, not {value!r}.") from None


def interval(item: float | str) -> tuple[float, float]:
    """The inclusive ends of an item of a `tuple[float | str, ...]` setting."""
    low, _, high = str(item).partition(":")
    return float(low), float(high or low)


def _numbers_and_intervals(name: str, value: Any) -> tuple[float | str, ...]:
    if isinstance(value, range) and value.step == 1:
        value = f"{value.start}:{value.stop - 1}"
    items: list[float | str] = []
    for item in _items(name, value, str):
        if isinstance(item, str) and item.count(":") == 1:
            low, high = (convert(name, end, float) for end in item.split(":"))
            if low > high:
                raise UserError(f"{name}: {item!r} must run from low to high, such as 0:18.")
            items.append(f"{low:.12g}:{high:.12g}")
        elif isinstance(item, str):
            items += convert(name, item, tuple[float, ...])
        else:
            items.append(convert(name, item, float))
    return tuple(items)


def _scalar(value: Any, kind: type) -> Any:
    if kind is str and isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if kind is bool and isinstance(value, bool):
        return value
    if kind in (int, float) and isinstance(value, str | numbers.Real) and type(value) is not bool:
        number = float(Fraction(value) if "/" in str(value) else value)  # type: ignore[arg-type]
        if math.isfinite(number) and (kind is float or number.is_integer()):
            return kind(number)
    raise ValueError(value)


def _items(name: str, value: Any, kind: type) -> list[Any]:
    if not isinstance(value, str):
        return list(value) if isinstance(value, Iterable) else [value]
    if kind is str or ":" not in value:
        return [item.strip() for item in value.split(",")]
    start, stop, *rest = (convert(name, part, float) for part in value.split(":"))
    step = rest[0] if rest else 1.0
    if len(rest) > 1 or step == 0 or not 0 <= (stop - start) / step < MAX_RANGE_VALUES:
        raise UserError(
            f"{name}: {value!r} must be a range START:STOP[:STEP] "
            f"of 1 to {MAX_RANGE_VALUES} values, such as -20:18:2."
        )
    return [round(start + i * step, 9) for i in range(int((stop - start) / step + 1e-9) + 1)]


def _check(name: str, value: Any, rules: Mapping[str, Any]) -> None:
    if rules["choices"] is not None and value not in rules["choices"]:
        raise unknown(name, value, rules["choices"])
    low, high = rules["range"]
    if not isinstance(value, str) and not low <= value <= high:
        side = f"at least {low:g}" if value < low else f"at most {high:g}"
        raise UserError(f"{name} must be {side}, not {value:g}.")
