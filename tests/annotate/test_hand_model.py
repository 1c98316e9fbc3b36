import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

import daft_mcap as dm
from daft_mcap.annotate.hand_tracking.model import default_model

MODEL = b"weights" * 1000
SHA256 = hashlib.sha256(MODEL).hexdigest()


@pytest.fixture
def cached(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/daft-mcap/hand_landmarker.task"


@pytest.fixture
def url(tmp_path):
    (tmp_path / "model").write_bytes(MODEL)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/model"
        server.shutdown()


def test_the_model_is_downloaded_once(cached, url, tmp_path):
    assert default_model(url, SHA256) == MODEL
    (tmp_path / "model").unlink()
    assert default_model(url, SHA256) == MODEL
    assert list(cached.parent.iterdir()) == [cached]


def test_a_damaged_copy_in_the_cache_is_replaced(cached, url):
    cached.parent.mkdir(parents=True)
    cached.write_bytes(MODEL[:100])
    assert default_model(url, SHA256) == cached.read_bytes() == MODEL


def test_a_download_with_another_hash_is_neither_used_nor_kept(cached, url, tmp_path):
    (tmp_path / "model").write_bytes(b"<html>Sign in to this network</html>")
    with pytest.raises(dm.McapError, match=f"not {SHA256}"):
        default_model(url, SHA256)
    assert not cached.parent.exists()


def test_a_failed_download_says_where_to_put_the_file(cached, url):
    with pytest.raises(dm.McapError, match=f"404.*model_path or save it as {cached}"):
        default_model(f"{url}-gone", SHA256)


def test_a_cache_that_cannot_be_written_is_named(cached, url, tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(dm.McapError, match="Set XDG_CACHE_HOME"):
        default_model(url, SHA256)
