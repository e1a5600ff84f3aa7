"""Temporary changes to how a model computes. Each leaves the model as it found it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


@contextmanager
def deterministic(model: nn.Module, keep_batch_norm: bool = False) -> Iterator[None]:
    """Eval mode that can be differentiated. With `keep_batch_norm`, BatchNorm keeps its mode."""
    modes = [(layer, layer.training) for layer in _with_modes(model)]
    dropouts = {layer: layer.dropout for layer, _ in modes if isinstance(layer, nn.RNNBase)}
    try:
        for layer, training in modes:
            layer.training = training and keep_batch_norm and isinstance(layer, _BatchNorm)
        for recurrent in dropouts:
            # cuDNN refuses a backward pass in eval mode; without dropout the modes are the same.
            recurrent.training, recurrent.dropout = True, 0.0
        yield
    finally:
        for layer, training in modes:
            layer.training = training
        for recurrent, dropout in dropouts.items():
            recurrent.dropout = dropout


def in_eval_mode(model: nn.Module) -> nn.Module:
    """As `model.eval()`, which a module from torch.export refuses."""
    with suppress(NotImplementedError):
        model.eval()
    return model


def _with_modes(model: nn.Module) -> Iterator[nn.Module]:
    """Frozen TorchScript has none."""
    return (layer for layer in model.modules() if hasattr(layer, "training"))


@contextmanager
def restoring(tensors: Iterable[Tensor]) -> Iterator[None]:
    saved = [(tensor, tensor.detach().clone()) for tensor in tensors]
    try:
        yield
    finally:
        for tensor, values in saved:
            tensor.detach().copy_(values)


@contextmanager
def statistics_from_first(model: nn.Module, rows: int) -> Iterator[None]:
    """Make BatchNorm take its statistics from the first `rows` samples and apply them to all."""
    norms = [layer for layer in model.modules() if isinstance(layer, _BatchNorm) and layer.training]
    try:
        for norm in norms:
            vars(norm)["forward"] = partial(_normalize_like_first, norm, rows)
        yield
    finally:
        for norm in norms:
            del vars(norm)["forward"]


def _normalize_like_first(norm: Any, rows: int, h: Tensor) -> Tensor:
    near, far = h.split([rows, len(h) - rows])
    axes = [0, *range(2, h.ndim)]
    wide = near.to(torch.promote_types(h.dtype, torch.float32))
    mean = wide.mean(axes, keepdim=True)
    scale = ((wide - mean).square().mean(axes, keepdim=True) + norm.eps).rsqrt()
    shift = -mean * scale
    if norm.affine:
        weight = norm.weight.view_as(mean)
        scale, shift = scale * weight, shift * weight + norm.bias.view_as(mean)
    return torch.cat([type(norm).forward(norm, near), torch.addcmul(shift, far, scale).to(h.dtype)])
