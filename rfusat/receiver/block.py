"""The GNU Radio block. rfusat never imports this file: `flowgraph.py` copies it into the .grc."""

import json
import sys
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pmt
from gnuradio import gr

from rfusat.errors import UserError
from rfusat.receiver.presence import DC_SPIKE, SQUELCH
from rfusat.receiver.runtime import OnnxModel
from rfusat.receiver.segments import SMOOTHING, Segment
from rfusat.receiver.stream import Labeller
from rfusat.receiver.tuning import plan_tuning


class ModulationClassifier(gr.sync_block):
    """Labels a complex stream with a model from `rfusat export`.

    Each segment, once it ends, goes to the `segments` port and, as a line of JSON, to Labels File
    or the console. The `label` port follows what is on the air, before the segment ends.
    Rates and the offset are in Hz; 0 means not stated.
    """

    def __init__(
        self,
        model_file: str = "model.onnx",
        labels_file: str = "",
        sample_rate: float = 0.0,
        symbol_rate: float = 0.0,
        frequency_offset: float = 0.0,
        squelch: float = SQUELCH,
        dc_spike: float = DC_SPIKE,
        smoothing: float = SMOOTHING,
    ) -> None:
        # GNU Radio Companion builds the block to find its ports, so nothing is opened yet.
        gr.sync_block.__init__(self, "Modulation Classifier", [np.complex64], None)
        for port in "segments", "label":
            self.message_port_register_out(pmt.intern(port))
        self._model_file, self._labels_file = Path(model_file), labels_file
        self._rates = sample_rate, symbol_rate, frequency_offset
        self._thresholds = squelch, dc_spike, smoothing
        self._labeller: Labeller | None = None
        self._label: str | None = None
        self._lines: TextIO = sys.stdout
        self.failed = False

    def work(self, input_items: Any, output_items: Any) -> int:
        try:
            self._labeller = self._labeller or self._open()
            self._report(self._labeller.push(input_items[0]))
            if self._labeller.label != self._label:
                self._label = self._labeller.label
                self.message_port_pub(pmt.intern("label"), pmt.intern(self._label))
        except Exception as error:  # one that escapes hangs the flowgraph
            self._fail(error)
            return -1  # done
        return len(input_items[0])

    def stop(self) -> bool:
        try:
            if self._labeller and not self.failed:
                self._report(self._labeller.finish())
        except Exception as error:
            self._fail(error)
        self._labeller = None
        if self._lines is not sys.stdout:
            self._lines.close()
        return True

    def _open(self) -> Labeller:
        if not self._model_file.is_file():
            raise UserError(f"There is no {self._model_file.absolute()}. Set --model-file.")
        try:
            model = OnnxModel(self._model_file.read_bytes())
        except ImportError as error:
            raise UserError(
                f"{error} in GNU Radio's Python. Run `{sys.executable} -m pip install --no-deps "
                "--target site onnxruntime`, and start the flowgraph with PYTHONPATH=site."
            ) from error
        expectation = model.expectation()
        tuning = plan_tuning(expectation, *self._rates)
        sys.stderr.writelines(f"{line}\n" for line in tuning.assumptions)
        if self._labels_file:
            # Appending loses nothing that the file held.
            self._lines = Path(self._labels_file).open("a", encoding="utf-8")  # noqa: SIM115
        return Labeller(model, expectation, tuning, *self._thresholds)

    def _report(self, segments: list[Segment]) -> None:
        for segment in segments:
            self._lines.write(json.dumps(segment.to_mapping()) + "\n")
            self._lines.flush()
            self.message_port_pub(pmt.intern("segments"), pmt.to_pmt(segment.to_mapping()))

    def _fail(self, error: Exception) -> None:
        self.failed = True
        sys.stderr.write(f"Error: {error if isinstance(error, UserError) else repr(error)}\n")
