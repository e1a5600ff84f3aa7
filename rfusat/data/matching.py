"""Matching a dataset's classes to a model's by name."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from rfusat.data.dataset import Split
from rfusat.data.labels import class_indices
from rfusat.errors import UserError


def class_map(names: Sequence[str], known: Sequence[str]) -> torch.Tensor:
    """Each name's index in `known`, or -1."""
    return torch.tensor(class_indices(names, known))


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
