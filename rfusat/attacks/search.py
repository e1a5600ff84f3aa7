"""The bookkeeping that all evaluation attacks share: who still stands, and the best try so far."""

from types import SimpleNamespace
from typing import Self

import torch
from torch import Generator, Tensor

from rfusat.attacks.losses import margin
from rfusat.attacks.threat import Threat, per_sample
from rfusat.attacks.victim import Victim


class Tries(SimpleNamespace):
    """Tensors with one row per try: `frame` (its index in the search), `x`, `y`, `radius`, the
    perturbation `delta`, and whatever else an attack keeps. A frame may have several tries."""

    @classmethod
    def around(cls, x: Tensor, y: Tensor, radius: Tensor, **more: Tensor) -> Self:
        return cls(x=x, y=y, radius=per_sample(radius, x), delta=torch.zeros_like(x), **more)

    def __len__(self) -> int:
        return len(self.x)

    def select(self, rows: Tensor) -> Self:
        index = rows.nonzero()[:, 0] if rows.dtype == torch.bool else rows
        return type(self)(
            **{name: kept.index_select(0, index) for name, kept in vars(self).items()}
        )


class Search:
    """Attacks on one batch of correctly classified frames.

    A frame falls only when the model itself, at full precision, misclassifies a perturbed copy.
    `adversarial` then holds that copy; for the others it holds the closest call.
    """

    def __init__(
        self,
        victim: Victim,
        threat: Threat,
        x: Tensor,
        y: Tensor,
        radius: Tensor,
        clean: Tensor,
        generator: Generator,
    ) -> None:
        self.victim, self.threat, self.generator = victim, threat, generator
        self.x, self.y, self.radius, self.clean = x, y, per_sample(radius, x), clean
        self.adversarial = x.clone()
        self.predicted = y.clone()
        self.closest = torch.zeros_like(x)
        self.margin = torch.full_like(radius, -torch.inf)

    @property
    def stands(self) -> Tensor:
        return self.predicted == self.y

    def standing(self, frame: Tensor | None = None, **more: Tensor) -> Tries:
        """An unperturbed try for each frame, or each in `frame`, that stands and has a budget."""
        frame = torch.arange(len(self.y), device=self.y.device) if frame is None else frame
        kept = (self.stands & (self.radius.flatten() > 0))[frame]
        frame, more = frame[kept], {name: values[kept] for name, values in more.items()}
        return Tries.around(self.x[frame], self.y[frame], self.radius[frame], frame=frame, **more)

    def settle(self, tries: Tries, logits: Tensor) -> Tries:
        """Record the view's `logits` for the tries, and return those whose frame still stands."""
        margins = margin(logits, tries.y).to(self.margin)
        closer = (margins > self.margin[tries.frame]).nonzero()[:, 0]
        rows = self._best_per_frame(closer, tries.frame, margins)
        self.margin[tries.frame[rows]] = margins[rows]
        self.closest[tries.frame[rows]] = tries.delta[rows]
        rows = self._best_per_frame((margins >= 0).nonzero()[:, 0], tries.frame, margins)
        if not len(rows):
            return tries
        self.judge(tries.frame[rows], tries.delta[rows])
        return tries.select(self.stands[tries.frame])

    def judge(self, frame: Tensor, delta: Tensor, project: bool = True) -> None:
        """Give the model itself one perturbation of each of the standing frames in `frame`."""
        if not len(frame):
            return
        x = self.x[frame]
        if project:
            delta = self.threat.project(delta, x, self.radius[frame])
        received = self.threat.receive(x, delta, self.generator)
        self.adversarial[frame] = received
        self.predicted[frame] = decide(self.victim.verdict(received), self.y[frame])

    def judge_closest(self) -> None:
        """Judge each closest call, which rounding may have put on the wrong side in the view."""
        frame = (self.stands & (self.margin > -torch.inf)).nonzero()[:, 0]
        self.judge(frame, self.closest[frame])

    def _best_per_frame(self, rows: Tensor, frame: Tensor, margins: Tensor) -> Tensor:
        rows = rows[margins[rows].argsort(stable=True)]
        ranks = torch.arange(len(rows), device=rows.device)
        best = torch.full_like(self.y, -1).scatter_reduce_(0, frame[rows], ranks, "amax")
        return rows[best[best >= 0]]


def decide(logits: Tensor, y: Tensor) -> Tensor:
    """The predicted classes. Logits with a NaN never count as the right answer."""
    return torch.where(logits.isnan().any(1), (y + 1) % logits.shape[1], logits.argmax(1))
