"""Gradient ascent under a threat, which training and evaluation share."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

import torch
from torch import Generator, Tensor

from rfusat.compute.samples import pulled_back
from rfusat.subjects.subject import Loss, Subject
from rfusat.threats.balls import Ball
from rfusat.threats.threat import Threat


@dataclass(frozen=True, eq=False)
class Attacker:
    subject: Subject
    threat: Threat
    generator: Generator

    @classmethod
    def against(cls, subject: Subject, threat: Threat, x: Tensor, seed: int) -> Self:
        return cls(subject, threat, Generator(x.device).manual_seed(seed))

    def gradient(
        self, x: Tensor, delta: Tensor, loss: Loss, *labels: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The last draw's logits, and the gradient in `delta` summed over the channel's draws."""
        channel, slopes = self.threat.channel, list[Tensor]()
        for _ in range(channel.draws):
            with torch.enable_grad():
                sent = delta.detach().requires_grad_()
                arrived = channel.imagine(x, sent, self.generator)
            logits, slope = self.subject.gradient(arrived.detach(), loss, *labels)
            slopes.append(pulled_back(slope, arrived, sent))
        return logits, reduce(torch.add, slopes)

    def ascend(
        self, ball: Ball, delta: Tensor, sizes: Iterable[Any], loss: Loss, *labels: Tensor
    ) -> Tensor:
        """`delta` after one step of each size, with no early stop."""
        for size in sizes:
            delta = ball.step(delta, self.gradient(ball.x, delta, loss, *labels)[1], size)
        return delta

    def perturb(self, ball: Ball, sizes: Iterable[float], loss: Loss, *labels: Tensor) -> Tensor:
        """The model's input after such an ascent from a random start."""
        delta = self.ascend(ball, ball.start(self.generator), sizes, loss, *labels)
        return self.threat.receive(ball.x, delta, self.generator)
