"""A PyTorch model as the function of NumPy frames that a `Labeller` calls."""

import numpy as np
import torch
from torch import nn

from rfusat.subjects.network import probe

_PROBE_GAIN = 64.0


class TorchModel:
    """`model`, which is on the CPU in eval mode, through its fast float32 view."""

    def __init__(self, model: nn.Module, frame_length: int) -> None:
        probes = np.random.default_rng(0).normal(size=(4, 2, frame_length))
        self._probes = probes.astype(np.float32)
        self._network = probe(model, torch.from_numpy(self._probes))

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        return self._network.logits(self._network.placed(torch.from_numpy(frames))).numpy()

    def ignores_gain(self) -> bool:
        return np.allclose(self(self._probes), self(_PROBE_GAIN * self._probes), 1e-3, 1e-3)
