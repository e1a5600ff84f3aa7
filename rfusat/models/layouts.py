"""The ways in which models arrange a sample.

A layout lists the axes after the first. `L,2` has time and then I and Q, `2L` is one axis with all
of I before all of Q, and a layout without a `2` is complex.
"""

import math

import torch
from torch import Tensor

AS_GIVEN = "as given"
_IQ = "L,2", "1,2,L", "2,L,1", "2,1,L", "1,L,2", "L,2,1", "L,1,2", "L", "1,L", "L,1", "2L", "L2"
_IMAGE = "H,W,C", "CH,W", "CHW", "HWC"
LAYOUTS = AS_GIVEN, *_IQ, *_IMAGE


def is_iq(x: Tensor) -> bool:
    return x.ndim == 3 and x.shape[1] == 2


def layouts_for(x: Tensor) -> tuple[str, ...]:
    """Ours, and then the others from the commonest."""
    return AS_GIVEN, *(_IQ if is_iq(x) else _IMAGE if x.ndim == 4 else ())


def arranged(x: Tensor, layout: str) -> Tensor:
    """Samples [n, 2, L] or [n, C, H, W] in `layout`."""
    if layout == AS_GIVEN:
        return x
    axes = "CHW" if layout in _IMAGE else "2L"
    if _is_complex(layout):
        x, axes = torch.complex(x[:, 0], x[:, 1]), "L"
    sizes = dict(zip(axes, x.shape[1:], strict=True)) | {"1": 1}
    x = x.permute(0, *(1 + axes.index(letter) for letter in layout if letter in axes))
    shape = (math.prod(sizes[letter] for letter in axis) for axis in layout.split(","))
    return x.reshape(-1, *shape).contiguous()


def spelled(layout: str, rank: int) -> str:
    """`layout` for a reader, where a sample of ours has `rank` axes."""
    if layout == AS_GIVEN:
        layout = "2,L" if rank == 2 else "C,H,W"
    axes = ", ".join("·".join(axis) for axis in layout.split(","))
    return f"{'complex ' if _is_complex(layout) else ''}[n, {axes}]"


def _is_complex(layout: str) -> bool:
    return "L" in layout and "2" not in layout
