"""Changes to an I/Q frame that leave its modulation as it is."""

import math

import torch
from torch import Generator, Tensor

from rfusat.attacks.threat import draw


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
