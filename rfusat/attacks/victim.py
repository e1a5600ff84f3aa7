"""The model under attack: a fast view to search on, and the model itself for verdicts."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from rfusat.attacks.losses import as_logits
from rfusat.attacks.threat import Threat
from rfusat.errors import UserError, unknown
from rfusat.models.folded import FoldedResNet, can_fold
from rfusat.models.hardware import (
    PRECISIONS,
    chunk_size,
    full_precision,
    has_bf16,
    mixed_precision,
)

Loss = Callable[..., Tensor]
# bf16 rounds the input at about -55 dB, which blurs perturbations much weaker than this.
WEAKEST_BF16_PSR = -32.0
_SMALLEST_CHUNK = 8


def allows_bf16(precision: str, threat: Threat, x: Tensor, radius: Tensor) -> bool:
    if precision not in PRECISIONS:
        raise unknown("precision", precision, PRECISIONS)
    strong = radius.flatten() >= threat.radius_at(x, WEAKEST_BF16_PSR)
    return precision == "auto" and has_bf16(x.device) and bool(strong.all())


class Victim:
    """`model` as it is now, for inputs like `x`. The caller keeps it `deterministic` meanwhile.

    With `probabilities`, the model's outputs are turned back into logits by a logarithm.
    """

    def __init__(
        self,
        model: nn.Module,
        x: Tensor,
        bf16: bool = False,
        probabilities: bool = False,
        chunk: int | None = None,
    ) -> None:
        self.model, self.bf16, self.probabilities = model, bf16, probabilities
        self.chunk = chunk or chunk_size(model, x)
        self.folded = None
        if x.dtype == torch.float32 and can_fold(model):
            self.folded = FoldedResNet(model, torch.bfloat16 if bf16 else torch.float32)

    @torch.no_grad()
    def verdict(self, x: Tensor) -> Tensor:
        """Logits from the caller's own model at full precision."""
        with full_precision(x):
            return self._chunked(self._outputs, x)

    @torch.no_grad()
    def logits(self, x: Tensor) -> Tensor:
        return self._chunked(self._view, x)

    def gradient(self, x: Tensor, loss: Loss, *labels: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and the gradient of `loss(logits, *labels)` at each sample of `x`."""
        outputs, gradient = [], torch.empty_like(x)
        for rows, chunk in self._chunks(x):
            with torch.enable_grad():
                chunk = chunk.detach().requires_grad_()
                logits = self._view(chunk)[: rows.stop - rows.start]
                total = loss(logits, *(label[rows] for label in labels)).sum()
                found = None
                if total.requires_grad:
                    (found,) = torch.autograd.grad(total, chunk, allow_unused=True)
            gradient[rows] = 0 if found is None else found[: len(logits)]
            outputs.append(logits.detach())
        return torch.cat(outputs), gradient

    def _view(self, x: Tensor) -> Tensor:
        with mixed_precision(self.model, x, self.bf16 and not self.folded):
            return self.folded(x) if self.folded else self._outputs(x)

    def _outputs(self, x: Tensor) -> Tensor:
        outputs = self.model(x.clone())  # a model may work in place on its input
        if not isinstance(outputs, Tensor) or outputs.ndim != 2 or outputs.shape[1] < 2:
            raise UserError("The model must return one tensor of logits, [samples, classes ≥ 2].")
        return as_logits(outputs) if self.probabilities else outputs

    def _chunked(self, forward: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        return torch.cat(
            [forward(part)[: rows.stop - rows.start] for rows, part in self._chunks(x)]
        )

    def _chunks(self, x: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """Chunks padded to one of a few sizes, since each new size compiles new kernels."""
        for start in range(0, len(x), self.chunk):
            chunk = x[start : start + self.chunk]
            count = len(chunk)
            step = min(max(_SMALLEST_CHUNK, (1 << count.bit_length()) // 4), self.chunk)
            if padding := -count % step:
                chunk = torch.cat([chunk, chunk[:1].expand(padding, *x.shape[1:])])
            yield slice(start, start + count), chunk
