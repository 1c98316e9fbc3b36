"""Many paths are told apart in bulk. That must give what looking at each of them gives."""

import random
from unittest import mock

import pyarrow as pa
import pytest

from daft_mcap.scan import lone_files
from daft_mcap.scan.arguments import scan_options
from daft_mcap.scan.episodes import list_paths
from daft_mcap.storage import StorageOptions
from tests.support.bags import lyrical, write_bag
from tests.support.recordings import blobs, write


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    root = tmp_path_factory.mktemp("tree")
    names = ["a/x.mcap", "a/labels.mcap", "a-b/x.mcap", "a/b/7.mcap", "a/UP.MCAP", "a/._x.mcap", "[c]/y[1].mcap"]
    for name in [*names, *(f"flat/ep_{number}.mcap" for number in range(20)), "run/run_0.mcap", "run/run_1.mcap"]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        write(root / name, blobs("/a", 2))
    write_bag(root / "bag")
    write_bag(root / "renamed", prefix="other")
    write_bag(root / "killed", metadata=False)
    write_bag(root / "loose", name=lyrical, metadata=False)
    write(root / "bag/extra.mcap", blobs("/a", 2))
    (root / "folder.mcap").mkdir()
    write(root / "folder.mcap/z.mcap", blobs("/a", 2))
    for link, target in {"again": "flat", "bag2": "bag", "a/link.mcap": "../flat/ep_3.mcap"}.items():
        (root / link).symlink_to(target)
    return root


def described(paths, options, in_bulk_from):
    with mock.patch.object(lone_files, "IN_BULK_FROM", in_bulk_from):
        listing = list_paths(paths, options, keep_going=True)
    assert listing.paths == [one.location.path for one in listing.wanted]
    return listing.repeats, [
        (one.location.path, [file.path for file in one.location.files], one.location.joined, *one[1:4], bool(one.split))
        for one in listing.wanted
    ]


def test_paths_and_rows_name_the_same_recordings_in_bulk(tree, monkeypatch):
    monkeypatch.chdir(tree)
    files = sorted(path.relative_to(tree).as_posix() for path in tree.rglob("*.mcap"))
    others = [".", "flat", "a", "bag", "**/*.mcap", "*/*_1.mcap", "bag/metadata.yaml", "bag2/metadata.yaml", "no.mcap"]
    others += ["again/ep_2.mcap", "bag2/bag_0.mcap", "a/../flat/ep_1.mcap", "./a//x.mcap", "flat/ep_{0..2}.mcap"]
    chance = random.Random(0)
    for _ in range(60):
        names = chance.sample(files, chance.choice([0, 3, 12, len(files)])) + chance.sample(others, chance.randrange(3))
        names = [chance.choice([name, f"{tree}/{name}"]) for name in [*names, *names[: chance.randrange(2)]] or ["."]]
        chance.shuffle(names)
        sidecars = chance.choice([None, ["labels.mcap"]])
        options = scan_options(StorageOptions(), merge_splits=chance.random() < 0.3, sidecars=sidecars)
        columns = {"start_time": [chance.choice([None, None, 5]) for _ in names], "kind": [0] * len(names)}
        for paths in (names, pa.table({"path": names, **dict(chance.sample([*columns.items()], chance.randrange(3)))})):
            assert described(paths, options, 1) == described(paths, options, 10**9), names
