import json
import shutil
from pathlib import Path

import pytest
import zstandard

import daft_mcap as dm
from tests.support.recordings import message_tuples, oracle_messages


def _records(expected, kind):
    return [dict(record["fields"]) for record in expected["records"] if record["type"] == kind]


def _bytes(numbers):
    return bytes(map(int, numbers))


def _by_path(df):
    rows = {}
    for row in df.to_pylist():
        rows.setdefault(row.pop("path"), []).append(row)
    return rows


@pytest.mark.filterwarnings("error::daft_mcap.McapWarning")
def test_every_conformance_file_matches_its_json(shared_data):
    folder = shared_data / "conformance"
    files = sorted(folder.rglob("*.mcap"))
    assert len(files) == 416
    messages, metadata = _by_path(dm.read(folder).exclude("row_id")), _by_path(dm.read_metadata(folder))
    attachments, topics = _by_path(dm.read_attachments(folder)), _by_path(dm.list_topics(folder))
    for file in files:
        expected, path = json.loads(file.with_suffix(".json").read_text()), str(file)
        names = {channel["id"]: channel["topic"] for channel in _records(expected, "Channel")}
        wanted = [
            {"topic": names[one["channel_id"]], "data": _bytes(one["data"])}
            | {name: int(one[name]) for name in ("log_time", "publish_time", "sequence")}
            for one in _records(expected, "Message")
        ]
        assert messages.get(path, []) == sorted(wanted, key=lambda one: one["log_time"]), path
        assert sum(row["message_count"] for row in topics.get(path, [])) == len(wanted), path
        assert [row | {"metadata": dict(row["metadata"])} for row in metadata.get(path, [])] == _records(
            expected, "Metadata"
        )
        assert attachments.get(path, []) == [
            {name: one[name] for name in ("name", "media_type")}
            | {"log_time": int(one["log_time"]), "data": _bytes(one["data"])}
            for one in _records(expected, "Attachment")
        ]


def test_messages_of_real_recordings_equal_the_mcap_packages(shared_data):
    files = [path for path in sorted((shared_data / "recordings").rglob("*.mcap")) if "crlf" not in path.name]
    assert len(files) > 30
    for path in files:
        assert message_tuples(dm.read(path)) == oracle_messages(path), path


def test_an_attachment_with_an_overstated_length_is_read(shared_data):
    [row] = dm.read_attachments(shared_data / "recordings/eprosima_omgidl.mcap").to_pylist()
    assert (row["name"], len(row["data"])) == ("dynamic_types", 685)


@pytest.mark.parametrize("name", ["keelson_empty", "foxglovesdk_empty"])
def test_a_file_without_messages_gives_no_rows(shared_data, name):
    path = shared_data / f"recordings/{name}.mcap"
    assert (
        dm.read(path).count_rows() == dm.read(path, window=dm.WindowSpec(1), video=dm.VideoOptions()).count_rows() == 0
    )


def test_a_channel_without_messages_is_listed_and_gives_no_rows(shared_data):
    path = shared_data / "recordings/pj_empty_channel.mcap"
    [empty] = [row["topic"] for row in dm.list_topics(path).to_pylist() if row["message_count"] == 0]
    assert dm.read(path, topics=[empty], window=dm.WindowSpec(1)).count_rows() == 0


def test_a_bag_folder_is_one_recording(shared_data):
    folder = shared_data / "recordings/rosbag2_split_wbag"
    rows = dm.read(folder)
    assert message_tuples(rows) == oracle_messages(*sorted(folder.glob("*.mcap")))
    assert set(rows.to_pydict()["path"]) == {str(folder)}


def test_splits_without_metadata_are_merged_only_on_request(shared_data):
    folder = shared_data / "recordings/rosbag2_split_chatter"
    assert len(set(dm.read(folder).to_pydict()["path"])) == 3
    merged = dm.read(folder, merge_splits=True)
    [path] = set(merged.to_pydict()["path"])
    assert message_tuples(merged) == message_tuples(dm.read(path)) == oracle_messages(*sorted(folder.glob("*.mcap")))


def test_a_bag_compressed_per_file_reads_like_any_other(shared_data, tmp_path):
    folder = shared_data / "recordings/bagel_file_zstd"
    with zstandard.open(folder / "part_0.mcap.zstd") as packed, open(tmp_path / "plain.mcap", "wb") as plain:
        shutil.copyfileobj(packed, plain)
    expected = oracle_messages(tmp_path / "plain.mcap")
    assert len(expected) == 6
    assert message_tuples(dm.read(folder)) == message_tuples(dm.read(Path(folder, "part_0.mcap.zstd"))) == expected


def test_a_file_that_git_rewrote_is_named_as_such(shared_data):
    with pytest.raises(dm.McapError, match=r"keelson_crlf_mangled.mcap: its line endings .* Git"):
        dm.read(shared_data / "recordings/keelson_crlf_mangled.mcap")
