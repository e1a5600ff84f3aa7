"""A PyTorch model as a `Subject`, searched through autograd."""

import io
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, suppress
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor, nn

from rfusat.compute.chunks import chunk_size, padded, padded_size
from rfusat.compute.devices import keep_freed_memory, to_model
from rfusat.compute.precision import autocast, full_precision
from rfusat.compute.replay import can_record
from rfusat.compute.samples import TINY, lengths
from rfusat.errors import UserError
from rfusat.models.adapter import adapted
from rfusat.models.classifier import takes_bf16
from rfusat.models.modes import deterministic
from rfusat.subjects.subject import Loss, Subject
from rfusat.subjects.unmasking import Unmasked
from rfusat.subjects.view import View, as_logits

_PROBES = 8
_LEAST_GROWTH = 8  # assumed of a model's widest layer over its input
_VIEW_TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False)
class Network(Subject):
    """`model` in eval mode. With `probabilities`, a logarithm turns its outputs into logits."""

    model: nn.Module
    probes: Tensor
    classes: int
    chunk: int
    takes_autograd: bool
    probabilities: bool = False
    view: View | Unmasked | None = None
    bf16: bool = False
    direction: str = "gradients"

    @cached_property
    def is_replayable(self) -> bool:
        return can_record(self.probed, self.probes.device)

    def rounded(self) -> "Network":
        if isinstance(self.view, Unmasked) or not takes_bf16(self.model, self.probes):
            return self
        return self._rounded

    @cached_property
    def _rounded(self) -> "Network":
        return replace(self, bf16=True, chunk=2 * self.chunk).refreshed()

    def refreshed(self) -> "Network":
        """Take note of weights that have changed."""
        if self.view:
            self.view.refresh(self.bf16)
        return self

    def placed(self, x: Tensor) -> Tensor:
        return x.to(self.probes)

    def verdict(self, x: Tensor) -> Tensor:
        with full_precision(x):
            return self._chunked(self._exact, x)

    def logits(self, x: Tensor) -> Tensor:
        return self._chunked(self._fast, x)

    def gradient(self, x: Tensor, loss: Loss, *labels: Tensor) -> tuple[Tensor, Tensor]:
        if not self.takes_autograd:
            return self.logits(x), torch.zeros_like(x)
        outputs, gradient = [], torch.empty_like(x)
        for rows, chunk in self._chunks(x):
            with torch.enable_grad(), autocast(x, False):
                chunk = chunk.detach().requires_grad_()
                logits = self._fast(chunk)[: rows.stop - rows.start]
                total = loss(logits, *(label[rows] for label in labels)).sum()
                found = None
                if total.requires_grad:
                    (found,) = torch.autograd.grad(total, chunk, allow_unused=True)
            gradient[rows] = 0 if found is None else found[: len(logits)]
            outputs.append(logits.detach())
        return torch.cat(outputs), gradient

    def probed(self) -> tuple[Tensor, Tensor]:
        return self.gradient(self.probes, lambda logits: logits[:, 0] - logits[:, -1])

    def _exact(self, x: Tensor) -> Tensor:
        with deterministic(self.model):  # which gets a copy, since it may work in place
            return as_logits(self.model(x.clone()), self.probabilities)

    def _fast(self, x: Tensor) -> Tensor:
        with autocast(x, self.bf16):
            return self.view(x.clone()) if self.view else self._exact(x)

    @torch.no_grad()
    def _chunked(self, forward: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        return torch.cat([forward(chunk) for _, chunk in self._chunks(x)])[: len(x)]

    def _chunks(self, x: Tensor) -> Iterator[tuple[slice, Tensor]]:
        for start in range(0, len(x), self.chunk):
            rows = slice(start, min(start + self.chunk, len(x)))
            yield rows, padded(x[rows], padded_size(rows.stop - start, self.chunk))


def probe(model: nn.Module, x: Tensor) -> Network:
    """Try `model` on a few of the samples `x`, to learn how best to search it."""
    model = adapted(model, x)
    keep_freed_memory()
    probes = padded(to_model(x[:_PROBES], model), _PROBES)
    if probes.dtype.itemsize < 4:
        raise UserError(
            f"{probes.dtype} would round a perturbation away. Pass model.float() and x.float()."
        )
    outputs, widest = _outputs(model, probes), _widest_layer(model, probes)
    probabilities = bool((outputs >= 0).all() and ((outputs.sum(1) - 1).abs() < 1e-4).all())
    chunk = chunk_size(max(widest or 0, _LEAST_GROWTH * probes[0].numel()), probes.device)
    plain = Network(model, probes, outputs.shape[1], chunk, widest is not None, probabilities)
    # A model can fail to be copied or to run in its new form in any way, and then has no view.
    quiet = redirect_stderr(io.StringIO())  # torch.fx prints what it raises
    with suppress(Exception), quiet, full_precision(probes), deterministic(model):
        view = View(model, probabilities)
        if view.frozen and _agree(fast := replace(plain, view=view).refreshed(), plain):
            return fast
    return plain


def _widest_layer(model: nn.Module, probes: Tensor) -> int | None:
    """The most numbers per sample that a backward pass needs of a layer, if there can be one."""
    sizes = [0]

    def note(saved: Tensor) -> Tensor:
        if saved.shape[:1] == probes.shape[:1]:
            sizes.append(saved[0].numel())
        return saved.detach()

    watching = torch.autograd.graph.saved_tensors_hooks(note, lambda saved: saved)
    with suppress(Exception), deterministic(model), full_precision(probes), torch.enable_grad():
        with watching:  # a model without gradients can fail in any way here
            outputs = model((inputs := probes.clone().requires_grad_()).clone())
        torch.autograd.grad(outputs.sum(), inputs)
        return max(sizes)
    return None


def _outputs(model: nn.Module, probes: Tensor) -> Tensor:
    try:
        with deterministic(model), full_precision(probes), torch.no_grad():
            outputs = model(probes.clone())
    except (RuntimeError, ValueError, IndexError, TypeError) as error:
        raise UserError(
            f"The model cannot take samples of shape {list(probes.shape[1:])}: {error}"
        ) from error
    shape = outputs.shape if isinstance(outputs, Tensor) else ()
    if len(shape) != 2 or shape[0] != len(probes) or shape[1] < 2:
        raise UserError("The model must return one tensor of logits, [samples, classes ≥ 2].")
    return outputs


def _agree(fast: Network, plain: Network) -> bool:
    logits, gradient = (
        lengths(found - expected) / lengths(expected).clamp_min(TINY)
        for found, expected in zip(fast.probed(), plain.probed(), strict=True)
    )
    # Rounding may flip a ReLU, and with it a part of one sample's gradient.
    return bool(logits.max() < _VIEW_TOLERANCE and gradient.median() < _VIEW_TOLERANCE)
