"""Tensor files. They are safetensors, so reading one runs no code."""

import json
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from rfusat.errors import UserError
from rfusat.files import write_file


def snapshot(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Separate, plain copies on the host."""
    layout = torch.contiguous_format
    return {
        name: t.detach().to("cpu", copy=True, memory_format=layout).contiguous()
        for name, t in tensors.items()
    }


def save_tensors(path: Path, tensors: Mapping[str, Tensor], notes: Any = None) -> None:
    write_file(path, safetensors.torch.save(snapshot(tensors), {"notes": json.dumps(notes)}))


def fingerprint(model: nn.Module) -> str:
    """A hash of the model's layers and weights."""
    weights = safetensors.torch.save(snapshot(model.state_dict()))
    return sha256(repr(model).encode() + weights).hexdigest()


def load_tensors(path: Path) -> tuple[dict[str, Tensor], Any]:
    try:
        with safe_open(path, "pt") as file:
            notes = json.loads((file.metadata() or {}).get("notes", "null"))
            return {name: file.get_tensor(name) for name in file.keys()}, notes  # noqa: SIM118
    except (SafetensorError, ValueError, RuntimeError) as error:
        raise UserError(f"{path} is damaged or incomplete: {error}") from error


def load_weights(model: nn.Module, weights: Mapping[str, Tensor], source: Path) -> None:
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        detail = " ".join(str(error).split())[:300]
        raise UserError(f"The weights in {source} do not fit the model. {detail}") from error
