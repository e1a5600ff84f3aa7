"""Attackers that could exist on the air. All are ℓ2, on frames of shape [n, 2, length]."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Generator, Tensor

from rfusat.attacks.threat import Threat
from rfusat.errors import UserError
from rfusat.settings import setting
from rfusat.signals.channel import Channel, draw_channel

DEFAULT_BAND = 0.17  # (1 + roll-off 0.35) / 8 samples per symbol
_DRAWS_PER_STEP = 8


def to_complex(x: Tensor) -> Tensor:
    if x.ndim != 3 or x.shape[1] != 2:
        raise UserError(f"This threat needs I/Q frames [n, 2, length], not {list(x.shape)}.")
    return torch.complex(x[:, 0], x[:, 1])


def to_rows(z: Tensor) -> Tensor:
    return torch.stack([z.real, z.imag], 1)


@dataclass(frozen=True)
class _PowerLimited(Threat):
    def __post_init__(self) -> None:
        if self.norm not in (None, "l2") or self.bounds:
            raise UserError("A transmitter is limited in power: use the l2 norm, and no bounds.")
        object.__setattr__(self, "norm", "l2")
        super().__post_init__()


@dataclass(frozen=True)
class BandLimited(_PowerLimited):
    """A perturbation with no energy outside ±`band`/2 of the sample rate."""

    band: float = setting(DEFAULT_BAND, low=0, high=1)

    def __str__(self) -> str:
        return f"{super().__str__()}, within {self.band:.0%} of the band"

    def direction(self, gradient: Tensor) -> Tensor:
        return super().direction(self._filter(gradient.nan_to_num()))

    def project(self, delta: Tensor, x: Tensor, radius: Tensor) -> Tensor:
        return super().project(self._filter(delta), x, radius)

    def _filter(self, x: Tensor) -> Tensor:
        inside = torch.fft.fftfreq(x.shape[-1], device=x.device).abs() <= self.band / 2
        return to_rows(torch.fft.ifft(torch.fft.fft(to_complex(x)) * inside))


@dataclass(frozen=True)
class OverTheAir(_PowerLimited, Channel):
    """The receiver sees x + h(δ), where the attacker knows the frame but not its own channel h.

    h has an unknown phase, delay and carrier offset, and with `fading` several paths. Its mean
    gain is 1, so the budget is the mean received power. The attacker repeats δ, so a delay is
    circular. The clock offset, a thirtieth of a sample over 128, is left out.
    """

    fading: bool = setting(False)
    samples_per_symbol: float = setting(8.0, low=0)

    @property
    def draws(self) -> int:
        return _DRAWS_PER_STEP

    def __str__(self) -> str:
        return f"{super().__str__()}, over the air" + (" with fading" if self.fading else "")

    def transmit(self, delta: Tensor, generator: Generator) -> Tensor:
        seed = torch.randint(1 << 62, (), generator=generator, device=generator.device)
        draws = draw_channel(self, len(delta), np.random.default_rng(int(seed)))
        z = to_complex(delta)
        times = torch.arange(z.shape[1]).to(delta)
        frequencies = torch.fft.fftfreq(z.shape[1]).to(delta)

        def turning(rates: object, along: Tensor, phases: object = 0.0) -> Tensor:
            angles = 2 * math.pi * torch.as_tensor(rates).to(delta)[:, None] * along
            angles = angles + torch.as_tensor(phases).to(delta).view(-1, 1)
            return torch.complex(angles.cos(), angles.sin())

        response = torch.from_numpy(draws.gains).to(z) @ turning(draws.delays, -frequencies)
        response = response * turning(draws.timing * self.samples_per_symbol, -frequencies)
        carrier = turning(draws.carrier_offset, times, draws.phase)
        return to_rows(torch.fft.ifft(torch.fft.fft(z) * response) * carrier)
