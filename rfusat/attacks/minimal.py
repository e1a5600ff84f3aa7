"""The smallest budget at which each frame falls."""

from typing import Any

import torch
from torch import Tensor, nn

from rfusat.attacks.catalogue import Attack
from rfusat.attacks.encounter import Encounter, meet
from rfusat.compute.samples import pick
from rfusat.progress import Progress, silent
from rfusat.threats.threat import Threat

LOWEST_PSR, HIGHEST_PSR = -70.0, 10.0
RESOLUTION = 0.25  # dB
_STRIDE = 8.0  # dB between probes, until a frame's answer is bracketed


@torch.inference_mode(False)
def minimal_psr(
    model: nn.Module,
    x: Tensor,
    y: Tensor,
    threat: Threat | None = None,
    method: str = "auto",
    *,
    snr: Tensor | None = None,
    progress: Progress = silent,
    **options: Any,
) -> Tensor:
    """Per frame, the lowest PSR in dB at which the attack succeeded, by bisection to 0.25 dB.

    It is -∞ for a frame that is misclassified already, and +∞ for one that stands at +10 dB. The
    first probe is at `threat`'s own budget, so the result agrees with an evaluation there.
    """
    how, threat = Attack.from_mapping({"method": method, **options}), threat or Threat()
    return bisect(meet(model, x, y, threat, snr, how.seed), threat, how, progress)


def bisect(encounter: Encounter, threat: Threat, how: Attack, progress: Progress) -> Tensor:
    radius = encounter.radius(threat)
    probe = threat.implied_psr(encounter.x, encounter.snr) if threat.psr is None else threat.psr
    probe = (torch.zeros_like(radius) + probe).nan_to_num(0, HIGHEST_PSR, LOWEST_PSR)
    searching = pick(encounter.safe(threat), encounter.predicted)
    falls = torch.where(searching, torch.inf, -torch.inf).to(radius)
    stands = torch.full_like(falls, -torch.inf)
    while searching.any():
        stood = encounter.attack(threat, how, radius, searching).stands
        falls = torch.where(searching & ~stood, probe, falls)
        stands = torch.where(searching & stood, probe, stands)
        searching &= (falls - stands > RESOLUTION) & (falls > LOWEST_PSR) & (stands < HIGHEST_PSR)
        probe = torch.where(falls.isinf(), stands + _STRIDE, (falls + stands) / 2)
        probe = torch.where(stands.isinf(), falls - _STRIDE, probe).clamp(LOWEST_PSR, HIGHEST_PSR)
        radius = threat.radius_at(encounter.x, probe)
        progress("Minimal PSR", int((~searching).sum()), len(searching))
    return falls.cpu()
