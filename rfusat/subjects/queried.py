"""A classifier without usable gradients, whose slopes are measured by querying it."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property

import torch
from torch import Generator, Tensor

from rfusat.compute.samples import TINY, draw, lengths, unit
from rfusat.subjects.stand_in import taught
from rfusat.subjects.subject import Loss, Subject, Wrapper

_QUERIES_PER_GRADIENT = 256
_STRANGERS = 64  # of each kind
_QUERIED_ELEMENTS = 1 << 22  # at once, which bounds the memory


class Queried(Wrapper):
    """Its scores show their slope best over `reach` times a sample's length.

    Without a `reach` they show none, as when they are bare labels. The stand-in learns around
    the samples `x`, at `radii`, and only once it is needed. If it `has_gradients` that are right
    but may not be enough, searches use those first.
    """

    def __init__(
        self,
        inner: Subject,
        reach: float | None,
        x: Tensor,
        radii: Tensor,
        seed: int,
        has_gradients: bool,
    ) -> None:
        super().__init__(inner)
        self.reach, self._lessons = reach, (x, radii, seed)
        self.offers = "scores" if reach else "labels"
        self.has_gradients, self.direction = has_gradients, f"queries of its {self.offers}"
        if has_gradients:
            self.direction = f"{inner.direction}, then {self.direction}"
        elif inner.spread:
            self.direction += ", averaged over its own randomness"
        self._bases = cosine_bases(
            x[0], _QUERIES_PER_GRADIENT, Generator(x.device).manual_seed(seed)
        )

    @cached_property
    def stand_in(self) -> Subject:
        return taught(self.inner, *self._lessons)

    @cached_property
    def examples(self) -> tuple[Tensor, Tensor]:
        """Inputs of as many classes as can be found, and the answers to them."""
        x = with_strangers(self._lessons[0])
        return x, self.verdict(x).argmax(1)

    def logits(self, x: Tensor) -> Tensor:
        return (self.inner if self.reach or self.has_gradients else self.stand_in).logits(x)

    def gradient(self, x: Tensor, loss: Loss, *labels: Tensor) -> tuple[Tensor, Tensor]:
        """Measured along some directions. The stand-in fills in the others, if there are any."""
        if self.has_gradients or not self.reach:
            return (self.inner if self.has_gradients else self.stand_in).gradient(x, loss, *labels)
        basis, logits = next(self._bases), self.logits(x)
        with torch.enable_grad():
            (pull,) = torch.autograd.grad(loss(logits.requires_grad_(), *labels).sum(), logits)
        logits = logits.detach()
        guess = torch.zeros_like(x).flatten(1)
        if len(basis) < x[0].numel():
            way = unit(self.stand_in.gradient(x, lambda z, p: (z * p).sum(1), pull)[1].nan_to_num())
            length = self.reach * lengths(x).clamp_min(TINY)
            rise = (self.logits(x + length * way) - self.logits(x - length * way)) * pull
            guess = (way / (2 * length)).flatten(1) * rise.sum(1, keepdim=True)
        measured = (self.slopes(x, basis) @ pull[:, :, None])[:, :, 0]
        return logits, (guess + (measured - guess @ basis.T) @ basis).view_as(x)

    def slopes(self, x: Tensor, basis: Tensor) -> Tensor:
        """[samples, directions, classes]: how fast each logit rises along each row of `basis`."""
        length = (self.reach or 0) * lengths(x).view(-1, 1, 1)
        logits = around(self.logits, x, lambda rows: length[rows] * basis, len(basis))
        # Over many directions the slopes cancel, and the mean is the base plus the curvature.
        base = logits.mean(1) if len(basis) >= 32 else self.logits(x)
        return ((logits - base[:, None]) / length.clamp_min(TINY)).nan_to_num(0, 0, 0).to(x)


def with_strangers(x: Tensor) -> Tensor:
    """`x`, and unlike inputs of its size, which may get answers that none of `x` does."""
    some, generator = x[torch.arange(_STRANGERS) % len(x)], Generator(x.device).manual_seed(0)
    noise = draw(torch.randn, some, generator)
    spikes, drifts = noise**5, noise.cumsum(-1)
    return torch.cat([x, -some, *(unit(v) * lengths(some) for v in (noise, spikes, drifts))])


def around(
    query: Callable[[Tensor], Tensor], x: Tensor, offsets: Callable[[slice], Tensor], count: int
) -> Tensor:
    """[samples, count, classes]: the outputs at `count` flat `offsets` from each sample."""
    at_once, parts = max(_QUERIED_ELEMENTS // (count * x[0].numel()), 1), []
    for start in range(0, len(x), at_once):
        rows = slice(start, start + at_once)
        inputs = offsets(rows).add_(x[rows].flatten(1)[:, None])
        parts.append(query(inputs.view(-1, *x.shape[1:])).unflatten(0, (-1, count)))
    return torch.cat(parts)


def cosine_bases(sample: Tensor, count: int, generator: Generator) -> Iterator[Tensor]:
    """Orthonormal directions for `sample`, up to `count` at a time, sweep after sweep.

    They are cosines under random signs, so that each stirs every element a little.
    """
    size = sample.numel()
    odd = 2 * torch.arange(size, device=sample.device) + 1
    while True:
        signs = draw(torch.randn, sample.flatten(), generator).sign() * math.sqrt(2 / size)
        for orders in odd.tensor_split(math.ceil(size / count)):
            yield (torch.outer(orders, odd) % (8 * size) * (math.pi / 4 / size)).cos() * signs
