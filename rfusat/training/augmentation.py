"""Random changes to a batch that leave its labels as they are."""

import math
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Generator, Tensor
from torch.nn import functional

from rfusat.compute.samples import draw
from rfusat.signals.symmetries import SYMMETRIES

Augment = Callable[[Tensor, Generator], Tensor]
CROP_PADDING = 4


def augment_iq(x: Tensor, generator: Generator, symmetries: Collection[str] = SYMMETRIES) -> Tensor:
    """Each frame of [n, 2, length] under a random member of the group of `symmetries`."""
    turn, first, second = draw(torch.rand, x.new_empty(3, len(x), 1), generator)
    together, never = "conjugate-reverse" in symmetries, torch.ones_like(first)
    conjugate = first if together or "conjugate" in symmetries else never
    reverse = second if "reverse" in symmetries else first if together else never
    i, q = torch.where(reverse[:, None] < 0.5, x.flip(2), x).unbind(1)
    q = torch.where(conjugate < 0.5, -q, q)
    angle = 2 * math.pi * ("phase" in symmetries) * turn
    cos, sin = angle.cos(), angle.sin()
    return torch.stack([i * cos - q * sin, i * sin + q * cos], 1)


def crop_and_flip(x: Tensor, generator: Generator) -> Tensor:
    """Shift each image by up to four pixels, filling with black, and mirror half of them."""
    count, _, height, width = x.shape
    options: dict[str, Any] = {"generator": generator, "device": generator.device}
    top, left = torch.randint(2 * CROP_PADDING + 1, (2, count, 1), **options).to(x.device)
    mirrored = torch.rand(count, 1, **options).to(x.device) < 0.5
    rows = top + torch.arange(height, device=x.device)
    columns = left + torch.arange(width, device=x.device)
    columns = torch.where(mirrored, columns.flip(1), columns)
    images = torch.arange(count, device=x.device)[:, None, None]
    padded = functional.pad(x, [CROP_PADDING] * 4)
    return padded[images, :, rows[:, :, None], columns[:, None, :]].movedim(3, 1).contiguous()
