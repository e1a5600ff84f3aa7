"""What an attacker may do to an input."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Generator, Tensor

from rfusat.errors import UserError
from rfusat.settings import Settings, setting

NORMS = {"l2": "ℓ2", "linf": "ℓ∞"}
BUDGETS = ("psr", "pnr", "eps", "eps_range")
DEFAULT_PSR = -20.0
_TINY = 1e-37


def draw(sampler: Callable[..., Tensor], like: Tensor, generator: Generator) -> Tensor:
    """`torch.rand` or `torch.randn` numbers in the shape, type and place of `like`."""
    return sampler(like.shape, generator=generator, device=generator.device).to(like)


def per_sample(values: Tensor, like: Tensor) -> Tensor:
    """One value per sample, shaped to broadcast against `like`."""
    return values.view(-1, *[1] * (like.ndim - 1))


def lengths(x: Tensor) -> Tensor:
    return torch.linalg.vector_norm(x, dim=tuple(range(1, x.ndim)), keepdim=True)


def unit(x: Tensor) -> Tensor:
    """Each sample at length 1. Dividing by the peak first keeps tiny squares from underflowing."""
    x = x / per_sample(x.flatten(1).abs().amax(1), x).clamp_min(_TINY)
    return x / lengths(x).clamp_min(_TINY)


def override(settings: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`settings` with `changes`, in which a budget replaces one in any unit."""
    replaced = BUDGETS if changes.keys() & BUDGETS else ()
    return {name: value for name, value in settings.items() if name not in replaced} | {**changes}


