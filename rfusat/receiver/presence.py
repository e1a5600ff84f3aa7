"""Whether a window of samples holds anything but a receiver's own noise.

Noise is Gaussian and nearly flat away from the edges of the band, at any gain. A signal stands
above the floor somewhere in the spectrum, or has a steadier envelope than noise, or is a carrier
at the centre too strong to be the DC spike. Each test gives a margin in dB, positive for a signal.

This file also runs inside GNU Radio: see `flowgraph.py` for what it may import.
"""

import numpy as np

SQUELCH = 6.0  # dB of the spectrum's peak over its floor. White noise shows about 2.5
DC_SPIKE = 5.0  # dB of the strongest DC spike over the noise of the whole band
WINDOW = 1024  # the fewest samples that the thresholds are made for
_BINS, _BINS_PER_BAND = 64, 4
_FLAT_BAND = 0.375  # of the sample rate, either side of the centre. Beyond it, filters roll off
_INNER_EDGE = 0.08  # of a channel in the roll-off: the part that is nearest to the true floor
_FLOOR_QUANTILE = 0.2
_SCATTER = 4.0  # dB that chance can add to the peak of a full window
_STEADY_KURTOSIS = 1.7  # noise has 2 +/- 0.06, a constant envelope 1
_DB_PER_KURTOSIS = 20.0
_ROUNDING = 1e-12  # of a window's peak power: what float32 leaves of a constant


def without_dc(windows: np.ndarray) -> np.ndarray:
    """Each row less its mean. Digital silence stays zero, since a step would pass for a signal."""
    live = windows != 0
    counts = np.maximum(live.sum(1, keepdims=True), 1).astype(np.float32)
    return windows - windows.sum(1, keepdims=True) / counts * live


def unit_peak(windows: np.ndarray) -> np.ndarray:
    """Each row scaled to a peak of 1, so that no gain overflows the tests."""
    peak = np.abs(windows.view(np.float32)).max(1, keepdims=True)
    return windows * (1 / np.maximum(peak, np.finfo(np.float32).tiny))


def floor_bands(centre: float = 0.0, width: float = 1.0) -> np.ndarray:
    """Which bands of a channel can show the noise floor. Both are in the receiver's sample rate."""
    in_channel = (np.arange(_BINS - _BINS_PER_BAND + 1) + (_BINS_PER_BAND - 1) / 2) / _BINS - 0.5
    from_dc = np.abs((centre + width * in_channel + 0.5) % 1 - 0.5)
    return from_dc <= max(_FLAT_BAND, np.quantile(from_dc, _INNER_EDGE))


def signal_margin(windows: np.ndarray, bands: np.ndarray, squelch: float) -> np.ndarray:
    """The better of the spectrum's and the envelope's margins, for rows of unit peak and no DC."""
    power = _power(windows)
    mean = power.mean(1)
    with np.errstate(divide="ignore", invalid="ignore"):
        kurtosis = np.square(power).mean(1) / np.square(mean)
        margin = np.maximum(
            _contrast(windows, bands) - squelch, _DB_PER_KURTOSIS * (_STEADY_KURTOSIS - kurtosis)
        )
    return np.where(mean > _ROUNDING, margin, -np.inf)


def carrier_margin(windows: np.ndarray, varying: np.ndarray, dc_spike: float) -> np.ndarray:
    """How far the DC of `windows` exceeds a spike, where `varying` is the rest of them."""
    rest = _power(varying).mean(1)
    steady = _power(windows - varying).mean(1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(rest > _ROUNDING, 10 * np.log10(steady / rest) - dc_spike, -np.inf)


def _contrast(windows: np.ndarray, bands: np.ndarray) -> np.ndarray:
    """The spectrum's peak over its floor in dB, less what a part-filled window adds by chance."""
    pieces = windows[:, : windows.shape[1] // _BINS * _BINS].reshape(len(windows), -1, _BINS)
    spectra = _power(np.fft.fft(pieces * np.hanning(_BINS + 2)[1:-1].astype(np.float32)))
    spectrum = np.fft.fftshift(spectra.sum(1), axes=1)
    levels = np.lib.stride_tricks.sliding_window_view(spectrum, _BINS_PER_BAND, axis=1).sum(2)
    floor = np.sort(levels[:, bands], axis=1)[:, int(_FLOOR_QUANTILE * bands.sum())]
    energies = spectra.sum(2) + _ROUNDING
    filled = np.square(energies.sum(1)) / np.square(energies).sum(1)
    chance = _SCATTER * np.maximum(np.sqrt(WINDOW / _BINS / filled) - 1, 0)
    return 10 * np.log10((levels.max(1) + _ROUNDING) / (floor + _ROUNDING)) - chance


def _power(samples: np.ndarray) -> np.ndarray:
    return np.square(samples.real) + np.square(samples.imag)
