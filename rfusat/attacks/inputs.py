"""Checks on what callers hand to an attack, so that bad input cannot pass as robustness."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rfusat.compute.samples import Block
from rfusat.errors import UserError


def checked_block(x: Any, y: Any, snr: Any = None) -> Block:
    x, y = _as_tensor(x, "x"), _as_tensor(y, "y")
    if not x.is_floating_point():
        raise UserError(f"x must hold real floats, with I and Q as rows; it holds {x.dtype}.")
    if x.ndim < 2 or not x.numel():
        raise UserError(f"x must be a batch of one or more samples; its shape is {list(x.shape)}.")
    if y.shape != x.shape[:1] or y.is_floating_point():
        raise UserError(
            f"y must hold one class index for each of the {len(x)} samples; "
            f"it is {y.dtype} of shape {list(y.shape)}."
        )
    refuse_non_finite(x, "holds NaN or infinity. Remove or repair it")
    if snr is not None:
        snr = _as_tensor(snr, "snr")
        if snr.shape != y.shape or not snr.isfinite().all():
            raise UserError(f"snr must hold one finite value for each of the {len(y)} samples.")
    # Autograd cannot save tensors that were made in inference mode, but can save their copies.
    return Block(x.clone() if x.is_inference() else x, y.long().clone(), snr)


def _as_tensor(values: Any, name: str) -> Tensor:
    try:
        # PyTorch cannot view an array that runs backwards.
        plain = np.ascontiguousarray(values) if isinstance(values, np.ndarray) else values
        return torch.as_tensor(plain).detach()
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"{name} must be a tensor or an array of numbers: {error}") from error


def refuse_non_finite(values: Tensor, problem: str) -> None:
    bad = ~values.flatten(1).abs().amax(1).isfinite()
    if bad.any():
        raise UserError(f"Frame {int(bad.nonzero()[0])} {problem}.")
