import logging
import pickle
import traceback
from dataclasses import replace

import pytest

from daft_mcap.errors import McapError, McapWarning
from daft_mcap.storage import FileChangedError, MissingFileError, UnavailableError, open_file, open_folder
from tests.support.s3_server import KEY_ID, SECRET
from tests.support.stores import HASTY, KINDS, serve
from tests.support.web_server import FAULTS, WebServer, first

only_http = pytest.mark.parametrize("store", ["http"], indirect=True)


def opened(store, name="a.mcap"):
    return open_file(f"{store.url}/{name}", store.options)


@pytest.mark.parametrize("looked_before", [False, True])
def test_a_range_gives_the_bytes_that_the_disk_would(store, content, looked_before):
    size = len(content)
    for offset, length in [(0, 1), (7, 70_000), (0, size), (size - 5, 50), (size, 1), (size + 9, 1), (3, 0)]:
        file = opened(store)
        assert not looked_before or file.size == size
        assert file.read(offset, length) == content[offset : offset + length]
    for length in (1, 100, size, size + 1):
        assert opened(store).tail(length) == content[-length:]


def test_opening_is_free_and_a_tail_learns_the_size_on_the_way(store, content):
    file = opened(store)
    assert (file.path, store.front.requests) == (f"{store.url}/a.mcap", [])
    assert (file.tail(64), file.size, bool(file.version)) == (content[-64:], len(content), True)
    # Azure has no request for "the last bytes".
    assert [request.method for request in store.server.requests] == ["HEAD", "GET"][not store.url.startswith("az") :]
    assert store.server.bytes_sent == 64


def test_an_empty_file_is_empty(store):
    (store.folder / "empty.mcap").touch()
    file = opened(store, "empty.mcap")
    assert (file.tail(10), file.size, file.read(0, 5), opened(store, "empty.mcap").read(0, 5)) == (b"", 0, b"", b"")


def test_a_folder_serves_names_with_any_characters(store):
    name = "run 1/é+#%41?&[x].json"
    (store.folder / "run 1").mkdir()
    (store.folder / name).write_bytes(b"hello")
    for url in (store.url, f"{store.url}/"):
        folder = open_folder(url, store.options)
        assert (folder.get(name), folder.file(name).read(1, 3), folder.get("absent")) == (b"hello", b"ell", None)


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_fault_is_retried(kind, fault, folder, content, monkeypatch):
    retry_policy = replace(HASTY, tries=8, read_timeout_s=0.3) if fault == "stall" else HASTY
    with serve(kind, folder, monkeypatch, retry_policy) as store:
        store.server.fault = first(fault)
        assert opened(store).read(10, 200_000) == content[10:200_010]
        assert store.server.requests[0].fault == fault


def test_a_store_that_keeps_failing_is_given_up_on(store):
    store.server.fault = lambda request: 503
    with pytest.raises(UnavailableError, match=r"a\.mcap: gave up after 4 tries \(HTTP 503"):
        opened(store).read(0, 1)
    assert len(store.server.requests) == 4


@pytest.mark.parametrize(("status", "kind"), [(403, UnavailableError), (404, MissingFileError)])
def test_a_refusal_is_named_with_its_url_at_once(store, status, kind):
    store.front.fault = lambda request: status
    with pytest.raises(kind, match=f"^{store.url}/a.mcap: .*HTTP {status}"):
        opened(store).tail(8)
    assert len(store.front.requests) == 1


@pytest.mark.parametrize("fault", [400, 403, 404, 500, "reset"])
def test_no_secret_is_in_an_error_its_chain_a_repr_or_a_log(store, fault, caplog):
    caplog.set_level(logging.DEBUG)
    store.server.fault = lambda request: fault
    file = opened(store, f"a.mcap?X-Amz-Signature={SECRET}" if store.url.startswith("http") else "a.mcap")
    with pytest.raises(McapError) as caught:
        file.read(0, 8)
    assert (caught.value.__cause__, caught.value.__context__) == (None, None)
    copy = pickle.loads(pickle.dumps(file))
    shown = "".join(traceback.format_exception(caught.value)) + repr((copy, vars(copy), store.options)) + caplog.text
    assert not any(secret in shown for secret in (SECRET, KEY_ID, "cdn-signature"))


def test_each_store_is_sent_its_credentials(store):
    opened(store).read(0, 1)
    request = store.front.requests[0]
    assert (KEY_ID if store.url.startswith("s3") else SECRET) in f"{request.headers['Authorization']} {request.query}"


