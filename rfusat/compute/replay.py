"""Steps that are recorded once as a CUDA graph and then replayed.

A step of a small model is a thousand tiny kernels, which Python launches far more slowly than a GPU
runs them. A recording freezes every Python value, so a step must be a fixed program: fixed shapes,
nothing read back, and all that varies passed in as tensors.
"""

import random
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor
from torch.utils._python_dispatch import TorchDispatchMode

RECORDING_DEVICES = ("cuda",)
WARM_UPS = 3  # eager calls, in which libraries choose their kernels and optimisers make their state
_READS_BACK = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
Program = Callable[..., Sequence[Tensor]]


class Replayer:
    """`replayer(program, *inputs)` is `program(*inputs)`, by replay if `wanted` and on a GPU.

    Inputs that are not tensors choose the recording, as the tensors' shapes do. The warm-up calls
    are real ones, so there is nothing to undo. Random numbers must come from `generator`.
    """

    def __init__(self, generator: Generator, wanted: bool) -> None:
        self.generator = generator
        self.records = wanted and generator.device.type in RECORDING_DEVICES
        self._calls: Counter[Hashable] = Counter()
        self._graphs: dict[Hashable, tuple[Any, list[Any], Sequence[Tensor]]] = {}
        if self.records:
            self._stream, self._pool = torch.cuda.current_stream(), torch.cuda.graph_pool_handle()
            if self._stream == torch.cuda.default_stream():  # which cannot be recorded
                self._stream = torch.cuda.Stream()

    def __call__(self, program: Program, *inputs: Any) -> Sequence[Tensor]:
        if not self.records:
            return program(*inputs)
        key = program, *(value.shape if torch.is_tensor(value) else value for value in inputs)
        self._calls[key] += 1
        if self._calls[key] <= WARM_UPS:
            return self._warm_up(program, inputs, is_last=self._calls[key] == WARM_UPS)
        if key not in self._graphs:
            self._graphs[key] = self._record(program, inputs)
        graph, slots, outputs = self._graphs[key]
        for slot, value in zip(slots, inputs, strict=True):
            if torch.is_tensor(slot):
                slot.copy_(value)
        graph.replay()
        return [output.clone() for output in outputs]  # the next replay overwrites them

    def _warm_up(self, program: Program, inputs: Sequence[Any], is_last: bool) -> Sequence[Tensor]:
        """A failed recording cannot be recovered from, so one that would wait is never tried."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn" if is_last else "default")
            try:
                with torch.cuda.stream(self._stream):
                    outputs = program(*inputs)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        torch.cuda.current_stream().wait_stream(self._stream)
        self.records = not any("synchronizing CUDA operation" in str(w.message) for w in caught)
        return outputs

    def _record(self, program: Program, inputs: Sequence[Any]) -> tuple[Any, list[Any], Any]:
        slots = [value.clone() if torch.is_tensor(value) else value for value in inputs]
        # Any graph that ends frees its stream's cuBLAS workspace, even if another still uses it
        # (pytorch/pytorch#193402). With that done now, this one takes its own from its pool.
        with torch.cuda.graph(spent := torch.cuda.CUDAGraph(), None, self._stream):
            torch.zeros((), device=self.generator.device)
        spent.reset()
        graph = torch.cuda.CUDAGraph()
        graph.register_generator_state(self.generator)
        with torch.cuda.graph(graph, self._pool, self._stream):
            return graph, slots, program(*slots)


def can_record(run: Callable[[], object], device: torch.device) -> bool:
    """Whether someone else's code does the same at every call, and only on a GPU `device`."""
    if device.type not in RECORDING_DEVICES:
        return False
    run()  # may set things up
    before = _host_generators()
    with _Listing(device) as first:
        run()
    with _Listing(device) as second:
        run()
    return first.is_fixed and first.calls == second.calls and before == _host_generators()


def _host_generators() -> tuple[object, ...]:
    _, key, position, *_ = np.random.get_state()
    return random.getstate(), bytes(key), position  # type: ignore[arg-type]


class _Listing(TorchDispatchMode):
    """Lists the operators that run, with the Python values that a recording would freeze."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device, self.is_fixed = device, True
        self.calls: list[object] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        values = [*args, *(kwargs or {}).values()]
        values = [item for v in values for item in (v if isinstance(v, list | tuple) else [v])]
        tensors = list(filter(torch.is_tensor, values))
        self.calls.append([func, *map(_frozen_part, values)])
        # Indexing has a shape that depends on the values only where it is by a mask.
        by_position = func is torch.ops.aten.index.Tensor and all(
            index.dtype != torch.bool for index in tensors[1:]
        )
        reads_back = not by_position and not _READS_BACK.isdisjoint(func.tags)
        from_host = func is torch.ops.aten.lift_fresh.default or any(
            tensor.device != self.device and tensor.numel() for tensor in tensors
        )
        # Fused attention keeps its seed on the host, except while it is being recorded.
        self.is_fixed &= not (reads_back or from_host) or "scaled_dot_product" in func.name()
        return func(*args, **(kwargs or {}))


def _frozen_part(value: object) -> object:
    if isinstance(value, Tensor):
        return value.shape
    return repr(value) if isinstance(value, int | float | complex | str) else type(value)
