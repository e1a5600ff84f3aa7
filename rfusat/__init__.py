"""Train and prove robust modulation classifiers.

Names load on first use, so that importing the package does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rfusat.api.auditing import audit as audit
    from rfusat.api.comparing import compare as compare
    from rfusat.api.datasets import load_dataset as load_dataset
    from rfusat.api.deploying import classify as classify
    from rfusat.api.deploying import export as export
    from rfusat.api.evaluating import evaluate_run as evaluate_run
    from rfusat.api.simulating import simulate as simulate
    from rfusat.api.training import train as train
    from rfusat.attacks.ensemble import attack as attack
    from rfusat.attacks.minimal import minimal_psr as minimal_psr
    from rfusat.attacks.threat import Threat as Threat
    from rfusat.data.dataset import Dataset as Dataset
    from rfusat.defenses.ulam import ulam_loss as ulam_loss
    from rfusat.errors import UserError as UserError
    from rfusat.evaluation.accuracy import evaluate as evaluate
    from rfusat.models.catalogue import build_model as build_model
    from rfusat.radio.threats import BandLimited as BandLimited
    from rfusat.radio.threats import OverTheAir as OverTheAir
    from rfusat.runs.folder import load_model as load_model
    from rfusat.studies.running import study as study

__version__ = "0.1.0"

_HOMES = {
    "BandLimited": "radio.threats",
    "Dataset": "data.dataset",
    "OverTheAir": "radio.threats",
    "Threat": "attacks.threat",
    "UserError": "errors",
    "attack": "attacks.ensemble",
    "audit": "api.auditing",
    "build_model": "models.catalogue",
    "classify": "api.deploying",
    "compare": "api.comparing",
    "evaluate": "evaluation.accuracy",
    "evaluate_run": "api.evaluating",
    "export": "api.deploying",
    "load_dataset": "api.datasets",
    "load_model": "runs.folder",
    "minimal_psr": "attacks.minimal",
    "simulate": "api.simulating",
    "study": "studies.running",
    "train": "api.training",
    "ulam_loss": "defenses.ulam",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rfusat' has no attribute {name!r}")
    return getattr(import_module(f"rfusat.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
