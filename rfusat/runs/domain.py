"""What differs between radio and images. It reaches the core only through these values."""

from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import torch
from torch import Generator, Tensor
from torch.nn import functional

from rfusat.attacks.threat import Budget, Threat, override
from rfusat.data.dataset import Dataset
from rfusat.errors import UserError
from rfusat.radio.augmentation import augment_iq
from rfusat.radio.threats import DEFAULT_BAND, BandLimited, OverTheAir
from rfusat.settings import setting
from rfusat.training.loop import Augment

ATTACKERS = ("white-box", "band-limited", "over-the-air", "fading")
CROP_PADDING = 4
# Sets in which no two classes differ only by a mirrored spectrum.
_MIRRORABLE = ("msr", "radioml", "2016.10a", "2016.10b", "2016.04c", "rml22", "2018.01a")


@dataclass(frozen=True)
class ThreatChoice(Budget):
    attacker: str = setting("white-box", "What else limits the attacker.", choices=ATTACKERS)
    band: float = setting(
        DEFAULT_BAND, "A band-limited attacker's share of the sample rate.", low=0, high=1
    )


THREAT_SETTINGS = [spec.name for spec in fields(ThreatChoice)]


@dataclass(frozen=True)
class Domain:
    """`threat` is the default. `scale` is the Ulam conditions' s, or None for each sample's RMS."""

    threat: Threat
    augment: Augment | None
    scale: float | None
    is_radio: bool
    true_snr: bool = False
    samples_per_symbol: float = 8.0

    def threat_for(self, choice: ThreatChoice) -> Threat:
        if choice.pnr is not None and not self.true_snr:
            raise UserError("--pnr needs true SNRs, which this dataset does not have. Use --psr.")
        budget: dict[str, Any] = override(self.threat.budgets(), choice.budgets())
        if choice.attacker == "white-box":
            return Threat(choice.norm, **budget, bounds=self.threat.bounds)
        if not self.is_radio:
            raise UserError(f"The attacker {choice.attacker} needs I/Q data.")
        if choice.attacker == "band-limited":
            return BandLimited(norm=choice.norm, **budget, band=choice.band)
        fading, spacing = choice.attacker == "fading", self.samples_per_symbol
        return OverTheAir(norm=choice.norm, **budget, fading=fading, samples_per_symbol=spacing)


def domain_of(dataset: Dataset) -> Domain:
    if dataset.kind == "iq":
        augment = partial(augment_iq, may_mirror=dataset.source in _MIRRORABLE)
        spacing = dataset.samples_per_symbol or Domain.samples_per_symbol
        return Domain(Threat(), augment, None, True, dataset.true_snr, spacing)
    eps = 0.1 if dataset.source == "mnist" else 8 / 255
    augment_images = crop_and_flip if dataset.source.startswith("cifar") else None
    return Domain(Threat(eps=eps, bounds=(0, 1)), augment_images, 1.0, False)


def crop_and_flip(x: Tensor, generator: Generator) -> Tensor:
    """Shift each image by up to four pixels, filling with black, and mirror half of them."""
    count, _, height, width = x.shape
    options: dict[str, Any] = {"generator": generator, "device": generator.device}
    top, left = torch.randint(2 * CROP_PADDING + 1, (2, count, 1), **options).to(x.device)
    mirrored = torch.rand(count, 1, **options).to(x.device) < 0.5
    rows = top + torch.arange(height, device=x.device)
    columns = left + torch.arange(width, device=x.device)
    columns = torch.where(mirrored, columns.flip(1), columns)
    images = torch.arange(count, device=x.device)[:, None, None]
    padded = functional.pad(x, [CROP_PADDING] * 4)
    return padded[images, :, rows[:, :, None], columns[:, None, :]].movedim(3, 1).contiguous()
