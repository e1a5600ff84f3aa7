"""CUDA graphs, imitated on the CPU.

A recording is the list of operators that ran, with the very tensors and Python values that they
had. A replay runs that list and no other Python, so it freezes what a real one would.
"""

from contextlib import contextmanager, nullcontext
from unittest.mock import Mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from rfusat.compute import replay

aten = torch.ops.aten
FORBIDDEN = {aten._local_scalar_dense, aten.nonzero, aten.lift_fresh, aten.masked_select}


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.replays = [], 0

    def register_generator_state(self, generator):
        """A CPU generator advances by itself."""

    def reset(self):
        self.calls.clear()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        assert func.overloadpacket not in FORBIDDEN, f"{func} needs the host"
        inputs = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs or {}))
        result = func(*args, **(kwargs or {}))
        if not func.is_view and torch.Tag.inplace_view not in func.tags:
            outputs = [
                out.detach() if torch.is_tensor(out) else None for out in tree_leaves(result)
            ]
            if func.namespace == "aten":
                self.calls.append((func, inputs, outputs, torch.is_grad_enabled()))
        return result

    def replay(self):
        self.replays += 1
        # Unlike a real recording, this one did the work of its first replay.
        for func, (args, kwargs), outputs, grad in self.calls if self.replays > 1 else []:
            with torch.set_grad_enabled(grad):  # an LSTM keeps its workspace only then
                results = tree_leaves(func(*args, **kwargs))
            for kept, fresh in zip(outputs, results, strict=True):
                if kept is not None and kept.data_ptr() != fresh.data_ptr():
                    kept.copy_(fresh)


def imitate(monkeypatch):
    """Make the CPU record. Returns the list that gains each recording."""
    graphs = []

    @contextmanager
    def recording(graph, pool, stream):
        if pool is not None:
            graphs.append(graph)
        with graph:
            yield

    monkeypatch.setattr(replay, "RECORDING_DEVICES", ("cpu",))
    for name in "current_stream", "default_stream", "graph_pool_handle", "set_sync_debug_mode":
        monkeypatch.setattr(torch.cuda, name, Mock())
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "graph", recording)
    return graphs
