"""Devices, and the precision and chunk size that suit them."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from rfusat.errors import UserError, unknown
from rfusat.models.classifier import Classifier

DEVICES = ("auto", "cpu", "cuda")
PRECISIONS = ("auto", "float32")
_CPU_CHUNK_ELEMENTS = 1 << 20  # in one layer's output, so that a chunk's layers stay in cache
_GPU_BYTES_PER_ELEMENT = 1024  # 64 saved float32 layers, in a quarter of the free memory
_MAX_GPU_CHUNK = 8192
# Shorter inputs shrink to one position before a strided convolution, and oneDNN's bf16 weight
# gradient is then uninitialised memory.
_SHORTEST_BF16_SIDE = 16
_ASSUMED_GROWTH = 32  # of an unknown model's layers over its input


def pick_device(name: str) -> torch.device:
    if name not in DEVICES:
        raise unknown("device", name, DEVICES)
    if name == "cuda" and not torch.cuda.is_available():
        raise UserError("PyTorch sees no CUDA device here. Use --device cpu or auto.")
    if name == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device("cuda", torch.cuda.current_device())


@cache
def keep_freed_memory() -> None:
    """Stop glibc from handing each step's activations back to the system, only to fault them in
    again on the next. That costs a compact model a quarter of its time."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 256 << 20)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)


def to_model(x: Tensor, model: nn.Module) -> Tensor:
    """`x` on the model's device, in its floating-point type."""
    for tensor in chain(model.parameters(), model.buffers()):
        if tensor.is_floating_point():
            return x.to(tensor.device, tensor.dtype)
    return x


def has_bf16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bf16. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def mixed_precision(model: nn.Module, x: Tensor, bf16: bool) -> torch.autocast:
    """bf16 autocast, for our own models only: another may hold operations that it would break."""
    enabled = bf16 and isinstance(model, Classifier) and x.dtype == torch.float32
    enabled = enabled and min(x.shape[2:]) >= _SHORTEST_BF16_SIDE
    return torch.autocast("cuda" if x.is_cuda else "cpu", torch.bfloat16, enabled=enabled)


@contextmanager
def full_precision(x: Tensor) -> Iterator[None]:
    """True float32: no autocast, and none of the TF32 that CUDA convolutions use by default."""
    backends: Any = torch.backends
    switches = [backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul]
    before = [(switch, switch.fp32_precision) for switch in switches if x.is_cuda]
    try:
        for switch, _ in before:
            switch.fp32_precision = "ieee"
        with torch.autocast("cuda" if x.is_cuda else "cpu", enabled=False):
            yield
    finally:
        for switch, precision in before:
            switch.fp32_precision = precision


def chunk_size(model: nn.Module, x: Tensor) -> int:
    """How many samples like those of `x` to pass through `model` at once: a power of two."""
    growth: float = _ASSUMED_GROWTH
    if isinstance(model, Classifier) and isinstance(stem := model.body[0], nn.Conv2d):
        growth = stem.out_channels / stem.in_channels / stem.stride[0] / stem.stride[1]
    elements = growth * x.shape[1:].numel()
    fitting = _CPU_CHUNK_ELEMENTS / elements
    if x.is_cuda:
        free = torch.cuda.mem_get_info(x.device)[0]
        fitting = min(free / _GPU_BYTES_PER_ELEMENT / elements, _MAX_GPU_CHUNK)
    return 1 << (max(int(fitting), 1).bit_length() - 1)
