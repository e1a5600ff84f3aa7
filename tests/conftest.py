import os
from pathlib import Path

import pytest

# The suite runs one worker per core, and so do the processes that tests start.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def samples():
    """The folder of third-party sample data, which is not part of the project."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("RFUSAT_SAMPLES", default))
    if not folder.is_dir():
        pytest.skip("set RFUSAT_SAMPLES to a folder of sample data")
    return folder


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["RFUSAT_CACHE"] = str(tmp_path_factory.mktemp("cache"))