@pytest.mark.parametrize("size", [300_000, 10, 400_000], ids=["same size", "shorter", "longer"])
def test_a_replaced_file_is_an_error_never_mixed_bytes(store, size):
    file = opened(store)
    file.read(0, 8)
    file = pickle.loads(pickle.dumps(file))
    (store.folder / "new").write_bytes(bytes(size))
    (store.folder / "new").replace(store.folder / "a.mcap")
    if store.front is not store.server:
        store.server.signature = "renewed"  # Until its link expires, the Hub's CDN has the old version.
    with pytest.raises(FileChangedError, match=r"a\.mcap: the file changed"):
        list(file.read_ranges([(1000, 8), (200_000, 8)]))


@only_http
def test_without_etags_a_change_shows_in_the_size(store):
    store.server.etags = False
    file = opened(store)
    file.tail(8)
    (store.folder / "a.mcap").write_bytes(bytes(400_000))
    with pytest.raises(FileChangedError):
        file.read(0, 8)


@only_http
def test_a_server_that_ignores_range_sends_each_file_once(store, content):
    store.server.ranges = False
    store.server.fault = first("short")
    file = opened(store)
    with pytest.warns(McapWarning, match="ignores Range"):
        assert file.tail(10) == content[-10:]
    ranges = [(offset, 100) for offset in range(0, 300_000, 30_000)]
    assert list(file.read_ranges(ranges)) == [content[offset : offset + 100] for offset, _ in ranges]
    assert len(store.server.requests) == 2


@only_http
@pytest.mark.parametrize("status", [200, 400, 416])
def test_a_server_without_suffix_ranges_is_still_read_by_range(store, content, status):
    answer, refusal = store.server.answer, (status, {"Accept-Ranges": "bytes"}, content if status == 200 else b"")
    store.server.answer = lambda request: refusal if "=-" in request.headers["Range"] else answer(request)
    assert opened(store).tail(10) == content[-10:]
    assert [request.span for request in store.server.requests] == [None, (0, 1), (299_990, 300_000)]


@only_http
def test_a_signed_url_is_sent_whole_but_shown_bare(store, content):
    file = opened(store, "a.mcap?X-Amz-Signature=s%2Fg&versionId=7&token=hidden#part")
    assert (file.path, file.read(0, 4)) == (f"{store.url}/a.mcap?versionId=7", content[:4])
    assert store.server.requests[0].query == {"X-Amz-Signature": "s/g", "versionId": "7", "token": "hidden"}
    assert "Authorization" not in store.server.requests[0].headers


@only_http
def test_an_unknown_parameter_keeps_files_apart_without_being_shown(store):
    paths = [opened(store, f"get?doc={name}&sig={sig}").path for name, sig in ("x1", "x2", "y1")]
    assert paths[0] == paths[1] != paths[2]
    assert "doc=" not in paths[0]


@only_http
def test_a_password_in_a_url_is_sent_but_not_shown(store):
    file = open_file(store.url.replace("://", "://me:p%40ss@") + "/a.mcap", store.options)
    file.read(0, 1)
    assert (file.path, store.server.requests[0].headers["Authorization"]) == (
        f"{store.url}/a.mcap",
        "Basic bWU6cEBzcw==",
    )


@only_http
def test_the_environments_proxy_is_used(store, content, monkeypatch):
    with WebServer(store.folder.parent) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        assert opened(store).read(0, 4) == content[:4]
    assert (len(proxy.requests), store.server.requests) == (1, [])


@only_http
def test_a_server_that_sends_the_wrong_range_is_not_believed(store):
    store.server.answer = lambda request: (206, {"Content-Range": "bytes 0-3/100"}, b"abcd")
    with pytest.raises(UnavailableError, match="other bytes than those asked for"):
        opened(store).read(4, 4)


@only_http
@pytest.mark.parametrize("headers", [{"Retry-After": "7"}, {"RateLimit": '"resolvers";r=0;t=7'}])
def test_a_wait_that_the_server_asks_for_is_honoured(store, monkeypatch, headers):
    answers, pauses = iter([(429, headers, b""), (200, {}, b"x")]), []
    store.server.answer = lambda request: next(answers)
    monkeypatch.setattr("daft_mcap.storage.retries._pause", lambda seconds: not pauses.append(seconds))
    assert opened(store).read(0, 1) == b"x"
    assert [int(pause) for pause in pauses] == [7]


@pytest.mark.parametrize("store", ["http", "hf"], indirect=True)
def test_a_read_only_store_says_where_to_write(store):
    with pytest.raises(McapError, match=r"read-only. Write to a local folder"):
        open_folder(store.url, store.options).put("x", b"")
