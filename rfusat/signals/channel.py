"""What the air does to a frame, drawn afresh for each one."""

import math
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from rfusat.errors import UserError
from rfusat.settings import Settings, setting

MAX_PATHS = 32
MAX_PATH_DELAY = 64  # samples
MAX_CLOCK_ERROR = 0.01  # of the sample rate


@dataclass(frozen=True)
class Channel(Settings):
    """The ranges that each frame's channel is drawn from.

    A transmitted signal s, with n counted in samples, arrives as

        r[n] = exp(j(phase + 2π·carrier_offset·n)) · Σₚ gainₚ · s(t(n − delayₚ)),
        t(n) = (1 + clock_offset)·n + timing · samples per symbol.
    """

    sample_rate: float = setting(200_000.0, "Samples per second.", low=1, high=1e12)
    clock_offset: float = setting(50.0, "Largest sample clock error, in Hz; 0 for none.", low=0)
    carrier_offset: float = setting(500.0, "Largest carrier error, in Hz; 0 for none.", low=0)
    random_phase: bool = setting(True, "Give each frame a random carrier phase.")
    random_timing: bool = setting(True, "Start each frame anywhere within a symbol.")
    fading: bool = setting(True, "Multipath fading. Without it there is one path of gain 1.")
    path_delays: tuple[float, ...] = setting(
        (0.0, 0.9, 1.7), "Each path's delay, in samples.", low=0, high=MAX_PATH_DELAY
    )
    path_amplitudes: tuple[float, ...] = setting(
        (1.0, 0.8, 0.3), "Each path's relative RMS amplitude.", low=1e-6, high=1e6
    )
    rician_k: float = setting(
        4.0, "Steady over scattered power on the first path. The others are Rayleigh.", low=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        delays, amplitudes = len(self.path_delays), len(self.path_amplitudes)
        if delays != amplitudes or not 1 <= delays <= MAX_PATHS:
            raise UserError(
                f"path_delays has {delays} values and path_amplitudes has {amplitudes}. "
                f"Give one of each for every path, for 1 to {MAX_PATHS} paths."
            )
        for name, share in ("clock_offset", MAX_CLOCK_ERROR), ("carrier_offset", 0.5):
            if getattr(self, name) > share * self.sample_rate:
                raise UserError(
                    f"{name} must be at most {share * self.sample_rate:g} Hz, {share:.0%} of "
                    f"the sample rate, not {getattr(self, name):g}."
                )

    @property
    def delays(self) -> tuple[float, ...]:
        """The delays, in samples, of the paths that `draw_channel` gives gains for."""
        return self.path_delays if self.fading else (0.0,)


@dataclass(frozen=True)
class ChannelDraws:
    """One channel per frame, in arrays or tensors. An impairment that is off is all zeros."""

    phase: Any  # [count], radians
    carrier_offset: Any  # [count], cycles per sample
    clock_offset: Any  # [count], as a fraction of the sample rate
    timing: Any  # [count], symbols, in [0, 1)
    gains: Any  # [count, paths], complex, with E Σₚ |gainₚ|² = 1
    delays: tuple[float, ...]  # [paths], samples


def draw_channel(channel: Channel, count: int, rng: np.random.Generator) -> ChannelDraws:
    """Draw `count` independent channels."""
    # Everything is drawn whether it is used or not, so turning one impairment off moves no other.
    uniform = rng.random((4, count))
    return channel_from(channel, uniform, rng.normal(size=(2, count, len(channel.path_delays))), np)


def channel_from(channel: Channel, uniform: Any, normal: Any, library: ModuleType) -> ChannelDraws:
    """From `uniform` [4, count] and `normal` [2, count, paths] numbers of NumPy or PyTorch."""
    phase, timing = uniform[:2]
    carrier, clock = (2 * uniform[2:] - 1) / channel.sample_rate
    real, imaginary = math.sqrt(0.5) * normal
    first, *others = (real + 1j * imaginary).T
    first = (math.sqrt(channel.rician_k) + first) / math.sqrt(channel.rician_k + 1)
    paths = zip([first, *others], channel.path_amplitudes, strict=True)
    gains = library.stack([gain * amplitude for gain, amplitude in paths], 1)
    gains = gains / float(np.linalg.norm(channel.path_amplitudes))
    return ChannelDraws(
        phase=2 * math.pi * phase * channel.random_phase,
        carrier_offset=carrier * channel.carrier_offset,
        clock_offset=clock * channel.clock_offset,
        timing=timing * channel.random_timing,
        gains=gains if channel.fading else library.ones_like(gains[:, :1]),
        delays=channel.delays,
    )
