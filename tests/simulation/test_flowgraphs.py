"""Users' own flowgraphs, working and broken."""

import json
import os
import shutil
import subprocess
import tempfile
import time

import h5py
import numpy as np
import pytest

from rfusat.errors import UserError
from rfusat.jobs.simulating import simulate
from rfusat.simulation.flowgraph import SHIPPED_FLOWGRAPHS

TINY = {"snrs": 10, "train_frames": 4, "validation_frames": 1, "test_frames": 1}
FAILING_BLOCK = """
- name: faulty
  id: epy_block
  parameters:
    _source_code: |
      import numpy as np
      from gnuradio import gr
      class Faulty(gr.sync_block):
          def __init__(self):
              gr.sync_block.__init__(self, "faulty", [np.complex64], [np.complex64])
          def work(self, inputs, outputs):
              raise ValueError("the valve has blown")
  states: {coordinate: [0, 0], rotation: 0, state: enabled}

connections:
- [pulse, '0', faulty, '0']"""
FAULTS = {
    "does not compile": ([("'0', pulse, '0']", "'0', output, '0']")], "could not compile"),
    "raises at the start": ([("BPSK", "OOK")], "KeyError: 'BPSK'"),
    "raises in a block": (
        [("[pulse, '0', output", "[faulty, '0', output"), ("\nconnections:", FAILING_BLOCK)],
        "the valve has blown",
    ),
    "waits for a key": ([("run_options: run", "run_options: prompt")], "(?s)ended after.*Enter"),
    "never stops writing": ([("repeat: 'False'", "repeat: 'True'")], "write failed"),
    "has the wrong rate": ([("interp: samples_per_symbol", "interp: '2'")], "were due"),
}


def edited(folder, name, *changes):
    text = (SHIPPED_FLOWGRAPHS / f"{name}.grc").read_text()
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    path = folder / f"my {name}.grc"
    path.write_text(text)
    return path


def test_edited_copies_add_a_class_and_change_another(gnuradio, tmp_path):
    edited(tmp_path, "fsk", ("'[-1, 1]'", "'[-3, -1, 1, 3]'"))
    ssb = edited(tmp_path, "am_ssb")
    config = tmp_path / "msr.toml"
    config.write_text(
        'classes = ["4FSK", "CPFSK", "AM-DSB"]\nnoise = false\nfading = false\n'
        "random-timing = false\nclock-offset = 0\ncarrier-offset = 0\n"
        '[flowgraphs]\n4FSK = "my fsk.grc"\nAM-DSB = "my am_ssb.grc"\n'
    )
    with h5py.File(simulate(tmp_path / "out", config=config, **TINY)) as file:
        assert list(file.attrs["classes"]) == ["4FSK", "AM-DSB", "CPFSK"]
        record, x = json.loads(file.attrs["metadata"])["simulation"], file["train/x"][:]
    frames = (x[:, 0] + 1j * x[:, 1]).reshape(3, 4, -1)
    levels = np.angle(frames[..., 1:] / frames[..., :-1]) * 16 / np.pi
    assert set(levels[0].round(2).flat) == {-3, -1, 1, 3}
    assert set(levels[2].round(2).flat) == {-1, 1}
    assert np.median(levels[1]) > 0.1  # one-sided now; AM-DSB's phase stands still
    used = {tuple(entry["used_for"]): entry["text"] for entry in record["flowgraphs"]}
    assert used["AM-DSB",] == ssb.read_text()
    assert (record["backend"], record["versions"]["gnuradio"][:2]) == ("gnuradio", "3.")


@pytest.mark.parametrize("fault", FAULTS)
def test_a_broken_flowgraph_is_reported_and_leaves_nothing(gnuradio, tmp_path, monkeypatch, fault):
    changes, message = FAULTS[fault]
    flowgraph = edited(tmp_path, "linear", *changes)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    children = []
    monkeypatch.setattr("subprocess.Popen", recording_popen(children))
    timeout, began = 1.5 if fault == "waits for a key" else 60, time.monotonic()
    with pytest.raises(UserError, match=message) as refusal:
        settings = {"classes": "BPSK", "flowgraphs": {"BPSK": flowgraph}, **TINY}
        simulate(tmp_path / "new" / "out", timeout=timeout, workers=2, **settings)
    assert time.monotonic() - began < 30
    assert str(flowgraph) in str(refusal.value)
    assert list(tmp_path.iterdir()) == [flowgraph]
    assert all(child.returncode is not None for child in children)


def recording_popen(children):
    class Recorded(subprocess.Popen):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            children.append(self)

    return Recorded


def test_without_gnu_radio(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UserError, match="apt install gnuradio"):
        simulate(tmp_path / "out", backend="gnuradio", **TINY)
    assert not list(tmp_path.iterdir())
    with h5py.File(simulate(tmp_path / "out", **TINY)) as file:
        assert json.loads(file.attrs["metadata"])["simulation"]["backend"] == "numpy"


def backend_of(path):
    with h5py.File(path) as file:
        return json.loads(file.attrs["metadata"])["simulation"]["backend"]


def test_a_grcc_that_is_a_shell_wrapper_works(gnuradio, tmp_path, monkeypatch):
    (tmp_path / "grcc").write_text(f'#!/bin/sh\nexec {shutil.which("grcc")} "$@"\n')
    (tmp_path / "grcc").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert backend_of(simulate(tmp_path / "out", classes="BPSK", **TINY)) == "gnuradio"


@pytest.mark.parametrize("script", ["#!/bin/sh\nexit 0\n", "#!/absent/python3\n"])
def test_auto_passes_over_a_grcc_that_cannot_be_used(tmp_path, monkeypatch, script):
    (tmp_path / "grcc").write_text(script)
    (tmp_path / "grcc").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    said = []
    path = simulate(tmp_path / "out", progress=lambda text, *_: said.append(text), **TINY)
    assert backend_of(path) == "numpy"
    assert "GNU Radio cannot be used" in said[0]
