"""Attacks by name. Each is a list of members, and each member attacks only the survivors."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from rfusat.attacks.apgd import apgd_ce, apgd_targeted
from rfusat.attacks.inputs import checked_inputs, checked_logits, checked_snr
from rfusat.attacks.losses import as_logits, looks_like_probabilities, margin
from rfusat.attacks.pgd import fgsm, pgd
from rfusat.attacks.race import race, square_if_masked
from rfusat.attacks.search import Search, decide
from rfusat.attacks.square import noise, square
from rfusat.attacks.threat import Threat
from rfusat.attacks.victim import Victim, allows_bf16
from rfusat.errors import UserError, choose
from rfusat.models.hardware import PRECISIONS, keep_freed_memory, to_model
from rfusat.models.modes import deterministic
from rfusat.progress import Progress, silent
from rfusat.settings import Settings, setting

MEMBERS: dict[str, Callable[..., None]] = {
    "fgsm": fgsm,
    "pgd": pgd,
    "margin": partial(pgd, loss=margin),
    "apgd-ce": apgd_ce,
    "apgd-t": apgd_targeted,
    "square": square,
    "noise": noise,
    "race": race,
    "square-if-masked": square_if_masked,
}
ATTACKS: dict[str, tuple[str, ...]] = {
    "auto": ("pgd", "race", "square-if-masked"),
    "full": ("pgd", "race", "margin", "apgd-ce", "apgd-t", "square"),
    **{name: (name,) for name in MEMBERS if name not in ("race", "square-if-masked")},
}
ONE_SHOT_ATTACKS = ("fgsm", "noise")  # these try one perturbation, and do not search
# The others keep their best iterate, which an attacker behind a random channel cannot know.
_BLIND_MEMBERS = ("pgd", "margin", *ONE_SHOT_ATTACKS)
_CHUNKS_PER_SEARCH = 16


@dataclass(frozen=True)
class Attack(Settings):
    """An attack and its options. `steps` and `step_size` go to its first member."""

    method: str = setting("auto", choices=ATTACKS)
    steps: int | None = setting(None, low=1, high=1e6)
    step_size: float | None = setting(None, low=0)
    seed: int = setting(0, low=0, high=2**53)
    precision: str = setting("auto", choices=PRECISIONS)

    def members(self, threat: Threat) -> dict[str, Callable[[Search], None]]:
        first, *others = choose(ATTACKS, self.method, "attack")
        if threat.draws and others:
            # One draw judges a frame, so one member runs: the one that no logit scale blinds.
            first, others = "margin", []
        if threat.draws and first not in _BLIND_MEMBERS:
            raise UserError(f"Against a random channel use one of: {', '.join(_BLIND_MEMBERS)}.")
        options = {k: v for k in ("steps", "step_size") if (v := getattr(self, k)) is not None}
        for option in options.keys() - inspect.signature(MEMBERS[first]).parameters.keys():
            raise UserError(f"The attack {self.method} takes no {option}.")
        members: dict[str, Callable[[Search], None]] = {first: partial(MEMBERS[first], **options)}
        return members | {name: MEMBERS[name] for name in others}


@dataclass
class Outcome:
    """Per frame: the attacked input, its predicted class, and who stood after each member."""

    adversarial: Tensor
    predicted: Tensor
    stood: dict[str, Tensor]


@dataclass
class Batch:
    """Checked inputs on the model's device, with the model's verdict on them."""

    model: nn.Module
    x: Tensor
    y: Tensor
    clean: Tensor
    probabilities: bool

    @property
    def predicted(self) -> Tensor:
        return decide(self.clean, self.y)

    def attack(
        self,
        threat: Threat,
        radius: Tensor,
        how: Attack,
        among: Tensor | None = None,
        progress: Progress = silent,
    ) -> Outcome:
        """Attack the frames that are classified correctly: all, or those marked in `among`."""
        members = how.members(threat)
        if threat.bounds and (self.x.min() < threat.bounds[0] or self.x.max() > threat.bounds[1]):
            raise UserError(f"The inputs lie outside the threat's bounds, {threat.bounds}.")
        predicted = self.predicted
        correct = predicted == self.y
        outcome = Outcome(self.x.clone(), predicted, {name: correct.clone() for name in members})
        frames = (correct if among is None else correct & among).nonzero()[:, 0]
        if not len(frames):
            return outcome
        bf16 = allows_bf16(how.precision, threat, self.x[frames], radius[frames])
        victim = Victim(self.model, self.x, bf16, self.probabilities)
        groups = frames.tensor_split(-(-len(frames) // (victim.chunk * _CHUNKS_PER_SEARCH)))
        for index, rows in enumerate(groups):
            # A generator per group gives a member the same draws alone as in an ensemble.
            generator = torch.Generator(self.x.device).manual_seed(how.seed + 7919 * (index + 1))
            inputs = self.x[rows], self.y[rows], radius[rows], self.clean[rows]
            search = Search(victim, threat, *inputs, generator)
            for position, (name, member) in enumerate(members.items(), index * len(members) + 1):
                member(search)
                search.judge_closest()
                outcome.stood[name][rows] = search.stands
                progress(f"{how.method}, {threat}", position, len(groups) * len(members))
            outcome.adversarial[rows], outcome.predicted[rows] = (
                search.adversarial,
                search.predicted,
            )
        return outcome

    def attack_doubtful(
        self, threat: Threat, radius: Tensor, how: Attack, doubtful: Tensor, progress: Progress
    ) -> Outcome:
        """The first member on every frame, and the others only on those marked `doubtful`."""
        first = next(iter(how.members(threat)))
        outcome = self.attack(threat, radius, replace(how, method=first))
        stood = outcome.stood[first]
        rows = stood & doubtful
        further = self.attack(threat, radius, how, rows, progress)
        outcome.adversarial[rows] = further.adversarial[rows]
        outcome.predicted[rows] = further.predicted[rows]
        outcome.stood = {name: stood & mask for name, mask in further.stood.items()}
        outcome.stood[first] = stood
        return outcome


@contextmanager
def under_attack(model: nn.Module, x: Any, y: Any) -> Iterator[Batch]:
    """Check the inputs and hold the model in eval mode, whatever the caller's modes are."""
    keep_freed_memory()
    with torch.inference_mode(False), torch.no_grad(), deterministic(model):
        x, y = checked_inputs(x, y)
        x = to_model(x, model)
        if x.dtype.itemsize < 4:
            raise UserError(
                f"{x.dtype} would round a perturbation away. Pass model.float() and x.float()."
            )
        y = y.to(x.device)
        with torch.autocast("cuda" if x.is_cuda else "cpu", enabled=False):
            clean = checked_logits(Victim(model, x), x, y)
            if probabilities := looks_like_probabilities(clean):
                clean = as_logits(clean)
            yield Batch(model, x, y, clean, probabilities)


def attack(
    model: nn.Module,
    x: Tensor,
    y: Tensor,
    threat: Threat | None = None,
    method: str = "pgd",
    *,
    snr: Tensor | None = None,
    **options: Any,
) -> Tensor:
    """Adversarial copies of `x`: for each sample the first that fools the model, or else the
    closest call. Samples that are misclassified already come back unchanged.

    `options` are `steps`, `step_size` (in radii), `seed` and `precision`.
    """
    how, threat = Attack.from_mapping({"method": method, **options}), threat or Threat()
    with under_attack(model, x, y) as batch:
        radius = threat.radius(batch.x, checked_snr(snr, batch.y))
        return batch.attack(threat, radius, how).adversarial.to(getattr(x, "device", "cpu"))
