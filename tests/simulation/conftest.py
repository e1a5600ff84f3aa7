import h5py
import pytest

from rfusat.jobs.simulating import simulate
from rfusat.simulation.flowgraph import gnuradio_installed


@pytest.fixture(scope="session")
def gnuradio():
    if not gnuradio_installed():
        pytest.skip("GNU Radio is not installed")


@pytest.fixture(scope="session", params=["numpy", "gnuradio"])
def backend(request):
    if request.param == "gnuradio":
        request.getfixturevalue("gnuradio")
    return request.param


@pytest.fixture(scope="session")
def make(tmp_path_factory):
    """Simulate a small dataset and return one split as x, y and snr, with the class names."""

    def run(split="train", **settings):
        small = {"snrs": 10, "train_frames": 6, "validation_frames": 1, "test_frames": 1}
        path = simulate(tmp_path_factory.mktemp("msr"), **{"backend": "numpy", **small, **settings})
        with h5py.File(path) as file:
            return *(file[split][key][:] for key in ("x", "y", "snr")), list(file.attrs["classes"])

    return run
