"""Bring a stream to the centre and the rate that a model was trained at.

This file also runs inside GNU Radio: see `flowgraph.py` for what it may import.
"""

from typing import NamedTuple

import numpy as np

from rfusat.errors import UserError

MAX_DECIMATION = 2048
MAX_INTERPOLATION = 64
_MARGIN = 8  # a window is tuned with an eighth of its length more on each side


class Expectation(NamedTuple):
    """What a model knows of its training data. An exported file carries it."""

    classes: list[str]
    frame_length: int
    source: str
    sample_rate: float | None
    samples_per_symbol: float | None


class Tuning(NamedTuple):
    decimation: float = 1.0  # samples of the stream for each of the model's
    offset: float = 0.0  # of the signal from the stream's centre, in cycles per sample
    assumptions: tuple[str, ...] = ()


def plan_tuning(
    model: Expectation,
    sample_rate: float | None = None,
    symbol_rate: float | None = None,
    frequency_offset: float = 0.0,
) -> Tuning:
    """How to tune a stream for `model`, and what that assumes. All three are in Hz."""
    if min(sample_rate or 0, symbol_rate or 0) < 0:
        raise UserError("--sample-rate and --symbol-rate must be positive.")
    if (symbol_rate or frequency_offset) and not sample_rate:
        raise UserError(
            "--symbol-rate and --frequency-offset need the recording's sample rate, which it "
            "does not state. Give --sample-rate."
        )
    offset = frequency_offset / (sample_rate or 1)
    if not abs(offset) <= 0.5:
        raise UserError(
            f"--frequency-offset {frequency_offset:,.10g} Hz is outside a recording at "
            f"{sample_rate:,.10g} Hz. Give the signal's distance from the recording's centre."
        )
    decimation, rate = _match_rate(model, sample_rate, symbol_rate)
    if not 1 / MAX_INTERPOLATION <= decimation <= MAX_DECIMATION:
        raise UserError(
            f"The recording is sampled {decimation:.4g} times as fast as the model needs, outside "
            f"the limits of 1/{MAX_INTERPOLATION} and {MAX_DECIMATION}. Check that --sample-rate "
            "and --symbol-rate are in Hz, or resample it first."
        )
    centre = "Assumed that the signal is at the centre; if not, give --frequency-offset."
    if offset:
        centre = f"Moved the signal at {frequency_offset:+,.10g} Hz to the centre."
    return Tuning(decimation, offset, (rate, centre))


def _match_rate(
    model: Expectation, sample_rate: float | None, symbol_rate: float | None
) -> tuple[float, str]:
    trained, per_symbol = model.sample_rate, model.samples_per_symbol
    if symbol_rate and sample_rate:
        if not per_symbol:
            raise UserError(
                "The model's training data states no samples per symbol, so --symbol-rate has "
                "nothing to match. Leave it out: a model trained on recordings matches their "
                "sample rate, and any other takes the samples as they are."
            )
        found = sample_rate / symbol_rate
        return found / per_symbol, (
            f"Took {symbol_rate:,.10g} symbols/s as {found:.4g} samples per symbol, "
            f"and resampled to the model's {per_symbol:g}."
        )
    if model.source == "sigmf" and trained:
        if not sample_rate:
            return 1.0, f"Assumed the model's {trained:,.10g} Hz; if not, give --sample-rate."
        if sample_rate == trained:
            return 1.0, f"The sample rate is the model's, {trained:,.10g} Hz."
        change = f"Resampled from {sample_rate:,.10g} Hz to the model's {trained:,.10g} Hz."
        return sample_rate / trained, change
    if per_symbol:
        implied = f", or {sample_rate / per_symbol:,.10g} symbols/s" if sample_rate else ""
        return 1.0, (
            f"Assumed the model's {per_symbol:g} samples per symbol{implied}; "
            "if not, give --symbol-rate."
        )
    return 1.0, "Assumed as many samples per symbol as the training data had, which is not stated."


class Tuner:
    """Turns `stride` samples of a stream, with `lead` before and `span` in all, into `length`.

    A frame is classified on its own, so windows need not join: each is shifted and resampled by
    one FFT. Its margins are tapered, so that a strong neighbour does not leak into the channel.
    """

    def __init__(self, tuning: Tuning, length: int) -> None:
        self.stride = round(length * tuning.decimation)
        self.idle = self.stride == length and not tuning.offset
        margin = 0 if self.idle else length // _MARGIN
        self._kept, self._size = slice(margin, margin + length), length + 2 * margin
        self.span = length if self.idle else round(self._size * tuning.decimation)
        self.lead = (self.span - self.stride) // 2
        taper = np.ones(self.span)
        taper[: self.lead] = np.hanning(2 * self.lead)[: self.lead]
        mixer = np.exp(-2j * np.pi * tuning.offset * np.arange(self.span))
        self._mixer = (mixer * taper * taper[::-1] * self._size / self.span).astype(np.complex64)

    def __call__(self, windows: np.ndarray) -> np.ndarray:
        """[n, span] to [n, length], at the same gain."""
        if self.idle:
            return windows
        spectrum = np.fft.fft(windows * self._mixer)
        half = min(self.span, self._size) // 2
        channel = np.zeros((len(windows), self._size), np.complex64)
        channel[:, :half], channel[:, -half:] = spectrum[:, :half], spectrum[:, -half:]
        return np.fft.ifft(channel)[:, self._kept].astype(np.complex64)
