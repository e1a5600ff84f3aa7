"""The size of a perturbation, in the four units that users state it in."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rfusat.errors import UserError
from rfusat.settings import Settings, setting
from rfusat.threats.balls import BALLS

BUDGETS = {
    "psr": "PSR {:g} dB",
    "pnr": "PNR {:g} dB",
    "eps": "ε = {:.4g}",
    "eps_range": "ε = {:.4g} × peak-to-peak",
}


def override(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Layers of settings, each over those before it. A budget replaces one in any unit."""
    values: dict[str, Any] = {}
    for layer in layers:
        replaced = BUDGETS if layer.keys() & BUDGETS else ()
        values = {name: value for name, value in values.items() if name not in replaced} | {**layer}
    return values


@dataclass(frozen=True)
class Budget(Settings):
    norm: str | None = setting(
        None, "The ball: by default l2 for a power ratio and linf for an eps.", choices=BALLS
    )
    psr: float | None = setting(
        None, "Perturbation power over each frame's, in dB. I/Q default: -20.", low=-150, high=60
    )
    pnr: float | None = setting(
        None, "Perturbation power over the noise's, in dB. Needs true SNRs.", low=-150, high=100
    )
    eps: float | None = setting(None, "Radius in the data's units, such as 8/255.", low=0)
    eps_range: float | None = setting(
        None, "Radius as a share of each frame's peak-to-peak range.", low=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(given := self.budgets()) > 1:
            raise UserError(f"Give one budget, not {' and '.join(given)}.")

    def budgets(self) -> dict[str, Any]:
        return {name: value for name in BUDGETS if (value := getattr(self, name)) is not None}

    @property
    def is_power_ratio(self) -> bool:
        return self.psr is not None or self.pnr is not None
