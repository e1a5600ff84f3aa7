"""Symbol alphabets."""

import numpy as np
from numpy.typing import NDArray


def psk(order: int, turn: float = 0.0) -> NDArray:
    """Points on the unit circle, the first of them `turn` spacings from 1."""
    return np.exp(2j * np.pi * (np.arange(order) + turn) / order)


def pam(order: int) -> NDArray:
    """The levels ±1, ±3, …, in rising order."""
    return np.arange(1 - order, order, 2)


def qam(side: int) -> NDArray:
    """A square of `side`² points, with `pam`'s levels on each axis."""
    return (pam(side)[:, None] + 1j * pam(side)).ravel()
