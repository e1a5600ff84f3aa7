"""A WAV file as the analogue classes' audio."""

import numpy as np
import pytest
from scipy.io import wavfile

from rfusat.errors import UserError

BARE_SSB = {"classes": "AM-SSB", "noise": False, "carrier_offset": 0, "frame_length": 1024}


def tone(hertz, seconds, rate=44_100):
    return np.sin(2 * np.pi * hertz * np.arange(int(seconds * rate)) / rate)


def pitches(x):
    frames = x[:, 0] + 1j * x[:, 1]
    return np.angle((frames[:, 1:] * frames[:, :-1].conj()).sum(1)) * 200_000 / (2 * np.pi)


@pytest.mark.parametrize(
    "encode",
    [
        lambda sound: sound.astype(np.float32),
        lambda sound: (np.c_[sound, sound] * 30_000).astype(np.int16),
        lambda sound: (sound * 100 + 128).astype(np.uint8),
    ],
)
def test_frames_carry_the_sound_and_never_its_silence(make, tmp_path, encode):
    silence = np.zeros(44_100)
    sound = np.concatenate([silence, tone(1000, 0.5), silence, tone(1000, 0.5)])
    wavfile.write(tmp_path / "a.wav", 44_100, encode(sound))
    x, *_ = make(audio=tmp_path / "a.wav", train_frames=100, **BARE_SSB)
    assert pitches(x) == pytest.approx(1000, abs=3)
    assert np.hypot(x[:, 0], x[:, 1]).std() < 0.01


def test_each_split_has_its_own_stretch_of_the_file(make, tmp_path):
    time = np.arange(50_000) / 25_000
    wavfile.write(tmp_path / "a.wav", 25_000, np.sin(2 * np.pi * (500 + 750 * time) * time))
    counts = dict.fromkeys(["train_frames", "validation_frames", "test_frames"], 200)
    train, validation, test = (
        pitches(make(split, audio=tmp_path / "a.wav", **counts, **BARE_SSB)[0])
        for split in ("train", "validation", "test")
    )
    sweep_per_frame = 1500 * 1024 / 200_000
    assert validation.min() - train.max() > sweep_per_frame
    assert test.min() - validation.max() > sweep_per_frame


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "not a file"),
        (b"<html>", "not a PCM"),
        (b"RIFF\x10\0\0\0WAVEfmt ", "not a PCM"),
        (np.zeros(0), "empty"),
        (np.full(9000, np.nan), "NaN"),
        (np.zeros(90_000), "too little sound"),
        (tone(1000, 0.001), "too little sound"),
    ],
    ids=["missing", "html", "cut", "empty", "nan", "silent", "short"],
)
def test_unusable_audio_is_refused(make, tmp_path, content, cause):
    path = tmp_path / "a.wav"
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif content is not None:
        wavfile.write(path, 44_100, content)
    with pytest.raises(UserError, match=cause):
        make(audio=path)
