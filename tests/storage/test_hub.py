from dataclasses import replace

import pytest

from daft_mcap.storage import MissingFileError, UnavailableError, list_files, open_file
from daft_mcap.storage.options import HubOptions
from tests.support.s3_server import SECRET

pytestmark = pytest.mark.parametrize("store", ["hf"], indirect=True)


def test_the_hub_is_asked_once_a_file_and_its_token_never_reaches_the_cdn(store):
    file = open_file(f"{store.url}/a.mcap", store.options)
    for offset in range(5):
        file.read(offset, 1)
    assert (len(store.front.requests), len(store.server.requests)) == (1, 5)
    assert not any("Authorization" in request.headers for request in store.server.requests)


def test_an_expired_link_is_renewed(store, content):
    file = open_file(f"{store.url}/a.mcap", store.options)
    file.read(0, 1)
    store.server.signature = "renewed"
    assert file.read(5, 5) == content[5:10]


@pytest.mark.parametrize(("typed", "revision"), [("v2", "v2"), ("refs/pr/3", "refs/pr/3"), ("me%2Ffix", "me/fix")])
def test_a_revision_is_read_and_stays_in_the_path(store, tmp_path, typed, revision):
    (other := tmp_path / "other").mkdir()
    (other / "b.mcap").write_bytes(b"other")
    store.front.datasets[f"lab/fleet@{revision}"] = other
    [file] = list_files(f"{store.url}@{typed}", store.options)
    assert (file.path, file.read(0, 9)) == (f"{store.url}@{typed}/b.mcap", b"other")


def test_the_token_comes_from_the_environment_unless_anonymous(store, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", SECRET)
    assert list_files(store.url, replace(store.options, hub=HubOptions()))[0].read(0, 1)
    with pytest.raises(UnavailableError, match=r"hf://datasets/lab/fleet: access was refused .HTTP 401 RepoNotFound"):
        list_files(store.url, replace(store.options, hub=HubOptions(anonymous=True)))


def test_an_unknown_dataset_is_named(store):
    with pytest.raises(MissingFileError, match="hf://datasets/lab/nope: not found"):
        list_files("hf://datasets/lab/nope", store.options)
