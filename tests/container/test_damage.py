import struct
import tracemalloc
import warnings
from contextlib import nullcontext
from pathlib import Path

import pytest

import daft_mcap as dm
from tests.support.pictures import numbered, numbers_of
from tests.support.recordings import (
    T0,
    Topic,
    blobs,
    camera,
    chunks_of,
    frames_by_time,
    message_tuples,
    oracle_messages,
    write,
)


def patch(path, offset, data):
    content = bytearray(Path(path).read_bytes())
    content[offset : offset + len(data)] = data
    Path(path).write_bytes(content)


def rows_of(path, **arguments):
    names = "topic", "log_time", "publish_time", "sequence", "data"
    return [tuple(row[name] for name in names) for row in dm.iter_windows(path, **arguments)]


def test_a_recorder_that_died_leaves_its_whole_chunks_and_a_warning(tmp_path):
    path = write(tmp_path / "x.mcap", blobs("/a", 500), blobs("/b", 500))
    expected, chunks = oracle_messages(path), chunks_of(path)
    Path(path).write_bytes(Path(path).read_bytes()[: chunks[5].chunk_start_offset + 100])
    end = chunks[4].message_end_time
    with pytest.warns(dm.McapWarning, match=f"x.mcap: the file is cut short.*ends at log time {end}") as caught:
        found = message_tuples(dm.read(path, task_bytes=5000))
    assert found == expected[: len(found)]
    assert (found[-1][1], len(caught)) == (end, 1)


def test_a_last_chunk_that_ends_in_zeros_is_where_the_file_was_cut(tmp_path):
    path = write(tmp_path / "x.mcap", blobs("/a", 500))
    expected, chunks = oracle_messages(path), chunks_of(path)
    Path(path).write_bytes(Path(path).read_bytes()[: chunks[3].chunk_start_offset + 100] + bytes(9000))
    with pytest.warns(dm.McapWarning, match="cut short"):
        assert rows_of(path) == [one for one in expected if one[1] <= chunks[2].message_end_time]


@pytest.mark.filterwarnings("ignore::daft_mcap.McapWarning")
@pytest.mark.parametrize("options", [{"chunk_size": 200}, {"use_chunking": False}], ids=str)
def test_a_file_cut_at_any_byte_gives_a_prefix_or_an_error(tmp_path, options):
    path = write(tmp_path / "x.mcap", blobs("/a", 6, size=4), blobs("/b", 4, size=4), **options)
    expected, data, lengths = oracle_messages(path), Path(path).read_bytes(), []
    for size in range(len(data)):
        (cut := tmp_path / f"{size}.mcap").write_bytes(data[:size])
        try:
            found = rows_of(cut)
        except dm.McapError:
            assert size < 64
            continue
        assert found == expected[: len(found)]
        lengths.append(len(found))
    assert lengths == sorted(lengths)
    assert lengths[-1] == len(expected)


@pytest.mark.parametrize(("compression", "cause"), [("NONE", "CRC"), ("ZSTD", "decompress"), ("LZ4", "decompress")])
def test_a_damaged_chunk_is_an_error_or_the_only_loss(tmp_path, compression, cause):
    path = write(tmp_path / "x.mcap", blobs("/a", 500), compression=compression)
    expected, bad = oracle_messages(path), chunks_of(path)[2]
    patch(path, bad.chunk_start_offset + bad.chunk_length - bad.compressed_size, b"\xff" * 8)
    message = f"x.mcap: the chunk at offset {bad.chunk_start_offset} is damaged: .*{cause}"
    with pytest.raises(dm.McapError, match=message + '.*on_error="skip"'):
        rows_of(path)
    with pytest.raises(Exception, match=message):
        dm.read(path).collect()
    with pytest.warns(dm.McapWarning, match=f"{message}.*{bad.message_start_time} to {bad.message_end_time}") as caught:
        found = message_tuples(dm.read(path, on_error="skip", task_bytes=3000))
    assert found == [one for one in expected if not bad.message_start_time <= one[1] <= bad.message_end_time]
    assert len(caught) == 1


@pytest.mark.filterwarnings("ignore::daft_mcap.McapWarning")
@pytest.mark.parametrize("codec", ["h264", "vp9"])
def test_a_skipped_chunk_costs_only_the_frames_that_depend_on_it(tmp_path, codec):
    path = write(tmp_path / "x.mcap", camera(numbered(codec, 60)), chunk_size=1)
    bad = chunks_of(path)[23]
    patch(path, bad.chunk_start_offset + bad.chunk_length - 5, b"wrong")
    for task_bytes in (500, None):
        rows = dm.iter_windows(
            path, None, dm.WindowSpec(0.1), dm.VideoOptions(), on_error="skip", task_bytes=task_bytes
        )
        assert numbers_of(frames_by_time(rows).values()) == [*range(23), *range(30, 60)]


