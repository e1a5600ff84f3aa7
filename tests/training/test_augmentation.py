import pickle

import numpy as np
import pytest
import torch

import rfusat
from rfusat.threats.air import to_complex, to_rows
from rfusat.training.augmentation import augment_iq, crop_and_flip
from tests.toys import generator

MIRRORS = {
    "conjugate": lambda z: z.conj(),
    "reverse": lambda z: z.flip(0),
    "conjugate-reverse": lambda z: z.conj().flip(0),
}


@pytest.mark.parametrize("phase", [[], ["phase"]])
@pytest.mark.parametrize("mirrors", [[], *([name] for name in MIRRORS), list(MIRRORS)])
def test_augmentation_draws_evenly_from_the_symmetries_that_it_is_given(mirrors, phase):
    z = torch.randn(32, dtype=torch.cfloat, generator=generator(1))
    changed = to_complex(augment_iq(to_rows(z.expand(800, 32)), generator(), mirrors + phase))
    members = torch.stack([z, *(MIRRORS[name](z) for name in mirrors)])
    overlaps = changed @ members.conj().T / z.norm() ** 2
    likeness, member = overlaps.abs().max(1)
    torch.testing.assert_close(likeness, torch.ones(800))
    assert (member.bincount() / 800).tolist() == pytest.approx(
        [1 / len(members)] * len(members), abs=0.06
    )
    turns = overlaps.gather(1, member[:, None]).mean().abs()
    assert turns == pytest.approx(0 if phase else 1, abs=0.1)


@pytest.mark.parametrize("kind", ["chirps", "sidebands"])
def test_classes_that_mirror_each_other_are_told_apart_by_default(kind, tmp_path, monkeypatch):
    monkeypatch.setattr("rfusat.jobs.saving.draw_results", lambda *_: None)
    random, times = np.random.default_rng(0), np.arange(32) - 15.5
    turns = {"chirps": 0.008 * times**2, "sidebands": random.uniform(0.05, 0.2, (300, 1)) * times}
    cells = {}
    for name, sign in ("up", 1), ("down", -1):
        z = np.exp(2j * np.pi * (sign * turns[kind] + random.random((300, 1))))
        cells[name, 10] = np.stack([z.real, z.imag], 1) + random.normal(0, 0.2, (300, 2, 32))
    (tmp_path / "RML2016.10a_dict.pkl").write_bytes(pickle.dumps(cells))
    run = rfusat.train(
        tmp_path / "RML2016.10a_dict.pkl",
        out=tmp_path / "run",
        epochs=6,
        batch_size=40,
        attack="fgsm",
    )
    assert run.results["natural"] > 0.97


def test_each_cropped_image_is_a_shift_of_the_original_or_of_its_mirror():
    x = torch.rand(30, 3, 8, 10, generator=generator())
    seen = set()
    for image, changed in zip(
        torch.nn.functional.pad(x, [4] * 4), crop_and_flip(x, generator()), strict=True
    ):
        (match,) = [
            (top, left, mirror)
            for mirror, source in enumerate([image, image.flip(2)])
            for top in range(9)
            for left in range(9)
            if torch.equal(source[:, top : top + 8, left : left + 10], changed)
        ]
        seen.add(match)
    assert len(seen) > 20
    assert {mirror for _, _, mirror in seen} == {0, 1}
