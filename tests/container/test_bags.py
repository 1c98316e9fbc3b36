import shutil

import pyarrow as pa
import pytest
from daft import col

import daft_mcap as dm
from daft_mcap.io_config import storage_options
from daft_mcap.scan.arguments import scan_options
from daft_mcap.scan.episodes import open_catalog, split_episodes
from tests.support.bags import classic, compress, lyrical, write_bag, write_metadata, write_split
from tests.support.pictures import numbers_of
from tests.support.recordings import CAMERA, SECOND, T0, Topic, blobs, time_of, write
from tests.support.web_server import WebServer

pytestmark = pytest.mark.filterwarnings("error::daft_mcap.McapWarning")
both_namings = pytest.mark.parametrize("name", [classic, lyrical])


def clips(paths, **options):
    """`(path, row_id, frame numbers)` of each window."""
    rows = dm.iter_windows(paths, CAMERA, dm.WindowSpec(0.5), dm.VideoOptions(), **options)
    return [(row["path"], row["row_id"], numbers_of(row[f"frames:{CAMERA}"])) for row in rows]


def frames(rows):
    return [number for *_, numbers in rows for number in numbers]


def catalog(paths, keep_going=False, **options):
    return open_catalog(paths, scan_options(storage_options(None), **options), keep_going=keep_going)


def files_by_path(paths, **options):
    return {one.path: [part.index.file.path for part in one.parts] for one in catalog(paths, **options).recordings}


@both_namings
@pytest.mark.parametrize("metadata", [True, False], ids=["closed", "killed"])
def test_globs_lists_and_tables_of_splits_give_the_rows_of_the_folders(tmp_path, name, metadata):
    splits = write_bag(tmp_path / "day/a", name=name, metadata=metadata)
    splits += write_bag(tmp_path / "day/b", 2, name=name, metadata=metadata, start=T0 + 60 * SECOND)
    expected = clips(tmp_path)
    assert frames(expected) == [*range(45), *range(30)]
    assert {path for path, *_ in expected} == {str(tmp_path / "day/a"), str(tmp_path / "day/b")}
    for paths in (
        tmp_path / "**/*.mcap",
        tmp_path / "day/*/*",
        splits,
        sorted(tmp_path.glob("day/*/*")),
        pa.table({"path": list(map(str, splits)), "task": ["pick"] * 5}),
    ):
        assert clips(paths) == expected, paths


def test_a_glob_over_bags_of_one_file_gives_the_rows_of_the_folders(tmp_path):
    [split] = write_bag(tmp_path / "a", 1)
    assert clips(tmp_path / "*/*.mcap") == clips(tmp_path)
    assert list(files_by_path(split)) == [str(split)]


@both_namings
def test_some_splits_of_a_bag_make_a_recording_of_each_unbroken_run(tmp_path, name):
    splits = list(map(str, write_bag(tmp_path / "bag", 5, name=name)))
    pattern = tmp_path / ("bag/bag_[0134].mcap" if name is classic else "bag/[0134]_*.mcap")
    for paths in (pattern, splits[:2] + splits[3:]):
        found = files_by_path(paths)
        assert list(found.values()) == [splits[:2], splits[3:]]
        assert [files_by_path(path) for path in found] == [{path: files} for path, files in found.items()]


@pytest.mark.parametrize("how", ["metadata", "merge_splits"])
def test_lyrical_splits_are_one_recording_in_the_order_of_their_counters(tmp_path, how):
    splits = write_bag(tmp_path / "x", 12, name=lyrical, prefix="rosbag2", metadata=how == "metadata", qos=False)
    [(path, files)] = files_by_path(tmp_path, merge_splits=how == "merge_splits").items()
    assert files == list(map(str, splits))
    assert frames(clips(path)) == list(range(180))


def test_lyrical_bags_that_share_a_folder_and_a_prefix_stay_apart(tmp_path):
    bags = [
        write_bag(tmp_path, 2, name=lambda _, n, day=day: f"{n}_rosbag2_2026_06_0{day}-10_00_0{n}.mcap", metadata=False)
        for day in (1, 2)
    ]
    found = files_by_path(tmp_path)
    assert list(found.values()) == [list(map(str, bag)) for bag in bags]
    assert [files_by_path(path) for path in found] == [{path: files} for path, files in found.items()]


