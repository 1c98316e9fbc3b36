import gc
import os
import pickle
import random
import shutil
import struct
import weakref
from copy import deepcopy
from itertools import pairwise
from multiprocessing import context
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from unittest import mock

import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import daft_mcap as dm
from daft_mcap.runtime import cache
from daft_mcap.samples import packed
from daft_mcap.torch import FrameCache, McapIterableDataset, McapMapDataset, NoShuffle, SampleManifest
from daft_mcap.work import measure
from tests.support import two_arms
from tests.support.cameras import ros_compressed, topic_of
from tests.support.clouds import point_cloud, xyz
from tests.support.file_reads import noted_reads, settle
from tests.support.pictures import numbered, picture, still
from tests.support.recordings import CAMERA, SECOND, T0, Topic, chunks_of, damage, write
from tests.support.robot_topics import joints, ros_topic
from tests.support.training import (
    FIELDS,
    NUMBERS,
    STATE,
    camera_topic,
    keys,
    state_topic,
    tick,
    tick_of,
    write_episode,
    write_fleet,
)
from tests.support.web_server import WebServer

pytestmark = pytest.mark.filterwarnings("ignore:.*has its default", "ignore:.*fork.*:DeprecationWarning")

TICKS, COPIES = 3600, 20


@pytest.fixture
def plans(tmp_path, monkeypatch):
    monkeypatch.setenv("DAFT_MCAP_PLANS", str(tmp_path / "plans"))


def in_a_new_process():
    for name in ("local_chunks", "remote_chunks", "stream_properties", "cadences", "recordings"):
        cache(name).clear()


def copies(path, folder, count):
    folder.mkdir()
    for number in range(count):
        os.link(path, folder / f"{number:02}.mcap")
    return folder


@pytest.fixture(scope="module")
def two_minutes():
    """Each kind of camera, joints, and the sensor that takes up most of the bytes."""
    jpeg = ros_compressed("cdr", still(picture(0), "jpeg"), "jpeg")
    cameras = {
        "h264": camera_topic(list(numbered("h264", 120)) * (TICKS // 120)),
        "jpeg": topic_of("cdr", [jpeg] * TICKS),
    }
    cameras["jpeg"].messages = [(tick(n), *rest) for n, (_, *rest) in enumerate(cameras["jpeg"].messages)]
    noise = Topic("/lidar", [(tick(n), random.Random(n).randbytes(25_000)) for n in range(0, TICKS, 15)])
    return cameras, joints(STATE, [(tick(n), {"elbow": n}) for n in [*range(0, TICKS, 3), TICKS - 1]]), noise


@pytest.mark.parametrize(
    ("codec", "compression", "chunks", "clock"),
    [
        ("h264", "ZSTD", 10, {"rate_hz": 30}),
        ("h264", "NONE", 20, {"index": CAMERA}),
        ("h264", "LZ4", 30, {"rate_hz": 30}),
        ("jpeg", "NONE", 10, {"rate_hz": 30}),
        ("jpeg", "NONE", 200, {"rate_hz": 30}),
    ],
)
def test_building_reads_under_a_twentieth_of_the_bytes(two_minutes, tmp_path, codec, compression, chunks, clock):
    topics = two_minutes[0][codec], *two_minutes[1:]
    size = sum(len(message[1]) + 31 for topic in topics for message in topic.messages)
    path = write(tmp_path / "x.mcap", *topics, chunk_size=size // chunks, compression=compression)
    folder, most = copies(path, tmp_path / "episodes", COPIES), COPIES * os.path.getsize(path) / 20
    with noted_reads() as read:
        assert len(McapIterableDataset(folder, FIELDS, **clock)) == COPIES * TICKS
    assert read.total() < most
    with WebServer(tmp_path) as server:
        assert len(McapMapDataset("s3://episodes/", FIELDS, io_config=server.io_config(), **clock)) == COPIES * TICKS
    assert server.bytes_sent < most
    assert len(server.requests) < COPIES * (6 + (chunks if chunks <= 20 else 0))


def test_large_message_indexes_are_only_sampled(tmp_path):
    path = write(tmp_path / "x.mcap", state_topic(36_000), chunk_size=40_000)
    with noted_reads() as read:
        McapMapDataset([path, shutil.copy(path, tmp_path / "second.mcap")], {"x": dm.TextField("/no", default="")}, 30)
    assert read["second.mcap"] - (96 << 10) < 36_000 * 16 / 10


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.integers(1, 900), st.sampled_from([999, 1000, 1001, 1500, 9000])), min_size=1, max_size=4),
    st.sampled_from([300, 3000, 20_000]),
    st.booleans(),
    st.booleans(),
)
def test_the_ticks_are_those_in_no_long_silence(tmp_path_factory, runs, chunk_size, with_other_topic, indexed):
    times, at = [], 0
    for count, pause in runs:
        times += range(at, at + 2 * count, 2)
        at = times[-1] + pause
    times.append(at)
    topics = [Topic(STATE, [(T0 + time * 10**6, b'{"position": [1.5]}') for time in times], None, "json")]
    topics += [Topic("/other", [(T0 + time * 10**6, b"x") for time in range(0, at, 70)])] * with_other_topic
    path = write(tmp_path_factory.mktemp("ticks") / "x.mcap", *topics, chunk_size=chunk_size, use_chunking=indexed)
    held = {"state": dm.NumericField(STATE, "position", max_staleness_s=float("inf"))}
    index = McapMapDataset(path, held, 50, max_gap_s=1)._source.index
    silent = {time for last, first in pairwise(times) if first - last > 1000 for time in range(last + 1, first)}
    assert index.rows[0][:].tolist() == [T0 + time * 10**6 for time in range(0, at + 1, 20) if time not in silent]


