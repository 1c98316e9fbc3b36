import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

import daft_mcap as dm
from daft_mcap.container import Settings, gather, locate, select
from daft_mcap.storage import StorageOptions
from tests.support.bags import lyrical, write_bag
from tests.support.recordings import blobs, write
from tests.support.stores import BUCKETS

listable = pytest.mark.parametrize("store", [*BUCKETS, "hf"], indirect=True)


def record(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        write(root / name, blobs("/a", 2))


def found(root, pattern, options=None):
    locations = locate(f"{root}/{pattern}", Settings(options or StorageOptions()))
    return [one.path.removeprefix(f"{root}/") for one in locations]


@pytest.mark.parametrize("pattern", ["", "**/*.mcap", "*/*.mcap"])
def test_linked_folders_are_followed_and_each_file_comes_once(tmp_path, pattern):
    record(tmp_path, "data/run/a.mcap", "disk/b.mcap", "private/c.mcap")
    for link, target in {
        "again": "../disk",
        "more": "../disk",
        "latest": "run",
        "run/loop": "..",
        "run/above": "../..",
        "run/0.mcap": "a.mcap",
        "run/notes.txt": "nowhere",
    }.items():
        (tmp_path / "data" / link).symlink_to(target)
    assert found(tmp_path / "data", pattern) == ["again/b.mcap", "run/a.mcap"]


@pytest.mark.parametrize("pattern", ["", "**/*.mcap", "*/*.mcap"])
@pytest.mark.parametrize("link", ["day2", "day1/b.mcap"])
def test_a_dangling_link_is_an_error_that_names_it(tmp_path, pattern, link):
    record(tmp_path, "day1/a.mcap")
    (tmp_path / link).symlink_to("/unmounted/disk")
    with pytest.raises(dm.McapError, match="it is a link to /unmounted/disk, which is not there") as caught:
        dm.read(tmp_path / pattern)
    assert caught.value.path == str(tmp_path / link)
    with pytest.warns(dm.McapWarning, match=link):
        assert dm.read(tmp_path / pattern, on_error="skip").count_rows() == 2


@contextmanager
def without_privileges():
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        yield
    finally:
        os.seteuid(user)


@pytest.mark.parametrize("pattern", ["", "**/*.mcap"])
def test_an_unreadable_folder_is_an_error_that_names_it(pattern):
    # pytest's own folders are closed to other users.
    with tempfile.TemporaryDirectory() as name:
        record(root := Path(name), "day1/a.mcap", "day2/b.mcap", "lost+found/c.mcap")
        dm.read(root)
        root.chmod(0o755)
        (root / "lost+found").chmod(0)
        with without_privileges():
            assert found(root, pattern) == ["day1/a.mcap", "day2/b.mcap"]
        (root / "day2").chmod(0)
        with without_privileges(), pytest.raises(dm.McapError, match="day2: cannot list it: Permission denied"):
            dm.read(root / pattern)


@listable
def test_brackets_in_a_name_that_exists_are_that_name(store):
    record(store.folder, "run[1]/ep[2].mcap", "run[1]/ep2.mcap", "run1/other.mcap", "[lab] day/x.mcap")
    inside = ["run[1]/ep2.mcap", "run[1]/ep[2].mcap"]
    for pattern, expected in {
        "run[1]": inside,
        "run[1]/": inside,
        "run[1]/*.mcap": inside,
        "**/run[1]/**/*.mcap": inside,
        "run[1]/ep[2].mcap": inside[1:],
        "*/ep[2].mcap": inside[1:],
        "run[1]/ep[0-9].mcap": inside[:1],
        "run[12]": ["run1/other.mcap"],
        "[lab] d*": ["[lab] day/x.mcap"],
    }.items():
        assert found(store.url, pattern, store.options) == found(store.folder, pattern) == expected, pattern


@listable
def test_every_path_in_a_row_finds_its_recording_again(store):
    (store.folder / "a.mcap").unlink()
    write_bag(store.folder / "[x]/bag[0]")
    write_bag(store.folder / "[x]/bag0", 2)
    write_bag(store.folder / "[x]/killed[0]", metadata=False)
    write_bag(store.folder / "[x]/loose", name=lyrical, prefix="arm[0]", metadata=False)
    settings = Settings(store.options)
    by_folder, by_glob = (locate(f"{store.url}/[x]{pattern}", settings) for pattern in ("", "/**/*.mcap"))
    assert [len(one.files) for one in by_folder] == [2, 3, 3, 3]
    for one, other in zip(by_folder, by_glob, strict=True):
        [again] = locate(one.path, settings)
        assert one.path == other.path == again.path
        assert [file.path for file in one.files] == [file.path for file in again.files]


@pytest.mark.parametrize("store", ["s3"], indirect=True)
def test_a_glob_over_bags_costs_the_requests_of_their_folder(store):
    for name in "abc":
        write_bag(store.folder / "bags" / name)
    counts = []
    for pattern in ("bags", "bags/**/*.mcap"):
        store.front.reset()
        assert found(store.url, pattern, store.options) == ["bags/a", "bags/b", "bags/c"]
        counts.append(len(store.front.requests))
    assert counts == [1 + 3] * 2


@pytest.mark.parametrize("store", ["s3", "http"], indirect=True)
def test_urls_of_a_bags_splits_are_one_recording_and_other_urls_cost_no_request(store):
    splits = write_bag(store.folder / "renamed", prefix="bag")
    shutil.copy(splits[0], store.folder / "b_0.mcap")
    settings = Settings(store.options)

    def gathered(*names):
        return gather([select(f"{store.url}/{name}", settings) for name in names], settings)[0]

    assert len(gathered("a.mcap", "b_0.mcap", "renamed/bag_1.mcap")) == 3
    assert store.front.requests == []
    [bag] = gathered(*(f"renamed/{split.name}" for split in splits))
    assert bag.path == store.url + ("/renamed" if store.url.startswith("s3") else "/renamed/bag_{0..2}.mcap")
    assert len(locate(bag.path, settings)[0].files) == 3
