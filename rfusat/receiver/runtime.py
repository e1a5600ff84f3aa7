"""Run an exported model.

This file also runs inside GNU Radio: see `flowgraph.py` for what it may import.
"""

import json

import numpy as np

from rfusat.receiver.tuning import Expectation

INPUT, OUTPUT = "input", "logits"


class OnnxModel:
    """An exported model, from the bytes of its file."""

    def __init__(self, content: bytes) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # a flowgraph's other blocks need the other cores
        options.log_severity_level = 4  # errors arrive as exceptions
        self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self._session.run([OUTPUT], {INPUT: x})[0]

    def expectation(self) -> Expectation:
        stored = self._session.get_modelmeta().custom_metadata_map
        return Expectation(*(json.loads(stored[field]) for field in Expectation._fields))
