import random

import pytest

from tests.support.stores import KINDS, isolate, serve


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)


@pytest.fixture
def content():
    return random.Random(0).randbytes(300_000)


@pytest.fixture
def folder(tmp_path, content):
    folder = tmp_path / "fleet"
    folder.mkdir()
    (folder / "a.mcap").write_bytes(content)
    return folder


@pytest.fixture(params=KINDS)
def store(request, folder, monkeypatch):
    with serve(request.param, folder, monkeypatch) as served:
        yield served
