"""What the analogue transmitters send: random tones or a WAV file's sound."""

import warnings
from fractions import Fraction
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rfusat.errors import UserError
from rfusat.simulation.settings import Simulation

MAX_WAV_BYTES = 256 << 20
MAX_AUDIO_SAMPLES = 1 << 25  # after resampling: 22 minutes at 25 kHz
_MAX_RATE_RATIO = 1000
_SILENCE = 1e-4  # of the file's mean power
_SILENCE_WINDOW = 32  # audio samples


def draw_tones(
    simulation: Simulation, count: int, items: int, rng: np.random.Generator
) -> NDArray[np.float32]:
    """[count, items]: each row a sum of equally loud tones of random frequency and phase."""
    low, high = np.array(simulation.audio_band) * 2 * np.pi / simulation.audio_rate
    shape = simulation.audio_tones, count, 1
    steps = rng.uniform(low, high, shape).astype(np.float32)
    phases = rng.uniform(0, 2 * np.pi, shape).astype(np.float32)
    time = np.arange(items, dtype=np.float32)
    audio = np.zeros((count, items), np.float32)
    for step, phase in zip(steps, phases, strict=True):
        audio += np.cos(step * time + phase)
    return audio * np.float32(simulation.audio_rms * np.sqrt(2 / simulation.audio_tones))


class Audio:
    """Excerpts of a WAV file that hold no silence. Each split has its own stretch of the file."""

    def __init__(self, path: Path, simulation: Simulation, longest: int) -> None:
        sound = _read_wav(path, simulation.audio_rate)
        starts = _audible_starts(sound, longest)
        frames = np.cumsum(list(simulation.split_frames.values()))
        # A fixed floor under each share keeps a small split from getting a sliver.
        shares = 0.7 * frames / frames[-1] + 0.1 * np.arange(1, 4)
        stretches = np.split(starts, (shares[:-1] * len(starts)).astype(int))
        self._starts = {
            split: stretch[:-longest]  # so that no excerpt runs into the next stretch
            for split, stretch in zip(simulation.split_frames, stretches, strict=True)
        }
        if not all(map(len, self._starts.values())):
            raise UserError(
                f"{path} has too little sound to give each split its own. Use a file with at "
                f"least {12 * longest / simulation.audio_rate:.2g} s of unbroken sound."
            )
        self._sound = sound * np.float32(simulation.audio_rms / sound.std())

    def draw(self, split: str, count: int, items: int, rng: np.random.Generator) -> NDArray:
        return self._sound[rng.choice(self._starts[split], (count, 1)) + np.arange(items)]


def _read_wav(path: Path, rate: float) -> NDArray[np.float32]:
    """The file as one channel without DC, at `rate` samples per second."""
    from scipy.io import wavfile  # slow imports, which only this option needs
    from scipy.signal import resample_poly

    if not path.is_file():
        raise UserError(f"audio: {path} is not a file. Give the path of a WAV file.")
    too_long = UserError(
        f"{path} is over {MAX_WAV_BYTES >> 20} MiB or {MAX_AUDIO_SAMPLES / rate:.0f} s. Trim it."
    )
    if path.stat().st_size > MAX_WAV_BYTES:
        raise too_long
    try:
        with warnings.catch_warnings(action="ignore", category=wavfile.WavFileWarning):
            file_rate, samples = wavfile.read(path)
    except Exception as error:  # SciPy raises a dozen kinds on a damaged header
        raise UserError(f"{path} is not a PCM or float WAV file: {error}") from error
    if not samples.size or not np.isfinite(samples).all():
        raise UserError(f"{path} is empty or holds NaN or infinity. Use another WAV file.")
    if not 1 / _MAX_RATE_RATIO <= file_rate / rate <= _MAX_RATE_RATIO:
        raise UserError(f"{path} is sampled at {file_rate} Hz. Resample it to near {rate:g} Hz.")
    ratio = Fraction(rate / file_rate).limit_denominator(_MAX_RATE_RATIO)
    if len(samples) * ratio > MAX_AUDIO_SAMPLES:
        raise too_long
    mono = samples.reshape(len(samples), -1).mean(1)
    mono = ((mono - mono.mean()) / (np.ptp(mono) or 1)).astype(np.float32)
    return resample_poly(mono, ratio.numerator, ratio.denominator)


def _audible_starts(sound: NDArray, items: int) -> NDArray:
    """Where an excerpt of `items` samples has no silence, in which AM-SSB would send nothing."""
    from scipy.ndimage import uniform_filter1d

    # Variance and not power: removing DC has shifted digital silence away from zero.
    mean = uniform_filter1d(sound, _SILENCE_WINDOW)
    variance = uniform_filter1d(sound**2, _SILENCE_WINDOW) - mean**2
    silent_so_far = np.cumsum(variance <= _SILENCE * sound.var(), dtype=np.int32)
    return np.flatnonzero(silent_so_far[items:] == silent_so_far[:-items])
