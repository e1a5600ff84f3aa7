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

_STATE_KEYS = "state_dict", "model_state_dict", "model_state", "model", "net"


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


def read_state_dict(path: Path) -> dict[str, Tensor]:
    """The weights in a safetensors file or a checkpoint of torch.save, which may run no code."""
    if not path.is_file():
        raise UserError(f"There is no file {path}. Give the model's weights as --weights.")
    try:
        is_safetensors = path.suffix == ".safetensors"
        state = (
            load_tensors(path)[0] if is_safetensors else torch.load(path, "cpu", weights_only=True)
        )
    except UserError:
        raise
    except Exception as error:  # a damaged pickle raises any type
        raise UserError(
            f"{path} is damaged, or holds Python objects, which could run code. Save only the "
            "weights, with torch.save(model.state_dict(), FILE) or as safetensors."
        ) from error
    if isinstance(state, Mapping):
        state = next(
            (state[key] for key in _STATE_KEYS if isinstance(state.get(key), Mapping)), state
        )
    if not (isinstance(state, Mapping) and all(map(torch.is_tensor, state.values()))):
        raise UserError(f"{path} has no state_dict, at its top or under {', '.join(_STATE_KEYS)}.")
    return dict(state)


def without_wrappers(state: Mapping[str, Tensor], model: nn.Module) -> dict[str, Tensor]:
    """Without the prefixes that DataParallel, torch.compile or a trainer gave to every name."""
    own = model.state_dict().keys()
    while state and state.keys() != own:
        prefixes = {str(name).partition(".")[0] for name in state}
        if len(prefixes) > 1 or not prefixes <= {"module", "_orig_mod", "model"}:
            break
        state = {name.partition(".")[2]: tensor for name, tensor in state.items()}
    return dict(state)


def load_weights(model: nn.Module, weights: Mapping[str, Tensor], source: Path) -> None:
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        detail = " ".join(str(error).split())[:300]
        raise UserError(f"The weights in {source} do not fit the model. {detail}") from error
