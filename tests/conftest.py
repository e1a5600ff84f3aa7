import gc
import os
from pathlib import Path

import pytest

# The suite runs one worker per core, and so do the processes that tests start.
os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_collection_finish():
    # Tracing and exporting make many objects, and each collection would walk all of PyTorch's.
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session")
def samples():
    """The folder of third-party sample data, which is not part of the project."""
    if not (folder := os.environ.get("RFUSAT_SAMPLES")):
        pytest.skip("set RFUSAT_SAMPLES to a folder of sample data")
    return Path(folder)


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["RFUSAT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True, scope="session")
def coarse_pictures():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rfusat.reports.figures.DOTS_PER_INCH", 50)
        yield


@pytest.fixture(autouse=True)
def brief_audits(monkeypatch):
    monkeypatch.setattr("rfusat.evaluation.audit.SQUARE_QUERIES", 10)
    monkeypatch.setattr("rfusat.jobs.auditing._STAND_IN_STEPS", 5)
