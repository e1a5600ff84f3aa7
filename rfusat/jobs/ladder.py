"""The ladder of attackers, from noise to white-box, all at the same received power."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from rfusat.attacks.ensemble import Attack, Batch, under_attack
from rfusat.attacks.threat import Threat, lengths
from rfusat.attacks.victim import Victim
from rfusat.data.matching import relabel
from rfusat.evaluation.transfer import accuracy_on, transferred
from rfusat.jobs.results import Trial
from rfusat.radio.threats import to_complex
from rfusat.radio.universal import fitted_pattern, play, singular_pattern
from rfusat.runs.domain import ThreatChoice, domain_of

MAX_FRAMES = 5000
_FITTING_FRAMES = 8000
_SPECTRA = ("Gaussian noise", "Over the air", "Band-limited", "White-box")


def ladder(
    trial: Trial, threat: Threat, band: float, source: tuple[nn.Module, Tensor] | None
) -> dict[str, Any]:
    """Robust accuracy against each attacker at `threat`'s power, and the perturbations' spectra.

    `source` is another model to transfer from, with its own label for each of the trial's classes.
    """
    if threat.norm == "linf":
        threat = threat.other_norm(trial.frames.x.shape[1] * trial.frames.x.shape[2])
    domain, frames, how = domain_of(trial.dataset), trial.frames.sample(MAX_FRAMES), trial.how
    choice = ThreatChoice("l2", **threat.budgets(), band=band)  # type: ignore[arg-type]
    threat = domain.threat_for(choice)
    with under_attack(trial.model, frames.x, frames.y) as batch:
        radius = threat.radius(batch.x, frames.snr)
        generator = torch.Generator(batch.x.device).manual_seed(how.seed)
        fitting = _fitting_frames(trial, threat, batch)

        def attack(attacker: str, method: str = "auto") -> Tensor:
            limited = domain.threat_for(replace(choice, attacker=attacker))
            chosen = Attack(method, seed=how.seed, precision=how.precision)
            return batch.attack(limited, radius, chosen).adversarial

        def universal(find: Callable[..., Tensor]) -> Tensor:
            victim = Victim(trial.model, batch.x, probabilities=batch.probabilities)
            return play(find(victim, *fitting, generator), batch.x, radius, generator)

        def transfer(model: nn.Module, labels: Tensor) -> Tensor:
            return transferred(model, batch.x, labels[frames.y], radius, threat, how.seed)

        rungs: dict[str, Callable[[], Tensor]] = {
            "Gaussian noise": lambda: attack("white-box", "noise"),
            "Universal, singular vector": lambda: universal(singular_pattern),
            "Universal, fitted": lambda: universal(fitted_pattern),
            **({"Transfer": lambda: transfer(*source)} if source else {}),
            "Over the air": lambda: attack("over-the-air"),
            "Over the air, fading": lambda: attack("fading"),
            "Band-limited": lambda: attack("band-limited"),
            "White-box": lambda: attack("white-box"),
        }
        right = batch.predicted == batch.y
        rows, spectra = [], {"Signal": _spectrum(batch.x[right], batch.x[right])}
        for done, (name, perturb) in enumerate(rungs.items(), 1):
            x_adv = perturb()
            rows.append({"attacker": name, "robust": accuracy_on(batch, x_adv)})
            if name in _SPECTRA:
                spectra[name] = _spectrum((x_adv - batch.x)[right], batch.x[right])
            trial.progress("Ladder of attackers", done, len(rungs))
    figures = {"frames": len(frames), "natural": float(right.double().mean())}
    return figures | {"threat": str(threat), "band": band, "rungs": rows, "spectra": spectra}


def _fitting_frames(trial: Trial, threat: Threat, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
    """Training frames, their labels and their radii."""
    train, _ = relabel(trial.dataset.train, trial.dataset.classes, trial.classes)
    sample = train.sample(_FITTING_FRAMES)
    x = sample.x.to(batch.x)
    return x, sample.y.to(batch.y), threat.radius(x, sample.snr)


def _spectrum(values: Tensor, x: Tensor) -> list[float]:
    """Mean power density over that of a white frame as strong as `x`, in dB, from -fs/2 up."""
    power = torch.fft.fft(to_complex(values / lengths(x).clamp_min(1e-30))).abs().square().mean(0)
    return (10 * torch.fft.fftshift(power).nan_to_num().clamp_min(1e-12).log10()).tolist()
