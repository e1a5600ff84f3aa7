"""A classifier that does not repeat itself, searched on its mean and scored on fresh draws."""

import random
from collections.abc import Callable
from typing import TypeVar

from torch import Tensor

from rfusat.compute.devices import seeded
from rfusat.subjects.subject import Loss, Subject, Wrapper

DRAWS = 8
T = TypeVar("T")


class Averaged(Wrapper):
    def __init__(self, inner: Subject, x: Tensor, seed: int) -> None:
        super().__init__(inner)
        self.direction = f"{inner.direction}, averaged over its own randomness"
        self._seeds = random.Random(seed)
        draws = _by_draw(self._fresh(inner.logits, _repeated(x)))
        top = draws.mean(0).topk(2).indices.expand(DRAWS, -1, -1)
        self.spread = max(float(draws.gather(2, top).diff().std(0).mean()), 1e-12)

    def verdict(self, x: Tensor) -> Tensor:
        return self._fresh(self.inner.verdict, x)

    def logits(self, x: Tensor) -> Tensor:
        return _by_draw(self._fresh(self.inner.logits, _repeated(x))).mean(0)

    def gradient(self, x: Tensor, loss: Loss, *labels: Tensor) -> tuple[Tensor, Tensor]:
        logits, gradient = self._fresh(
            lambda inputs: self.inner.gradient(inputs, loss, *map(_repeated, labels)), _repeated(x)
        )
        return _by_draw(logits).mean(0), _by_draw(gradient.nan_to_num()).mean(0)

    def _fresh(self, call: Callable[[Tensor], T], x: Tensor) -> T:
        with seeded(self._seeds.getrandbits(62), x.device):
            return call(x)


def _repeated(values: Tensor) -> Tensor:
    return values.repeat(DRAWS, *[1] * (values.ndim - 1))


def _by_draw(values: Tensor) -> Tensor:
    return values.unflatten(0, (DRAWS, -1))
