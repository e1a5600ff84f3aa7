"""What the air does to a frame, drawn afresh for each one."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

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
    """One channel per frame. An impairment that is turned off is all zeros."""

    phase: NDArray[np.float64]  # [count], radians
    carrier_offset: NDArray[np.float64]  # [count], cycles per sample
    clock_offset: NDArray[np.float64]  # [count], as a fraction of the sample rate
    timing: NDArray[np.float64]  # [count], symbols, in [0, 1)
    gains: NDArray[np.complex128]  # [count, paths], with E Σₚ |gainₚ|² = 1
    delays: tuple[float, ...]  # [paths], samples


def draw_channel(channel: Channel, count: int, rng: np.random.Generator) -> ChannelDraws:
    """Draw `count` independent channels."""
    # Everything is drawn whether it is used or not, so turning one impairment off moves no other.
    phase, timing = rng.random((2, count))
    carrier, clock = rng.uniform(-1, 1, (2, count)) / channel.sample_rate
    gains = _fading_gains(channel, count, rng)
    return ChannelDraws(
        phase=2 * np.pi * phase * channel.random_phase,
        carrier_offset=carrier * channel.carrier_offset,
        clock_offset=clock * channel.clock_offset,
        timing=timing * channel.random_timing,
        gains=gains if channel.fading else np.ones((count, 1), complex),
        delays=channel.delays,
    )


def _fading_gains(channel: Channel, count: int, rng: np.random.Generator) -> NDArray[np.complex128]:
    amplitudes = np.array(channel.path_amplitudes)
    real, imaginary = rng.normal(scale=np.sqrt(0.5), size=(2, count, len(amplitudes)))
    gains = real + 1j * imaginary
    gains[:, 0] = (np.sqrt(channel.rician_k) + gains[:, 0]) / np.sqrt(channel.rician_k + 1)
    return gains * amplitudes / np.linalg.norm(amplitudes)