@both_namings
@pytest.mark.parametrize("unlike", [{"qos": False}, {"pause": 5 * SECOND}, {"pause": -SECOND // 2}], ids=str)
def test_episodes_that_are_only_named_like_splits_stay_apart(tmp_path, name, unlike):
    splits = write_bag(tmp_path / "pick", name=name, metadata=False, **unlike)
    assert list(files_by_path(tmp_path)) == list(map(str, splits))


@both_namings
@pytest.mark.parametrize("metadata", [True, False], ids=["closed", "killed"])
def test_a_bag_whose_oldest_splits_were_deleted_is_one_recording(tmp_path, name, metadata):
    splits = write_bag(bag := tmp_path / "bag", name=name, first=9, metadata=metadata)
    assert files_by_path(bag / "*.mcap") == {str(bag): list(map(str, splits))}


def test_a_recorder_killed_while_compressing_leaves_one_recording(tmp_path):
    splits = write_bag(bag := tmp_path / "bag", metadata=False)
    packed = compress(splits[0])
    (bag / "bag_1.mcap.zstd").write_bytes(b"\x28\xb5\x2f\xfd")
    assert files_by_path(bag) == {str(bag): list(map(str, [packed, *splits[1:]]))}


@pytest.mark.parametrize(("version", "form"), [(3, "bag/{}"), (5, "{}"), (8, "./{}"), (9, "C:\\logs\\bag\\{}")])
def test_every_metadata_version_lists_the_same_splits(tmp_path, version, form):
    splits = write_bag(bag := tmp_path / "renamed", prefix="bag")
    write_metadata(bag, [form.format(split.name) for split in splits], version)
    assert files_by_path(bag / "*.mcap") == files_by_path(bag / "metadata.yaml") == {str(bag): list(map(str, splits))}


def test_snapshots_and_the_empty_split_after_them_are_one_recording(tmp_path):
    splits = [*write_bag(bag := tmp_path / "bag", 1), bag / "bag_1.mcap", bag / "bag_2.mcap"]
    shutil.move(write_bag(tmp_path / "later", 1, start=T0 + 3600 * SECOND)[0], splits[1])
    write_split(splits[2], [])
    write_metadata(bag, [split.name for split in splits])
    expected = clips(bag)
    assert clips(bag / "*.mcap") == expected
    assert frames(expected) == [*range(15), *range(15)]
    assert frames(clips(pa.table({"path": list(map(str, splits)), "size": [1, 2, 3]}))) == frames(expected)


def test_old_compressed_splits_that_the_recorder_unlisted_and_failed_to_delete_are_read(tmp_path):
    splits = list(map(compress, write_bag(bag := tmp_path / "bag", 4, name=lyrical)))
    write_metadata(bag, [split.name for split in splits[2:]])
    assert sorted(files_by_path(bag).values()) == [list(map(str, splits[:2])), list(map(str, splits[2:]))]


@pytest.mark.parametrize("depth", [1, 2])
def test_latched_marks_that_each_split_repeats_cut_no_episodes(tmp_path, depth):
    marks, cached = {0: [(2, "start"), (9, "end")], 1: [(14, "start")], 3: [(33, "end")]}, []
    for split in range(4):
        start = T0 + 10 * split * SECOND
        sent = [(T0 + second * SECOND, b'{"mark": "%s"}' % mark.encode()) for second, mark in marks.get(split, [])]
        repeats = [(start - SECOND, data) for _, data in cached[-depth:]]
        cached += sent
        topics = Topic("/mark", repeats + sent, None, "json"), blobs("/a", 10, SECOND, start)
        write(tmp_path / f"bag_{split}.mcap", *topics)
    write_metadata(tmp_path, [f"bag_{split}.mcap" for split in range(4)])

    def seconds(**marks):
        rows = dm.find_episodes(tmp_path, "/mark", **marks).to_pylist()
        return [((row["start_time"] - T0) // SECOND, (row["end_time"] - T0) // SECOND) for row in rows]

    assert seconds(start=col("mark") == "start") == [(2, 14), (14, 39)]
    assert seconds(start=col("mark") == "start", end=col("mark") == "end") == [(2, 9), (14, 33)]


@pytest.mark.parametrize(
    "preset",
    [
        {"compression": "NONE", "enable_crcs": False},
        {"use_chunking": False, "enable_crcs": False},
        {"chunk_size": 1 << 22},
    ],
    ids=["none", "fastwrite", "zstd_small"],
)
def test_each_storage_preset_gives_every_message_of_a_split_bag(tmp_path, preset):
    for split in range(2):
        write(tmp_path / f"bag_{split}.mcap", blobs("/a", 100, start=T0 + split * SECOND), **preset)
    write_metadata(tmp_path, ["bag_0.mcap", "bag_1.mcap"])
    assert dm.read(tmp_path / "*.mcap").to_pydict()["log_time"] == list(range(T0, T0 + 2 * SECOND, SECOND // 100))


def test_rows_that_list_splits_with_labels_of_their_own_lose_no_frame(tmp_path):
    table = pa.table({"path": list(map(str, write_bag(tmp_path / "bag"))), "task": ["a", "b", "c"]})
    rows = list(dm.iter_windows(table, CAMERA, dm.WindowSpec(0.5), dm.VideoOptions()))
    assert [(row["task"], numbers_of(row[f"frames:{CAMERA}"])) for row in rows] == [
        (task, list(range(15 * n, 15 * n + 15))) for n, task in enumerate("abc")
    ]


def test_rows_that_list_splits_whose_clock_restarts_keep_their_own_messages(tmp_path):
    splits = list(map(str, write_bag(tmp_path / "bag", pause=-SECOND // 2)))
    rows = dm.read(pa.table({"path": splits, "task": ["a", "b", "c"]})).to_pydict()
    assert list(zip(rows["path"], rows["task"], strict=True)) == [
        pair for pair in zip(splits, "abc", strict=True) for _ in range(15)
    ]


def test_a_stored_span_of_one_split_goes_on_meaning_that_file(tmp_path):
    splits = list(map(str, write_bag(tmp_path / "bag")))
    table = pa.table({"path": splits, "start_time": [time_of(15 * n) for n in range(3)]})
    assert files_by_path(table) == {split: [split] for split in splits}


def test_a_bag_reached_by_several_routes_is_read_once(tmp_path):
    splits = write_bag(bag := tmp_path / "run3")
    (tmp_path / "latest").symlink_to(bag)
    expected = clips(bag)
    for paths in (
        tmp_path,
        tmp_path / "**/*.mcap",
        [splits[1], bag],
        [tmp_path / "latest", f"{bag}/"],
        [bag / "run3_{0..1}.mcap", bag / "*.mcap"],
    ):
        assert clips(paths) == expected, paths
    assert catalog([bag, tmp_path / "latest", bag / "*.mcap"]).repeats == 2


def test_a_bags_path_in_a_row_means_the_bag_and_not_its_neighbours(tmp_path):
    splits = write_bag(bag := tmp_path / "bag")
    shutil.copy(splits[0], bag / "annotation.mcap")
    episodes = dm.find_episodes(tmp_path, CAMERA, gap_s=1)
    assert frames(clips(episodes)) == [*range(45), *range(15)]
    pictures = episodes.select(dm.decode_frame(col("path"), col("end_time"), CAMERA).alias("last")).to_pydict()
    assert numbers_of(pictures["last"]) == [44, 14]


def test_a_missing_split_is_noticed_through_a_glob(tmp_path):
    write_bag(tmp_path / "bag")[1].unlink()
    with pytest.raises(dm.McapError, match=r"lists bag_1.mcap, which is missing"):
        dm.read(tmp_path / "**/*.mcap")


@pytest.mark.parametrize("merge", [False, True])
def test_joined_splits_can_be_opened_as_the_recordings_that_they_were(tmp_path, merge):
    splits = write_bag(bag := tmp_path / "bag")
    assert not catalog(bag).episodes[0].joined
    found = catalog(bag / "*.mcap", merge_splits=merge)
    [episode] = found.episodes
    assert episode.joined
    former = [bag / "bag_{0..2}.mcap"] if merge else splits
    assert [one.recording.path for one in split_episodes(episode, found.options)] == list(map(str, former))


def test_a_job_is_told_of_every_input_that_cannot_be_opened(tmp_path):
    write_bag(tmp_path / "good")
    write_bag(tmp_path / "holed")[1].unlink()
    (tmp_path / "sqlite").mkdir()
    write_metadata(tmp_path / "sqlite", ["sqlite_0.db3"])
    (tmp_path / "text.mcap").write_text("hello")
    (tmp_path / "unmounted").symlink_to(tmp_path / "nowhere")
    names = [tmp_path, tmp_path / "good", tmp_path / "typo.mcap", tmp_path / "*.none", "ftp://me:secret@host/a.mcap"]
    found = catalog(names, keep_going=True)
    assert ([one.recording.name for one in found.episodes], found.repeats) == (["good"], 1)
    causes = {
        "holed": "which is missing",
        "sqlite": "SQLite",
        "text.mcap": "not an MCAP file",
        "unmounted": "a link to",
        "typo.mcap": "no such file",
        "*.none": "no .mcap file",
        "path 5": "not supported",
    }
    assert [one.path.rpartition("/")[2] for one in found.left_out] == list(causes)
    assert all(cause in str(one.error) for one, cause in zip(found.left_out, causes.values(), strict=True))


@pytest.mark.parametrize("as_table", [False, True], ids=["list", "table"])
@pytest.mark.parametrize("failing", ["metadata", "listing"])
def test_an_outage_while_looking_for_a_bag_is_an_error_and_a_refusal_is_not(tmp_path, as_table, failing):
    splits = write_bag(tmp_path / "bucket/renamed", prefix="x")
    urls = [f"s3://bucket/renamed/{split.name}" for split in splits]
    paths = pa.table({"path": urls}) if as_table else urls

    def answering(status):
        def fault(request):
            hit = request.path.endswith("metadata.yaml") if failing == "metadata" else "list-type" in request.query
            return status if hit else None

        return fault

    with WebServer(tmp_path, fault=answering(503)) as server:
        io_config = server.io_config(num_tries=1)
        with pytest.raises(dm.McapError, match="gave up"):
            clips(paths, io_config=io_config)
        server.fault = answering(403)
        assert frames(clips(paths, io_config=io_config))[:15] == [*range(15)]


def test_a_table_of_splits_notices_damaged_metadata(tmp_path):
    splits = write_bag(tmp_path / "a")
    (tmp_path / "a/metadata.yaml").write_text("rosbag2_bagfile_information: [")
    table = pa.table({"path": list(map(str, splits))})
    with pytest.raises(dm.McapError, match="reindex"):
        clips(table)
    with pytest.warns(dm.McapWarning, match="reindex"):
        assert frames(clips(table, on_error="skip")) == [*range(45)]
