"""How library code reports progress without printing."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called as `progress(stage, done, total)`. With a total of 0, `stage` is a message."""


def silent(stage: str, done: int, total: int) -> None:
    """The default `Progress`."""
