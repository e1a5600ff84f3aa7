"""Matching a dataset's classes to a model's by name."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from rfusat.data.dataset import Split
from rfusat.errors import UserError


def class_map(names: Sequence[str], known: Sequence[str]) -> torch.Tensor:
    """Each name's index in `known`, or -1. `16QAM`, `qam-16` and `QAM16` are one class."""
    spellings = [_spelling(name) for name in known]
    index = {key: i for i, key in enumerate(spellings) if spellings.count(key) == 1}
    exact = {name: i for i, name in enumerate(known)}
    return torch.tensor([exact.get(name, index.get(_spelling(name), -1)) for name in names])


def relabel(split: Split, names: Sequence[str], known: Sequence[str]) -> tuple[Split, list[str]]:
    """The frames of the classes in `known`, labelled by it, and the classes that are left out."""
    mapping = class_map(names, known)
    rows = np.flatnonzero(mapping[split.y].numpy() >= 0)
    if not len(rows):
        raise UserError(
            f"The data's classes ({', '.join(names[:12])}) include none of the model's "
            f"({', '.join(known[:12])}). Classes are matched by name."
        )
    if len(rows) < len(split):
        split = split.take(rows, lazily=True)
    missing = [name for name, index in zip(names, mapping, strict=True) if index < 0]
    return replace(split, y=mapping[split.y]), missing


def _spelling(name: str) -> tuple[str, tuple[str, ...]]:
    return re.sub(r"[\d\s_-]", "", name.casefold()), tuple(re.findall(r"\d+", name))
