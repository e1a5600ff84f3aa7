"""One dropout mask, or one draw of a model's own noise, for several copies of a sample."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode

from rfusat.compute.devices import seeded
from rfusat.models.modes import restoring

aten = torch.ops.aten
# These give numbers that do not depend on any sample.
_DRAWS = {aten.rand, aten.randn, aten.randint, aten.rand_like, aten.randn_like, aten.randint_like}
_DRAWS |= {aten.bernoulli_, aten.normal_, aten.uniform_, aten.exponential_, aten.random_}


@torch.no_grad()
def is_random(model: nn.Module, x: Tensor) -> bool:
    """Whether the model draws random numbers in its present mode."""
    rows = torch.arange(len(x), device=x.device)
    with restoring(model.buffers()), seeded(0, x.device), shared_draws(model, rows) as sharing:
        model(x.clone())
    return sharing.has_drawn


@contextmanager
def shared_draws(model: nn.Module, leaders: Tensor) -> Iterator["_Sharing"]:
    """Row i of a batch gets the random numbers of row `leaders[i]`."""
    # Fused kernels would draw out of sight.
    recurrent = any(isinstance(layer, nn.RNNBase) and layer.dropout for layer in model.modules())
    before = torch.backends.cudnn.enabled
    try:
        torch.backends.cudnn.enabled = before and not recurrent
        with sdpa_kernel(SDPBackend.MATH), _Sharing(leaders) as sharing:
            yield sharing
    finally:
        torch.backends.cudnn.enabled = before


class _Sharing(TorchDispatchMode):
    def __init__(self, leaders: Tensor) -> None:
        super().__init__()
        self.leaders, self.has_drawn = leaders, False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is aten.native_dropout.default and args[2] is not False and args[1] < 1:
            kept = self._shared(torch.rand_like(args[0], dtype=torch.float32)) >= args[1]
            return args[0] * kept / (1 - args[1]), kept
        if func is aten.bernoulli.default:
            return (self._shared(torch.rand_like(args[0])) < args[0]).to(args[0])
        result = func(*args, **(kwargs or {}))
        is_draw = func.overloadpacket in _DRAWS or func is aten.normal.float_float
        return result.copy_(self._shared(result)) if is_draw else result

    def _shared(self, numbers: Tensor) -> Tensor:
        self.has_drawn = True
        rows, leaders = len(self.leaders), self.leaders.to(numbers.device)
        if rows in numbers.shape:
            return numbers.index_select(numbers.shape.index(rows), leaders)
        if numbers.ndim and len(numbers) % rows == 0:  # as with the heads of attention
            return numbers.unflatten(0, (rows, -1))[leaders].flatten(0, 1)
        return numbers  # a draw for the weights, which all rows share as it is
