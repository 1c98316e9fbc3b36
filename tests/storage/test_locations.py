import subprocess
import sys

import pytest

from daft_mcap.errors import McapError
from daft_mcap.storage import StorageOptions, open_file, open_folder
from tests.support.listing import list_files
from tests.support.stores import BUCKETS
from tests.support.web_server import one_in

listable = pytest.mark.parametrize("store", [*BUCKETS, "hf"], indirect=True)
NAMES = ["b.mcap", "notes.md", ".hidden.mcap", "day1/x.mcap", "day1/deep/y.mcap", "day10/z.mcap", "v1.2/ep[1].mcap"]


@pytest.fixture(autouse=True)
def tree(folder):
    for name in NAMES:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)


def names(root, pattern, options):
    return [file.path.removeprefix(f"{root}/") for file in list_files(f"{root}/{pattern}", options)]


@listable
def test_folders_and_globs_find_what_they_find_on_disk(store):
    store.front.page = 2
    for pattern in (
        *("", "day1", "day1/", "v1.2", "*", "*.mcap", "**/*.mcap", "**", "day*", "day?/*.mcap", "*/", "*/*/*.mcap"),
        *("day1/**/y.mcap", "[ab].mcap", "[!a].mcap", ".h*", "none*", "none/*.mcap"),
    ):
        assert names(store.url, pattern, store.options) == names(store.folder, pattern, store.options), pattern
    assert list_files(f"{store.url}/v1.2/ep[1].mcap", store.options) is None


def test_the_name_of_one_file_causes_no_request(store):
    for name in ("a.mcap", "absent.MCAP", "a.mcap.zstd"):
        assert list_files(f"{store.url}/{name}", store.options) is None
    assert store.front.requests == []


@listable
def test_a_file_with_no_extension_is_a_file(store):
    (store.folder / "capture").write_bytes(b"x")
    assert list_files(f"{store.url}/capture", store.options) is None


@listable
def test_listed_files_know_the_size_and_version_that_a_read_sees(store):
    files = list_files(store.url, store.options)
    store.front.reset()
    known = [(file.size, file.version) for file in files]
    assert store.front.requests == []
    assert known == [(again.size, again.version) for again in (open_file(file.path, store.options) for file in files)]


@pytest.mark.parametrize("store", ["s3"], indirect=True)
def test_a_glob_lists_only_the_folders_that_can_match(store):
    list_files(f"{store.url}/day1?/*.mcap", store.options)
    asked = [(request.query.get("prefix"), "delimiter" in request.query) for request in store.front.requests]
    assert asked == [(None, True), ("day10/", False)]


@pytest.mark.parametrize("store", BUCKETS, indirect=True)
def test_a_long_listing_outlasts_more_faults_than_one_request_may(store, monkeypatch):
    monkeypatch.setattr("daft_mcap.storage.bucket._PAGE", 2)
    for number in range(60):
        (store.folder / "day1" / f"{number}.mcap").touch()
    store.front.page, store.front.fault = 2, one_in(4, [503, "short", "reset", 429])
    assert names(store.url, "day1", store.options) == names(store.folder, "day1", store.options)
    assert sum(request.fault is not None for request in store.front.requests) > 8


@pytest.mark.parametrize("store", ["http"], indirect=True)
@pytest.mark.parametrize("pattern", ["", "*.mcap"])
def test_a_web_folder_says_that_it_cannot_be_listed(store, pattern):
    with pytest.raises(McapError, match=r"cannot be listed. Pass the URLs"):
        list_files(f"{store.url}/{pattern}", store.options)


@pytest.mark.parametrize(
    ("location", "advice"),
    [
        ("ftp://me:hidden@host/a.mcap", "ftp:// is not supported"),
        ("s3://me:hidden@bucket/a.mcap", "s3://BUCKET/KEY"),
        ("s3://", "s3://BUCKET/KEY"),
        ("https://me:hidden@host:port/a.mcap", r"HOST\[:PORT\]"),
        ("hf://lab/arm", "hf://datasets/OWNER/NAME"),
        ("az:///a.mcap?sig=hidden", "az://CONTAINER/KEY"),
    ],
)
def test_a_malformed_url_says_its_right_form_and_no_secret(location, advice):
    with pytest.raises(ValueError, match=advice) as caught:
        open_file(location, StorageOptions())
    assert "hidden" not in str(caught.value)


@pytest.mark.parametrize(
    ("location", "path"),
    [
        (" S3://bucket/run/\n", "s3://bucket/run"),
        ("az://box/run?sv=1&sig=hidden", "az://box/run"),
        ("abfss://box@lab.dfs.core.windows.net/run", "abfss://box@lab.dfs.core.windows.net/run"),
        ("hf://datasets/lab/arm@refs/pr/3/run", "hf://datasets/lab/arm@refs/pr/3/run"),
    ],
)
def test_a_url_as_typed_has_a_clean_path(location, path):
    assert open_folder(location, StorageOptions()).file("a.mcap").path == f"{path}/a.mcap"


def test_no_client_library_is_imported_before_it_is_used():
    program = (
        "import sys; from daft_mcap import io_config, storage\n"
        "for url in 's3://b/a', 'hf://datasets/a/b/c', 'http://127.0.0.1/a':\n"
        "    storage.open_file(url, io_config.storage_options(None))\n"
        "print({'daft', 'obstore', 'huggingface_hub', 'urllib3', 'botocore'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