def test_no_kind_of_field_opens_a_chunk_of_each_recording_or_any_file_in_a_second_build(tmp_path, plans):
    clouds = ros_topic("/points", [(tick(n), point_cloud(tick(n), xyz([[n, 0, 0]]))) for n in range(60)])
    cameras = dict.fromkeys(["/top_left", "/left/wrist"], numbered("h264", 120))
    first = Path(two_arms.write_episode(tmp_path / "robots" / "00", 60, cameras, clouds))
    paths = [str(first)] + [f"{shutil.copytree(first.parent, f'{tmp_path}/{n}')}/{first.name}" for n in range(29)]
    spec, labels = two_arms.spec((32, 48)), pa.table({"path": paths, "step": ["open"] * 30})
    fields = spec.fields | {
        "points": dm.PointCloudField("/points", max_points=4),
        "step": dm.LabelField(labels, "step"),
        "custom": dm.CustomField("/points", lambda message: message["width"], "int64"),
    }
    settle()
    with measure() as few:
        McapIterableDataset(paths[:10], fields, 30, sidecars=spec.sidecars)
    in_a_new_process()
    with measure() as all_of_them:
        built = McapIterableDataset(paths, fields, 30, sidecars=spec.sidecars)
    assert all_of_them["chunks"] < few["chunks"] + 20
    in_a_new_process()
    with noted_reads() as read:
        again = McapIterableDataset(paths, fields, 30, sidecars=spec.sidecars)
    assert not read and len(again) == 30 * 60 and again.state_dict() == built.state_dict()
    torch.testing.assert_close(
        *({name: one for name, one in next(iter(own)).items() if torch.is_tensor(one)} for own in (again, built)),
        rtol=0,
        atol=0,
    )
    assert next(iter(again))["row_id"] == next(iter(built))["row_id"]


def test_the_plan_cache_holds_no_message(tmp_path, plans):
    jpeg, order = still(picture(7), "jpeg"), "wipe the confidential prototype"
    camera = topic_of("cdr", [ros_compressed("cdr", jpeg, "jpeg")] * 3)
    orders = Topic("/order", [(T0, b'{"text": "%s"}' % order.encode())], None, "json")
    path = write(tmp_path / "x.mcap", camera, joints(STATE, [(T0, {"elbow": 0.1234567})]), orders, compression="NONE")
    settle()
    assert len(McapIterableDataset(path, FIELDS | {"order": dm.TextField("/order", "text")}, 30))
    kept = b"".join(file.read_bytes() for file in (tmp_path / "plans").rglob("*.sqlite"))
    assert b"elbow" in kept
    assert not [value for value in (jpeg[-40:], order.encode(), struct.pack("<d", 0.1234567)) if value in kept]


def test_fields_follow_the_first_recordings_and_their_own_options_in_a_second_build(tmp_path, plans):
    def recording(name, **positions):
        return write(tmp_path / name, joints(STATE, [(tick(n), positions) for n in range(3)]))

    def state(paths, **options):
        in_a_new_process()
        with noted_reads() as read:
            dataset = McapMapDataset(paths, {"state": dm.NumericField(STATE, "position", **options)}, 30)
        return bool(read), dataset[len(dataset) - 1]["state"].tolist()

    first, last = recording("a.mcap", lift=1, pan=2), recording("b.mcap", lift=3, pan=4)
    settle()
    for opens in (True, False):
        assert state([first, last]) == (opens, [3, 4])
        assert state([first, last], names=["pan"]) == (opens, [4])
        assert state([first, last], clock="header") == (opens, [3, 4])
    recording("a.mcap", pan=2, lift=1)
    settle()
    with pytest.warns(dm.McapWarning, match="in another order"):
        assert state([first, last]) == (True, [4, 3])


