"""Muon (Jordan et al., 2024): Nesterov momentum, orthogonalised before each step.

PyTorch's own takes only matrices and always works in bf16, which many CPUs emulate slowly.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from rfusat.compute.precision import has_bf16

MOMENTUM = 0.95
ADAM_SHARE_OF_RATE = 0.25
_LAYERS = nn.Conv1d | nn.Conv2d | nn.Conv3d | nn.Linear | nn.ConvTranspose1d | nn.ConvTranspose2d
# Five rounds of s <- as + bs³ + cs⁵ bring all but the least singular values near to 1.
_QUINTIC, _ROUNDS = (3.4445, -4.775, 2.0315), 5
_NEGLIGIBLE = 1e-8  # of a matrix's norm


def can_fuse(parameters: list[nn.Parameter]) -> bool:
    return not any(parameter.is_complex() for parameter in parameters)


def with_muon(model: nn.Module, rate: float, decay: float) -> list[torch.optim.Optimizer]:
    """Muon on the hidden layers' weights; AdamW on the first and last layers and the rest."""
    layers = [layer for layer in model.modules() if isinstance(layer, _LAYERS)]
    inner = {layer.weight for layer in layers[1:-1] if not layer.weight.is_complex()}
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizers: list[torch.optim.Optimizer] = []
    if others := [parameter for parameter in trainable if parameter not in inner]:
        slower = rate * ADAM_SHARE_OF_RATE
        optimizers.append(
            torch.optim.AdamW(others, slower, weight_decay=decay, fused=can_fuse(others))
        )
    if hidden := [parameter for parameter in trainable if parameter in inner]:
        optimizers.append(Muon(hidden, rate, decay))
    return optimizers


class Muon(torch.optim.Optimizer):
    """For weights of any rank, each seen as a matrix with one row per output."""

    def __init__(self, weights: list[nn.Parameter], lr: float, weight_decay: float) -> None:
        self.views = [(weight, _as_matrix(weight.detach(), weight)) for weight in weights]
        super().__init__([view for _, view in self.views], {"lr": lr, "weight_decay": weight_decay})
        self.dtype = torch.bfloat16 if has_bf16(weights[0].device) else torch.float32

    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        rate = torch.as_tensor(group["lr"])
        kept = 1 - rate * group["weight_decay"]
        for weight, view in self.views:
            if weight.grad is None:
                continue
            gradient, state = _as_matrix(weight.grad, weight), self.state[view]
            if not state:
                state["momentum_buffer"] = torch.zeros_like(view)
            momentum = state["momentum_buffer"].lerp_(gradient, 1 - MOMENTUM)
            update = _orthogonalised(gradient.lerp(momentum, MOMENTUM).to(self.dtype))
            stretch = math.sqrt(max(1, view.shape[0] / view.shape[1]))
            view.mul_(kept).addcmul_(update, rate, value=-stretch)


def _as_matrix(values: Tensor, weight: Tensor) -> Tensor:
    """`values` flattened in the order that `weight` has in memory."""
    return (values if weight.is_contiguous() else values.movedim(1, -1)).flatten(1)


def _orthogonalised(matrix: Tensor) -> Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalised(matrix.T).T  # which has the smaller Gram matrix
    linear, cubic, quintic = _QUINTIC
    # A dead unit's momentum decays into denormal numbers, which a CPU multiplies very slowly.
    matrix = functional.hardshrink(matrix / matrix.norm().clamp_min(1e-7), _NEGLIGIBLE)
    for _ in range(_ROUNDS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(
            gram.addmm(gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear
        )
    return matrix
