"""Finding the class scores in whatever a model returns."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rfusat.errors import UserError

# From the most telling. With open labels, the last class stands for any label beyond those seen.
READINGS = "scores", "logit", "sigmoid", "labels", "open labels"
_LINEAR = re.compile(r"(Addmm|Mm|Mv|Convolution)Backward")
_RESHAPING = re.compile(r".*(View|[Ss]queeze|Select|Slice|Reshape).*Backward")


def named_outputs(returned: Any) -> dict[str, Tensor]:
    """Each tensor in `returned` by its path, such as `1` or `heads.logits`. A bare one has ``."""
    return dict(_leaves(returned, ()))


def _leaves(value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, Tensor]]:
    if hasattr(value, "_asdict"):
        value = value._asdict()
    elif hasattr(value, "logits"):
        value = {"logits": value.logits}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        value = torch.from_numpy(value.copy())
    if isinstance(value, list) and value and isinstance(value[0], int | float):
        value = torch.tensor(value)
    if isinstance(value, Tensor):
        yield ".".join(path), value
    elif isinstance(value, Mapping | tuple | list):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(item, (*path, str(key)))


def as_rows(output: Tensor, count: int) -> Tensor | None:
    """`output` as [count, width], if it differs from that only by axes of 1."""
    sides = [side for side in output.shape if side != 1]
    fits = sides[:1] == [count] and len(sides) <= 2 and not output.is_complex()
    return output.reshape(count, -1) if fits else None


def reading_of(rows: Tensor) -> str:
    """What the rows of some varied samples hold."""
    if rows.shape[1] > 1:
        return "scores"
    if not rows.is_floating_point() or (rows.max() > 1 and rows.equal(rows.round().abs())):
        return "labels"
    is_bounded = not ((rows < 0) | (rows > 1)).any()
    return "sigmoid" if is_bounded and not _ends_linearly(rows) else "logit"


def as_scores(rows: Tensor, reading: str, classes: int) -> Tensor:
    """[n, classes] of logits or probabilities."""
    if reading == "logit":
        return torch.cat([-rows, rows], 1) / 2
    if reading == "sigmoid":
        return torch.cat([1 - rows, rows], 1)
    if reading == "open labels":
        return as_scores(rows.clamp_max(classes - 1), "labels", classes)
    if reading == "labels":
        if rows.min() < 0 or rows.max() >= classes:
            raise UserError(
                f"The model answers with labels from {int(rows.min())} to {int(rows.max())}, but "
                f"has {classes} classes. List them all, as --classes or as its `classes` attribute."
            )
        return rows == torch.arange(classes, device=rows.device)
    return rows


def _ends_linearly(output: Tensor) -> bool:
    """An untrained model's logit may lie within [0, 1] too, but its last layer shows."""
    node: Any = output.grad_fn
    while node is not None and _RESHAPING.match(node.name()):
        node = node.next_functions[0][0]
    return node is not None and bool(_LINEAR.match(node.name()))