def test_a_damaged_message_index_is_passed_over(tmp_path):
    path = write(tmp_path / "x.mcap", blobs("/a", 300))
    expected = oracle_messages(path)
    patch(path, chunks_of(path)[1].message_index_offsets[1] + 15 + 16 + 8, b"\7")
    assert rows_of(path) == expected


def test_a_damaged_summary_is_an_error_or_is_rebuilt(tmp_path):
    path = write(tmp_path / "x.mcap", blobs("/a", 300))
    expected = oracle_messages(path)
    patch(path, Path(path).stat().st_size - 300, b"wrong")
    with pytest.raises(dm.McapError, match=r"x.mcap: the summary .* CRC"):
        dm.read(path)
    with pytest.warns(dm.McapWarning, match="rebuilt"):
        assert rows_of(path, on_error="skip") == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer.*git lfs pull"),
        (b"#ROSBAG V2.0\n" + bytes(100), "ROS 1 bag.*mcap convert"),
        (b"SQLite format 3\0" + bytes(100), r"\.db3.*convert"),
        (b"\xef\xbb\xbf\n<!DOCTYPE html><title>404</title>", "HTML.*[Dd]ownload"),
        (b"", "empty"),
        (b"\x89MCAP0\r\r\n" + bytes(100), "line endings"),
        (b"hello", "not an MCAP file"),
    ],
)
def test_a_file_that_is_not_mcap_is_named_for_what_it_is(tmp_path, content, message):
    (tmp_path / "bad.mcap").write_bytes(content)
    write(tmp_path / "good.mcap", blobs("/a", 3))
    with pytest.raises(dm.McapError, match=f"bad.mcap: .*{message}"):
        dm.read(tmp_path)
    with pytest.warns(dm.McapWarning, match=f"bad.mcap: .*{message}.*left out"):
        assert dm.read(tmp_path, on_error="skip").count_rows() == 3


HUGE = struct.pack("<Q", 1 << 40)


@pytest.mark.parametrize("indexed", [True, False])
@pytest.mark.parametrize(
    ("field", "value"),
    [
        (1, HUGE),
        (25, HUGE),
        (25, struct.pack("<Q", 1 << 30)),
        (25, struct.pack("<Q", 100)),
        (37, b"\xff" * 4),
        (45, HUGE),
    ],
    ids=["record", "size over limit", "size", "inflates past size", "text", "data"],
)
def test_a_false_length_is_refused_before_the_allocation(tmp_path, field, value, indexed):
    path = write(tmp_path / "x.mcap", blobs("/a", 40, size=1 << 20), chunk_size=1 << 30)
    patch(path, chunks_of(path)[0].chunk_start_offset + field, value)
    if not indexed:
        patch(path, Path(path).stat().st_size - 28, bytes(8))
    tracemalloc.start()
    with pytest.raises(dm.McapError, match=r"x.mcap: .*offset \d+"):
        rows_of(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 << 20


@pytest.mark.parametrize(
    "limit",
    [{"max_record_bytes": 100}, {"max_chunk_bytes": 1000}, {"max_summary_bytes": 100}, {"max_picture_pixels": 6000}],
    ids=str,
)
def test_input_past_a_limit_names_the_limit(tmp_path, limit):
    path, [name] = write(tmp_path / "x.mcap", camera(numbered("h264", 60))), limit
    with pytest.raises(dm.McapError, match=rf"x.mcap: .* over {name} .*limits=Limits\({name}=\d+\)"):
        rows_of(path, video=dm.VideoOptions(), limits=dm.Limits(**limit))
    with warnings.catch_warnings(action="error"):
        assert len(rows_of(path, video=dm.VideoOptions())) == 60


def test_a_file_replaced_after_planning_is_an_error(tmp_path):
    rows = dm.iter_windows(write(tmp_path / "x.mcap", blobs("/a", 30)))
    write(tmp_path / "x.mcap", blobs("/a", 31))
    with pytest.raises(dm.McapError, match="changed"):
        list(rows)


@pytest.mark.parametrize("damage", [b"", b"\xff" * 8])
def test_large_chunks_that_take_turns_with_their_memory_stay_apart_and_are_checked(tmp_path, damage):
    messages = [(T0 + number, bytes([number]) * (3 << 20)) for number in range(6)]
    path = write(tmp_path / "x.mcap", Topic("/a", messages, None, "json"), enable_crcs=False)
    bad = chunks_of(path)[4]
    patch(path, bad.chunk_start_offset + bad.chunk_length - bad.compressed_size + 9, damage)
    with pytest.warns(dm.McapWarning, match="is damaged") if damage else nullcontext():
        found = [(row[1], row[4]) for row in rows_of(path, on_error="skip", task_bytes=1 << 20)]
    assert found == [one for one in messages if not damage or one[0] != bad.message_start_time]
