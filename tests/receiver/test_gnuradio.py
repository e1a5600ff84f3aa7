"""The exported flowgraph in real GNU Radio, whose Python has a NumPy of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import signal

import rfusat
from rfusat.simulation.flowgraph import compile_flowgraphs, find_interpreter, gnuradio_installed
from tests.receiver.signals import EXPECTED, PLAN, RATE, scene, shifted

# Filled by: pip install --no-deps --target .venv/gnuradio-site onnxruntime
SITE = Path(sys.prefix, "gnuradio-site")


@pytest.fixture(scope="module")
def flowgraph(request, tmp_path_factory):
    """Runs the compiled flowgraph on some samples, in the folder that it was exported to."""
    if not gnuradio_installed() or not (SITE / "onnxruntime").is_dir():
        pytest.skip(f"needs GNU Radio, and onnxruntime for its Python in {SITE}")
    exported, folder = request.getfixturevalue("exported"), tmp_path_factory.mktemp("compiled")
    compile_flowgraphs([exported.flowgraph], folder, timeout=60)
    python = find_interpreter()

    def run(recording, *flags):
        return subprocess.run(
            [*python, folder / "classify.py", "--input-file", recording, *flags],
            cwd=exported.onnx.parent,
            env=os.environ | {"PYTHONPATH": str(SITE)},
            capture_output=True,
            text=True,
            timeout=60,
        )

    return run


def assert_same(lines, classification):
    found = [json.loads(line) for line in lines.splitlines()]
    assert [segment["label"] for segment in found] == EXPECTED
    assert found == [pytest.approx(s.to_mapping(), abs=1e-3) for s in classification.segments]


def test_the_flowgraph_gives_the_labels_of_classify(flowgraph, trained, tmp_path, rng):
    path = tmp_path / "new.cf32"
    scene([(kind, 3 * length) for kind, length in PLAN], rng).tofile(path)
    result = flowgraph(path)
    assert result.returncode == 0, result.stderr
    assert_same(result.stdout, rfusat.classify(trained, path))


def test_the_flowgraph_tunes_as_classify_does(flowgraph, trained, tmp_path, rng):
    path, lines = tmp_path / "wide.cf32", tmp_path / "labels.jsonl"
    shifted(signal.resample_poly(scene(PLAN, rng), 5, 1), 0.2).astype(np.complex64).tofile(path)
    result = flowgraph(path, "--sample-rate=1M", "--frequency-offset=200k", "--labels-file", lines)
    assert "Resampled" in result.stderr
    expected = rfusat.classify(trained, path, sample_rate=5 * RATE, frequency_offset=RATE)
    assert_same(lines.read_text(), expected)


def test_a_fault_ends_the_flowgraph_with_its_cause(flowgraph, tmp_path):
    x = np.zeros(300_000, np.complex64)
    x[54_321] = np.nan
    x.tofile(tmp_path / "nan.cf32")
    for flags, said in ((), "Sample 54321"), (("--model-file", "gone.onnx"), "Set --model-file"):
        result = flowgraph(tmp_path / "nan.cf32", *flags)
        assert result.returncode == 1 and said in result.stderr
