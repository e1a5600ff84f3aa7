"""What differs between radio and images. It reaches the core only through these values."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from rfusat.data.dataset import Dataset
from rfusat.errors import UserError
from rfusat.settings import setting
from rfusat.threats.air import Air, Band
from rfusat.threats.budget import Budget
from rfusat.threats.threat import Threat
from rfusat.training.augmentation import Augment, augment_iq, crop_and_flip

# The parts of a `Threat` that each attacker has, given the band and the air that suit the data.
ATTACKERS: dict[str, Callable[[Band, Air], dict[str, Any]]] = {
    "white-box": lambda band, air: {},
    "band-limited": lambda band, air: {"within": band},
    "over-the-air": lambda band, air: {"channel": air},
    "fading": lambda band, air: {"channel": replace(air, fading=True)},
}
_LINEAR_BANDWIDTH = 1.35  # symbol rates, at a roll-off of 0.35
_LARGEST_OFFSET = 0.01  # of the sample rate, which only slow data reach
# Sets in which no two classes differ only by a mirrored spectrum.
_MIRRORABLE = ("msr", "radioml", "2016.10a", "2016.10b", "2016.04c", "rml22", "2018.01a")


@dataclass(frozen=True)
class ThreatChoice(Budget):
    attacker: str = setting("white-box", "What else limits the attacker.", choices=ATTACKERS)
    band: float | None = setting(
        None, "A band-limited attacker's share of the rate. Default: the signals'.", low=0, high=1
    )


@dataclass(frozen=True)
class Domain:
    """`threat` is the default. `scale` is the Ulam conditions' s, or None for each sample's RMS."""

    threat: Threat
    augment: Augment | None
    scale: float | None
    is_radio: bool
    true_snr: bool = False
    air: Air = Air()  # noqa: RUF009 (it is frozen)

    def limits(self, choice: ThreatChoice) -> tuple[Band, Air]:
        suited = min(round(_LINEAR_BANDWIDTH / self.air.samples_per_symbol, 2), 1)
        return Band(suited if choice.band is None else choice.band), self.air

    def threat_for(self, choice: ThreatChoice) -> Threat:
        if choice.pnr is not None and not self.true_snr:
            raise UserError("--pnr needs true SNRs, which this dataset does not have. Use --psr.")
        parts = ATTACKERS[choice.attacker](*self.limits(choice))
        if parts and not self.is_radio:
            raise UserError(f"The attacker {choice.attacker} needs I/Q data.")
        budget = choice.budgets() or self.threat.budgets()
        return Threat(choice.norm, **budget, bounds=self.threat.bounds, **parts)


def domain_of(dataset: Dataset) -> Domain:
    if dataset.kind == "iq":
        augment = partial(augment_iq, may_mirror=dataset.source in _MIRRORABLE)
        rate = max(dataset.sample_rate or Air.sample_rate, 1)
        air = Air(
            sample_rate=rate,
            samples_per_symbol=dataset.samples_per_symbol or Air.samples_per_symbol,
            clock_offset=min(Air.clock_offset, _LARGEST_OFFSET * rate),
            carrier_offset=min(Air.carrier_offset, _LARGEST_OFFSET * rate),
        )
        return Domain(Threat(), augment, None, True, dataset.true_snr, air)
    eps = 0.1 if dataset.source == "mnist" else 8 / 255
    augment_images = crop_and_flip if dataset.source.startswith("cifar") else None
    return Domain(Threat(eps=eps, bounds=(0, 1)), augment_images, 1.0, False)