@dataclass(frozen=True)
class Budget(Settings):
    """The size of a perturbation, in one of four units."""

    norm: str | None = setting(
        None, "The ball: by default l2 for a power ratio and linf for an eps.", choices=NORMS
    )
    psr: float | None = setting(
        None, "Perturbation power over each frame's, in dB. I/Q default: -20.", low=-150, high=60
    )
    pnr: float | None = setting(
        None, "Perturbation power over the noise's, in dB. Needs true SNRs.", low=-150, high=100
    )
    eps: float | None = setting(None, "Radius in the data's units, such as 8/255.", low=0)
    eps_range: float | None = setting(
        None, "Radius as a share of each frame's peak-to-peak range.", low=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(given := self.budgets()) > 1:
            raise UserError(f"Give one budget, not {' and '.join(given)}.")

    def budgets(self) -> dict[str, float]:
        return {name: value for name in BUDGETS if (value := getattr(self, name)) is not None}

    @property
    def is_power_ratio(self) -> bool:
        return self.psr is not None or self.pnr is not None


@dataclass(frozen=True)
class Threat(Budget):
    """A ball around each input, cut to `bounds` if there are any. Default: ℓ2 at PSR -20 dB.

    PSR = 10 log10(‖δ‖² / ‖x‖²), so the ℓ2 radius is ‖x‖ · 10^(PSR/20). The ℓ∞ ball of a power
    ratio has that power at its corners. Searches know a threat only through `start`, `direction`,
    `project` and `transmit`, whose `radius` broadcasts against `x`.
    """

    bounds: tuple[float, ...] | None = setting(None, "The lowest and highest valid input.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.budgets():
            object.__setattr__(self, "psr", DEFAULT_PSR)
        if self.norm is None:
            object.__setattr__(self, "norm", "l2" if self.is_power_ratio else "linf")
        if self.bounds is not None and (len(self.bounds) != 2 or self.bounds[0] >= self.bounds[1]):
            raise UserError(f"bounds must be (low, high), not {self.bounds}.")

    @property
    def draws(self) -> int:
        """Over how many draws of `transmit` a search averages; 0 if it is not random."""
        return 0

    def __str__(self) -> str:
        ((name, size),) = self.budgets().items()
        budget = {
            "psr": f"PSR {size:g} dB",
            "pnr": f"PNR {size:g} dB",
            "eps": f"ε = {size:.4g}",
            "eps_range": f"ε = {size:.4g} × peak-to-peak",
        }[name]
        bounds = " in [{:g}, {:g}]".format(*self.bounds) if self.bounds else ""
        return f"{NORMS[str(self.norm)]} at {budget}{bounds}"

    def resized(self, name: str, size: float) -> Self:
        """The same threat with another budget."""
        return replace(self, **{**dict.fromkeys(BUDGETS), name: size})  # type: ignore[arg-type]

    def other_norm(self, elements: int) -> Self:
        """The ball of the other norm with the same power, for inputs of `elements` numbers."""
        ((name, size),) = self.budgets().items()
        if not self.is_power_ratio:
            size *= elements ** (0.5 if self.norm == "linf" else -0.5)
        return replace(self.resized(name, size), norm="l2" if self.norm == "linf" else "linf")

    def radius(self, x: Tensor, snr: Tensor | None = None) -> Tensor:
        """The radius around each sample, [n]."""
        if self.eps is not None:
            return x.new_full((len(x),), self.eps)
        if self.eps_range is not None:
            return self.eps_range * (x.flatten(1).amax(1) - x.flatten(1).amin(1))
        if self.psr is not None:
            return self.radius_at(x, self.psr)
        if snr is None:
            raise UserError("A budget against the noise (pnr) needs each frame's true SNR.")
        return self.radius_at(x, self.pnr - 10 * torch.log10(1 + 10 ** (snr.to(x) / 10)))  # type: ignore[operator]

    def radius_at(self, x: Tensor, psr: Tensor | float) -> Tensor:
        return lengths(x).flatten() * 10 ** (psr / 20) / self.reach(x)

    def implied_psr(self, x: Tensor, snr: Tensor | None = None) -> Tensor:
        """The largest PSR that the budget allows on each sample, in dB."""
        return 20 * torch.log10(self.radius(x, snr) / self.radius_at(x, 0.0))

    def reach(self, x: Tensor) -> float:
        """The greatest Euclidean length in the ball of radius 1."""
        return math.sqrt(x.shape[1:].numel()) if self.norm == "linf" else 1.0

    def amplitude(self, x: Tensor, radius: Tensor) -> Tensor:
        """The RMS per element of a perturbation that spends the whole budget."""
        return radius * (self.reach(x) / math.sqrt(x.shape[1:].numel()))

    def start(self, x: Tensor, radius: Tensor, generator: Generator) -> Tensor:
        """A random perturbation: uniform for ℓ∞, a random direction at a uniform radius for ℓ2."""
        if self.norm == "linf":
            return self.project((2 * draw(torch.rand, x, generator) - 1) * radius, x, radius)
        direction = self.direction(draw(torch.randn, x, generator))
        return self.project(direction * (radius * draw(torch.rand, radius, generator)), x, radius)

    def direction(self, gradient: Tensor) -> Tensor:
        """The step of radius 1 that ascends most steeply."""
        gradient = gradient.nan_to_num()
        return gradient.sign_() if self.norm == "linf" else unit(gradient)

    def project(self, delta: Tensor, x: Tensor, radius: Tensor) -> Tensor:
        if self.norm == "linf":
            return self.bound(delta.clamp(-radius, radius), x)
        return self.bound(delta * (radius / lengths(delta).clamp_min(_TINY)).clamp_max(1), x)

    def bound(self, delta: Tensor, x: Tensor) -> Tensor:
        return delta.clamp(self.bounds[0] - x, self.bounds[1] - x) if self.bounds else delta

    def transmit(self, delta: Tensor, generator: Generator) -> Tensor:
        """The perturbation as it reaches the model. It must be differentiable."""
        return delta

    def receive(self, x: Tensor, delta: Tensor, generator: Generator) -> Tensor:
        """The input that the model sees, exactly within the bounds."""
        received = x + self.transmit(delta, generator)
        return received.clamp(*self.bounds) if self.bounds else received
