"""How well a model's answers fit the labels, if the order of its classes is unknown."""

import math

import torch
from torch import Tensor

_SIGMAS, _LEAST_GAIN = 3.0, 0.05


def best_order(predicted: Tensor, y: Tensor, classes: int) -> Tensor:
    """For each of the model's outputs, the class that it stands for at the highest accuracy."""
    from scipy.optimize import linear_sum_assignment  # most commands need no SciPy

    counts = (predicted * classes + y).bincount(minlength=classes**2).view(classes, classes)
    in_place = torch.eye(classes) / (classes + 1)  # settles ties, and outweighs no frame
    return torch.from_numpy(linear_sum_assignment((counts + in_place).numpy(), maximize=True)[1])


def right_in_best_order(predicted: Tensor, y: Tensor, classes: int) -> Tensor:
    """Which answers are right. Each half is put in the order that fits the other, since any
    answers look better in an order that was fitted to them."""
    right, first = torch.empty_like(y, dtype=torch.bool), torch.arange(len(y)) < len(y) // 2
    for half in first, ~first:
        right[half] = best_order(predicted[~half], y[~half], classes)[predicted[half]] == y[half]
    return right


def is_clearly_better(right: Tensor, than: Tensor) -> bool:
    """By McNemar's test on the same frames, and by enough to matter."""
    wins, losses = int((right & ~than).sum()), int((than & ~right).sum())
    return wins - losses > max(_SIGMAS * math.sqrt(wins + losses), _LEAST_GAIN * len(right))