def test_a_warning_about_the_first_messages_comes_in_every_build(tmp_path, plans):
    path = write(tmp_path / "x.mcap", joints(STATE, [(tick(n), {"lift": n}) for n in range(3)]))
    settle()
    for _ in range(2):
        with pytest.warns(dm.McapWarning, match="no sampled message on /state has a value for 'effort'"):
            McapMapDataset(path, {"effort": dm.NumericField(STATE, "effort")}, 30)


def test_a_second_build_opens_only_new_and_changed_files(tmp_path, plans):
    folder, every = write_fleet(tmp_path / "fleet", (120, 30, 40))
    fields = {"image": FIELDS["image"]}
    settle()
    McapIterableDataset(folder, fields, 30)
    write_episode(f"{folder}/ep1.mcap", 31)
    write_episode(f"{folder}/ep3.mcap", 1)
    in_a_new_process()
    with noted_reads() as read:
        dataset = McapIterableDataset(folder, fields, 30)
    assert read.keys() == {"ep1.mcap", "ep3.mcap"}
    assert sorted(keys(dataset)) == sorted([*every, ("ep1.mcap", 30), ("ep3.mcap", 0)])


def test_a_second_build_refuses_and_warns_alike_and_takes_no_plan_of_other_options(tmp_path, plans):
    late = write(tmp_path / "a.mcap", camera_topic(numbered("h264", 120)), state_topic(120, range(60)))
    lacking = write(tmp_path / "b.mcap", camera_topic(numbered("h264", 120)))
    silent = write(tmp_path / "c.mcap", state_topic(120, range(30, 90)))
    settle()
    for _ in range(2):
        with pytest.raises(dm.McapError, match=r"b\.mcap: this episode has no message on /state"):
            McapMapDataset([late, lacking], FIELDS, 30)
        with pytest.warns(dm.McapWarning, match="has no value at 60 ticks"):
            assert len(McapMapDataset(late, FIELDS, 30)) == 60
        with pytest.warns(dm.McapWarning, match="has no value at 45 ticks"):
            assert len(McapMapDataset(silent, NUMBERS, 30)) == 75
        held = {"state": dm.NumericField(STATE, "position", max_staleness_s=float("inf"))}
        assert len(McapMapDataset(silent, held, 30)) == 120
        assert len(McapMapDataset(silent, held, 10)) == 40
        assert len(McapMapDataset(silent, held, 30, max_gap_s=1)) == 60
        assert len(McapMapDataset(silent, held, 30, time_range=(None, tick(9)))) == 9
        for end in (7, 8):
            labels = pa.table({"path": [silent], "start_time": [T0], "end_time": [T0 + end * SECOND // 2], "x": [1]})
            assert len(McapMapDataset(silent, held | {"x": dm.LabelField(labels, "x")}, 30)) == 15 * end


@pytest.mark.filterwarnings("ignore::daft_mcap.McapWarning")
def test_the_silence_of_a_skipped_chunk_has_no_ticks(tmp_path):
    path = damage(write(tmp_path / "x.mcap", state_topic(1200), chunk_size=23_000), tick(600))
    lost = next(one for one in chunks_of(path) if one.message_start_time <= tick(600) <= one.message_end_time)
    expected = [n for n in range(0, 1200, 3) if not lost.message_start_time <= tick(n) <= lost.message_end_time]
    assert len(expected) < 300
    dataset = McapIterableDataset(path, NUMBERS, 10, on_error="skip", shuffle=NoShuffle())
    assert len(dataset) == len(expected) and list(map(tick_of, dataset)) == expected
    filled = {"state": dm.NumericField(STATE, "position", default=0)}
    assert len(McapMapDataset(path, filled, 10, on_error="skip")) == len(expected)


@pytest.mark.filterwarnings("ignore::daft_mcap.McapWarning")
def test_a_skipped_chunk_does_not_anchor_the_windows(tmp_path):
    path = damage(write(tmp_path / "x.mcap", state_topic(300), chunk_size=3000), tick(100))
    lost = next(one for one in chunks_of(path) if one.message_start_time <= tick(100) <= one.message_end_time)
    episodes, window = pa.table({"path": [path], "start_time": [tick(100)]}), dm.WindowSpec(1, anchor="start")
    first = McapMapDataset(episodes, NUMBERS, 10, window=window, on_error="skip")[0]
    assert first["window_start"] == min(tick(n) for n in range(300) if tick(n) > lost.message_end_time)


@pytest.mark.filterwarnings("ignore::daft_mcap.McapWarning")
def test_a_skipped_message_of_the_index_is_no_sample(tmp_path):
    path = damage(write(tmp_path / "x.mcap", state_topic(300), chunk_size=1000), tick(100))
    dataset = McapMapDataset(path, NUMBERS, index=STATE, on_error="skip")
    ticks = list(map(tick_of, dataset.__getitems__(range(len(dataset)))))
    assert 100 not in ticks and 280 < len(set(ticks)) == len(ticks) and not dataset.repeated_samples


@pytest.mark.parametrize("kept", ["scratch", "nothing", "frame cache"])
def test_a_changed_time_in_the_message_index_gives_no_sample_at_that_time(tmp_path, monkeypatch, kept):
    monkeypatch.setenv("DAFT_MCAP_SCRATCH", "0" if kept == "nothing" else "")
    path = Path(write(tmp_path / "x.mcap", state_topic(300), chunk_size=3000))
    chunk = next(one for one in chunks_of(path) if one.message_start_time < tick(100) < one.message_end_time)
    data = bytearray(path.read_bytes())
    data[data.index(struct.pack("<Q", tick(100)), chunk.chunk_start_offset + chunk.chunk_length) + 2] ^= 1
    path.write_bytes(data)
    options = {"cache": FrameCache(tmp_path / "cache")} if kept == "frame cache" else {}
    dataset = McapMapDataset(path, NUMBERS, index=STATE, **options)
    assert [dataset[n]["time"] for n in range(300) if n != 100] == [tick(n) for n in range(300) if n != 100]
    for read in (lambda: dataset[100], lambda: list(McapIterableDataset(path, NUMBERS, index=STATE, **options))):
        with pytest.raises(dm.McapError, match=r"x\.mcap: its message index gives .* `mcap recover`"):
            read()
    assert McapMapDataset(path, NUMBERS, index=STATE, on_error="skip")[100]["time"] == tick(100)


def test_a_copy_outlives_its_dataset_and_neither_leaves_a_file_open(tmp_path, monkeypatch):
    monkeypatch.setattr(packed, "_IN_MEMORY_BYTES", 1)
    path, adopt, shared = write_episode(tmp_path / "x.mcap", 3), packed.SharedBytes._adopt, weakref.WeakSet()
    monkeypatch.setattr(packed.SharedBytes, "_adopt", lambda own, descriptor: shared.add(own) or adopt(own, descriptor))
    copy = deepcopy(McapMapDataset(path, NUMBERS, 30))
    assert copy[2]["state"].tolist() == [2.5, -1.5] and shared
    del copy
    gc.collect()
    assert not shared


def sent_to_a_worker(dataset):
    child = mock.Mock(DupFd=int, duplicate_for_child=int)
    with mock.patch.object(context._tls, "spawning_popen", child, create=True):
        return len(ForkingPickler.dumps(dataset))


def test_a_worker_is_sent_a_few_numbers_for_each_episode_and_unpacks_the_rest(tmp_path, monkeypatch):
    monkeypatch.setattr(packed, "_IN_MEMORY_BYTES", 1)
    monkeypatch.setattr(packed, "_COPIED_BYTES", 200)
    monkeypatch.setattr(packed, "_PLAIN_ENTRIES", 1)
    paths = sorted(map(str, copies(write_episode(tmp_path / "x.mcap", 9), tmp_path / "episodes", 100).iterdir()))

    def dataset(count, **options):
        table = pa.table({"path": paths, "note": [path * 9 for path in paths], "lag": [n % 2 / 29 for n in range(100)]})
        fields = {"state": dm.NumericField(STATE, "position", delay_s="lag"), "label": dm.LabelField(table, "note")}
        return McapMapDataset(table[:count], fields, 30, **options)

    assert sent_to_a_worker(dataset(100)) - sent_to_a_worker(dataset(50)) < 50 * 120
    whole = dataset(100, sample_manifest=SampleManifest.build(dataset(100)))
    wanted = [*range(0, 900, 90), *range(9, 900, 90)]
    spawned = DataLoader(whole, None, sampler=wanted, num_workers=1, multiprocessing_context="spawn")
    copy = pickle.loads(pickle.dumps(whole))
    for samples in (spawned, (copy[number] for number in wanted)):
        for number, sample in zip(wanted, samples, strict=True):
            path = paths[number // 9]
            assert (sample["path"], sample["note"], sample["label"], tick_of(sample)) == (path, path * 9, path * 9, 0)
            assert sample["state"][0] == 0.5 + number // 9 % 2
