import pytest
import torch

from rfusat.threats.air import to_complex, to_rows
from rfusat.training.augmentation import augment_iq, crop_and_flip
from tests.toys import generator


@pytest.mark.parametrize("may_mirror", [False, True])
def test_augmentation_mirrors_a_sideband_only_where_it_may(may_mirror):
    upper = torch.exp(2j * torch.pi * 3 / 32 * torch.arange(32)) * torch.linspace(1, 2, 32)
    changed = to_complex(augment_iq(to_rows(upper.expand(400, 32)), generator(), may_mirror))
    mirrored = (torch.fft.fft(changed).abs().argmax(1) == 29).double().mean()
    backwards = changed[:, 0].abs() > 1.5
    assert mirrored == (pytest.approx(0.5, abs=0.1) if may_mirror else 0)
    assert backwards.double().mean() == pytest.approx(0.5, abs=0.1)
    torch.testing.assert_close(changed[~backwards].abs()[0], upper.abs())
    assert changed[:, 0].sgn().mean().abs() < 0.15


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
