from dataclasses import replace

import pytest

from daft_mcap.storage import MissingFileError, UnavailableError, open_file
from daft_mcap.storage.options import HubOptions
from tests.support.listing import list_files
from tests.support.s3_server import SECRET

pytestmark = pytest.mark.parametrize("store", ["hf"], indirect=True)


def test_the_hub_is_asked_once_a_file_and_its_token_never_reaches_the_cdn(store):
    file = open_file(f"{store.url}/a.mcap", store.options)
    for offset in range(5):
        file.read(offset, 1)
    assert (len(store.front.requests), len(store.server.requests)) == (1, 5)
    assert not any("Authorization" in request.headers for request in store.server.requests)


def test_ranges_that_are_fetched_together_share_one_resolve_without_range(store, content):
    [file] = list_files(store.url, store.options)
    ranges = [(offset, 10) for offset in range(0, 300_000, 20_000)]
    for signature in ("first", "renewed"):
        store.front.reset()
        store.server.signature = signature
        assert list(file.read_ranges(ranges)) == [content[offset : offset + 10] for offset, _ in ranges]
        assert [request.headers["Range"] for request in store.front.requests] == [None]


def test_a_web_url_of_the_hub_is_resolved_once_too(store, content):
    file = open_file(f"{store.front.url}/datasets/lab/fleet/resolve/main/a.mcap", store.options)
    assert [file.read(offset, 2) for offset in range(3)] == [content[offset : offset + 2] for offset in range(3)]
    assert (len(store.front.requests), len(store.server.requests)) == (1, 3)


def test_a_renamed_dataset_is_resolved_without_range_under_its_new_name(store, content):
    answer, moved = store.front.answer, (307, {"Location": "/datasets/lab/fleet/resolve/main/a.mcap"}, b"")
    store.front.answer = lambda request: moved if "/old/" in request.path else answer(request)
    file = open_file("hf://datasets/lab/old/a.mcap", store.options)
    assert [file.read(offset, 2) for offset in range(3)] == [content[offset : offset + 2] for offset in range(3)]
    assert (len(store.front.requests), len(store.server.requests)) == (2, 3)


def test_a_mirror_that_serves_the_file_itself_sends_only_the_ranges(store, content):
    store.front.answer = lambda request: store.front.answer_file(request, store.folder / "a.mcap")
    file = open_file(f"{store.url}/a.mcap", store.options)
    assert [file.read(offset, 2) for offset in range(3)] == [content[offset : offset + 2] for offset in range(3)]
    assert (len(store.front.requests), store.front.bytes_sent) == (4, 6)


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
