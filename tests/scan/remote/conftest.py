import pytest

from benchmarking.fleet import SECOND, START_NS, write_recording
from daft_mcap.runtime import cache
from tests.support.stores import isolate

SMALL = {"size": (96, 128), "mbit": 1, "chunk_bytes": 128 << 10}


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)
    cache("remote_chunks").clear()  # Each test counts its own requests.


@pytest.fixture(scope="session")
def record():
    return lambda path, seconds, **settings: write_recording(path, seconds, **{**SMALL, **settings})


@pytest.fixture(scope="session")
def fleet(tmp_path_factory, record):
    """Three short episodes."""
    folder = tmp_path_factory.mktemp("stores") / "fleet"
    for number in range(3):
        record(folder / f"episode_{number}.mcap", 6.4, start_ns=START_NS + number * 64 * SECOND)
    return folder
