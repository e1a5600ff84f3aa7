"""Random changes to a batch that leave its labels as they are."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Generator, Tensor
from torch.nn import functional

from rfusat.compute.samples import draw

Augment = Callable[[Tensor, Generator], Tensor]
CROP_PADDING = 4


def augment_iq(x: Tensor, generator: Generator, may_mirror: bool = False) -> Tensor:
    """A random carrier phase, conjugation and time reversal for each frame of [n, 2, length].

    Conjugation and reversal each mirror the spectrum, which turns an upper sideband into a lower
    one. Unless `may_mirror` is set, they are applied together or not at all.
    """
    turn, conjugate, reverse = draw(torch.rand, x.new_empty(3, len(x), 1), generator)
    reversed_ = (reverse if may_mirror else conjugate) < 0.5
    i, q = torch.where(reversed_[:, None], x.flip(2), x).unbind(1)
    q = torch.where(conjugate < 0.5, -q, q)
    cos, sin = (2 * math.pi * turn).cos(), (2 * math.pi * turn).sin()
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
