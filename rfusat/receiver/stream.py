"""Label a stream of any length in constant memory, however it is cut into pieces.

This file also runs inside GNU Radio: see `flowgraph.py` for what it may import.
"""

import math
from collections.abc import Callable

import numpy as np

from rfusat.errors import UserError
from rfusat.receiver.presence import (
    DC_SPIKE,
    SQUELCH,
    WINDOW,
    carrier_margin,
    floor_bands,
    signal_margin,
    unit_peak,
    without_dc,
)
from rfusat.receiver.segments import SMOOTHING, Segment, Segmenter
from rfusat.receiver.tuning import Expectation, Tuner, Tuning

_BATCH_SAMPLES = 1 << 17  # so that the work on one batch stays in cache
_NEAR_CENTRE = 0.01  # of the model's rate. Nearer than this, DC may be the signal's own carrier


class Labeller:
    """`predict` maps float32 frames [n, 2, length] to logits [n, classes]."""

    def __init__(
        self,
        predict: Callable[[np.ndarray], np.ndarray],
        model: Expectation,
        tuning: Tuning,
        squelch: float = SQUELCH,
        dc_spike: float = DC_SPIKE,
        smoothing: float = SMOOTHING,
    ) -> None:
        self._predict, self._model = predict, model
        self._squelch, self._dc_spike = squelch, dc_spike
        self._frames = math.ceil(WINDOW / min(tuning.decimation, 1) / model.frame_length)
        length = self._frames * model.frame_length
        self._tuner = Tuner(tuning, length)
        self._batch = max(1, _BATCH_SAMPLES // max(self._tuner.span, length))
        self._centred = abs(tuning.offset * tuning.decimation) < _NEAR_CENTRE
        # Interpolated noise is no longer flat, so presence is tested at the lower of the two rates.
        self._decimates = self._tuner.stride > length
        channel = (tuning.offset, 1 / tuning.decimation) if self._decimates else ()
        self._bands = floor_bands(*channel)
        self._segmenter = Segmenter(model.classes, smoothing)
        self._held = np.zeros(self._tuner.lead, np.complex64)
        self._next = 0  # where in `_held` the next window's span begins
        self._received = self._judged = 0

    @property
    def window(self) -> int:
        """Samples per verdict, and so the resolution of a segment's ends."""
        return self._tuner.stride

    @property
    def label(self) -> str | None:
        """What is on the air as of the last settled window."""
        return self._segmenter.label

    def push(self, samples: np.ndarray) -> list[Segment]:
        """Take the next complex64 samples, and return the segments that have now ended."""
        finite = np.isfinite(samples)
        if not finite.all():
            first = int(finite.argmin())
            raise UserError(
                f"Sample {self._received + first} is {samples[first]}, not a finite number. "
                "Check that the samples are of the type stated, or cut the damaged part out."
            )
        self._received += len(samples)
        self._held = np.concatenate([self._held, samples])
        span, ended = self._tuner.span, []
        while len(self._held) - self._next >= span:
            spans = np.lib.stride_tricks.sliding_window_view(self._held[self._next :], span)
            windows = np.ascontiguousarray(spans[:: self.window][: self._batch])
            stops = self._judged + self.window * np.arange(1, len(windows) + 1)
            ended += self._segmenter.push(stops, *self._judge(windows))
            self._next += self.window * len(windows)
            self._judged = int(stops[-1])
        spent = max(self._next - span, 0)  # the last window may have to reach back
        self._held, self._next = self._held[spent:], self._next - spent
        return ended

    def finish(self) -> list[Segment]:
        """The remaining segments. What is left over is judged by the stream's last full span."""
        shortest = math.ceil(self.window / self._frames)
        if self._received < shortest:
            raise UserError(
                f"The recording has {self._received:,} samples, and one frame of the model takes "
                f"{shortest:,}. Give a longer one."
            )
        ended = []
        if self._judged < self._received:
            last = self._held[-self._tuner.span :]
            window = np.pad(last, (0, self._tuner.span - len(last)))[None]
            ended = self._segmenter.push(np.array([self._received]), *self._judge(window))
        return ended + self._segmenter.finish()

    def _judge(self, windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each window's signal margin, and its class probabilities if that is positive."""
        scaled = unit_peak(windows)
        varying = without_dc(scaled)
        watched = self._tuner(varying) if self._decimates else varying
        margins = signal_margin(watched, self._bands, self._squelch)
        if self._centred:
            margins = np.maximum(margins, carrier_margin(scaled, varying, self._dc_spike))
        probabilities = np.zeros((len(windows), len(self._model.classes)))
        if (present := margins > 0).any():
            wanted = windows[present] if self._centred else without_dc(windows[present])
            probabilities[present] = self._classify(self._tuner(wanted))
        return margins, probabilities

    def _classify(self, windows: np.ndarray) -> np.ndarray:
        pairs = windows.reshape(-1, self._model.frame_length)
        frames = np.stack([pairs.real, pairs.imag], axis=1)
        # A frame counts by its energy, so that the noise beside a short burst does not outvote it.
        energy = np.einsum("nij,nij->n", frames, frames, dtype=np.float64)
        live = energy > 0  # a user's model may divide by the power
        logits = np.zeros((len(frames), len(self._model.classes)))
        if live.any():
            logits[live] = self._predict(frames if live.all() else frames[live])
        if not np.isfinite(logits.max(1)).all():
            raise UserError(
                f"The model's output is not finite soon after sample {self._judged}, where the "
                f"samples reach {np.abs(frames).max():.3g}. Check their type and scale."
            )
        odds = np.exp(logits - logits.max(1, keepdims=True))
        votes = odds * (energy / odds.sum(1))[:, None]
        votes = votes.reshape(len(windows), self._frames, -1).sum(1)
        return votes / np.maximum(votes.sum(1, keepdims=True), np.finfo(float).tiny)
