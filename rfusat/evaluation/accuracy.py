"""Natural and robust accuracy: overall, by SNR and by class."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from rfusat.attacks.ensemble import Attack, under_attack
from rfusat.attacks.inputs import checked_inputs, checked_snr
from rfusat.attacks.threat import Threat
from rfusat.evaluation.ranks import ALONE, Ranks
from rfusat.progress import Progress, silent

MAX_SNR_LEVELS = 64
# Whether each threat of a list holds the one before it, or lies within it.
Nesting = Literal["growing", "shrinking"] | None


class Block(NamedTuple):
    """Samples that fit in memory together."""

    x: Tensor
    y: Tensor
    snr: Tensor | None = None


def each_column(block: Any, change: Callable[[Tensor], Tensor]) -> Block:
    """`change` applied to the `x`, `y` and `snr` of anything that has them."""
    return Block(change(block.x), change(block.y), None if block.snr is None else change(block.snr))


@dataclass(frozen=True)
class Evaluation:
    """What happened to each frame. One is robust only if it is classified correctly both clean
    and under every attack; `stood` marks who still was after each member of the ensemble."""

    threat: Threat
    attack: Attack
    y: Tensor = field(repr=False)
    snr: Tensor | None = field(repr=False)
    clean: Tensor = field(repr=False)
    attacked: Tensor = field(repr=False)
    stood: dict[str, Tensor] = field(repr=False)

    def __repr__(self) -> str:
        return (
            f"Evaluation(natural={self.natural:.4f}, robust={self.robust:.4f}, "
            f"frames={self.frames}, threat='{self.threat}', attack={self.attack.method!r})"
        )

    @property
    def frames(self) -> int:
        return len(self.y)

    @property
    def natural(self) -> float:
        return int((self.clean == self.y).sum()) / self.frames

    @property
    def robust(self) -> float:
        return int((self.attacked == self.y).sum()) / self.frames

    @property
    def after(self) -> dict[str, float]:
        """Robust accuracy after each member of the attack."""
        return {name: int(stood.sum()) / self.frames for name, stood in self.stood.items()}

    @property
    def by_snr(self) -> list[dict[str, Any]]:
        """`{snr, frames, natural, robust}` per level. Continuous SNRs are binned in whole dB."""
        if self.snr is None:
            return []
        levels = self.snr.double().round(decimals=4)
        if len(levels.unique()) > MAX_SNR_LEVELS:
            width = math.ceil(float(levels.max() - levels.min()) / 20)
            levels = (levels / width).round() * width
        return self._by("snr", levels + 0.0)

    @property
    def by_class(self) -> list[dict[str, Any]]:
        return self._by("class", self.y)

    @property
    def balanced(self) -> dict[str, float]:
        """The accuracies with every class weighted alike."""
        rows = self.by_class
        return {key: sum(row[key] for row in rows) / len(rows) for key in ("natural", "robust")}

    @property
    def majority(self) -> float:
        """The accuracy of always answering with the commonest class."""
        return int(self.y.bincount().max()) / self.frames

    def confusion(self, classes: int) -> dict[str, list[list[int]]]:
        """Counts by [true class][predicted class], before and under attack."""
        return {
            name: (self.y * classes + said)
            .bincount(minlength=classes**2)
            .view(classes, -1)
            .tolist()
            for name, said in (("natural", self.clean), ("robust", self.attacked))
        }

    def until(self, member: str) -> "Evaluation":
        """The evaluation as it stood after one member of the attack."""
        return replace(self, attacked=torch.where(self.stood[member], self.y, self.attacked))

    def _by(self, key: str, groups: Tensor) -> list[dict[str, Any]]:
        values, group, counts = groups.unique(return_inverse=True, return_counts=True)
        natural, robust = (
            (group.bincount((said == self.y).double()) / counts).tolist()
            for said in (self.clean, self.attacked)
        )
        rows = zip(values.tolist(), counts.tolist(), natural, robust, strict=True)
        return [dict(zip((key, "frames", "natural", "robust"), row, strict=True)) for row in rows]


def evaluate(
    model: nn.Module,
    x: Tensor,
    y: Tensor,
    threat: Threat | None = None,
    snr: Tensor | None = None,
    method: str = "auto",
    *,
    progress: Progress = silent,
    **options: Any,
) -> Evaluation:
    """Attack `model` on every sample of `x`. `options` are those of `attack`."""
    how = Attack.from_mapping({"method": method, **options})
    x, y = checked_inputs(x, y)
    block = Block(x, y, checked_snr(snr, y))
    return measure(model, [block], [threat or Threat()], how, progress=progress)[0]


def measure(
    model: nn.Module,
    blocks: Iterable[Any],
    threats: Sequence[Threat],
    how: Attack,
    nesting: Nesting = None,
    ranks: Ranks = ALONE,
    progress: Progress = silent,
) -> list[Evaluation]:
    """One evaluation per threat, over `Block`s that the ranks divide among them.

    With growing threats, a frame that fell is not attacked again. With shrinking ones, a frame
    that stood meets only the attack's first member.
    """
    parts = []
    for block in blocks:
        own = each_column(block, ranks.share)
        if len(own.y):
            parts.append(_measure_block(model, own, threats, how, nesting, progress))
    parts = [part for gathered in ranks.gather(parts) for part in gathered]
    return [_joined(pieces) for pieces in zip(*parts, strict=True)]


def _measure_block(
    model: nn.Module,
    block: Block,
    threats: Sequence[Threat],
    how: Attack,
    nesting: Nesting,
    progress: Progress,
) -> list[Evaluation]:
    results: list[Evaluation] = []
    snr = None if block.snr is None else block.snr.cpu()
    with under_attack(model, block.x, block.y) as batch:
        y, clean = batch.y.cpu(), batch.predicted.cpu()
        for threat in threats:
            earlier = results[-1].attacked if nesting == "growing" and results else clean
            among = earlier == y
            radius = threat.radius(batch.x, snr)
            if nesting == "shrinking" and results:
                doubtful = (results[-1].attacked != y).to(batch.y.device)
                outcome = batch.attack_doubtful(threat, radius, how, doubtful, progress)
            else:
                outcome = batch.attack(threat, radius, how, among.to(batch.y.device), progress)
            attacked = torch.where(among, outcome.predicted.cpu(), earlier)
            stood = {name: mask.cpu() & among for name, mask in outcome.stood.items()}
            results.append(Evaluation(threat, how, y, snr, clean, attacked, stood))
    return results


def _joined(parts: Sequence[Evaluation]) -> Evaluation:
    first = parts[0]
    names = [name for name in ("y", "snr", "clean", "attacked") if getattr(first, name) is not None]
    columns: dict[str, Any] = {n: torch.cat([getattr(part, n) for part in parts]) for n in names}
    stood = {name: torch.cat([part.stood[name] for part in parts]) for name in first.stood}
    return replace(first, stood=stood, **columns)
