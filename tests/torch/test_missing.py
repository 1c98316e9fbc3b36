import math
import warnings

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import daft_mcap as dm
from daft_mcap.torch import McapIterableDataset, McapMapDataset, NoShuffle, SampleManifest
from daft_mcap.work import measure
from tests.support.pictures import numbered
from tests.support.recordings import CAMERA, SECOND, T0, Topic, write
from tests.support.robot_topics import joints, json_topic, ros_topic, trajectory, transforms
from tests.support.training import (
    FIELDS,
    STATE,
    batch_keys,
    camera_topic,
    refused_at,
    shown,
    state_topic,
    tick,
    tick_of,
    write_episode,
)
from tests.support.web_server import WebServer

KINDS = [McapMapDataset, McapIterableDataset]


def ticks_of(dataset, **options):
    return [number for batch in DataLoader(dataset, 16, **options) for _, number in batch_keys(batch)]


@pytest.mark.parametrize("chunk_size", [300, 1 << 20])
def test_only_ticks_at_which_the_indexes_show_every_field_are_numbered(tmp_path, chunk_size):
    camera = camera_topic(numbered("jpeg", 150), without=[0, *range(40, 70)])
    path = write(tmp_path / "a.mcap", camera, state_topic(110, without=[0, 1, 2]), chunk_size=chunk_size)
    # Both hold for half a second, which is 15 ticks.
    expected = [*range(3, 55), *range(70, 125)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dm.McapWarning)
        mapped, iterable = McapMapDataset(path, FIELDS, 30), McapIterableDataset(path, FIELDS, 30, shuffle=NoShuffle())
    assert ticks_of(mapped) == ticks_of(iterable) == expected and len(mapped) == len(iterable) == len(expected)
    assert mapped.repeated_samples == iterable.skipped_samples == 0


def test_a_topic_that_dies_is_named_with_the_ticks_that_it_costs(tmp_path):
    path = write(tmp_path / "a.mcap", camera_topic(numbered("h264", 120)), state_topic(30))
    with pytest.warns(dm.McapWarning, match=r"a\.mcap: the field 'state' has no value at 75 ticks here"):
        assert ticks_of(McapMapDataset(path, FIELDS, 30)) == list(range(45))


@pytest.mark.filterwarnings("ignore::daft_mcap.McapWarning")
@settings(max_examples=40, derandomize=True)
@given(
    st.integers(0, 1000),
    st.sampled_from(["previous", "nearest", "slot", "linear"]),
    st.sampled_from([None, 0, 0.11, math.inf]),
    st.sampled_from([{}, {"offsets": [1]}, {"offsets": [-3, -2]}, {"offsets": range(4)}, {"offsets_s": [0.25]}]),
    st.sampled_from([{"rate_hz": 7}, {"rate_hz": 10, "window": dm.WindowSpec(0.4)}, {"index": "/other"}]),
    st.sampled_from([200, 1 << 20]),
)
def test_no_whole_sample_is_left_out_of_the_numbering(tmp_path_factory, seed, match, stale, offsets, clock, chunk_size):
    random = np.random.default_rng(seed)
    times = T0 + np.cumsum(np.where(random.random(60) < 0.04, 30, 1) * random.integers(3, 6, 60) * SECOND // 100)
    state = json_topic(STATE, [(time + seed % 2 * SECOND, {"position": [1.5]}) for time in times.tolist()])
    other = json_topic("/other", [(T0 + n * SECOND // 10, {"x": 1}) for n in range(70)])
    path = write(tmp_path_factory.mktemp("holes") / "a.mcap", state, other, chunk_size=chunk_size)
    fields = {"state": dm.NumericField(STATE, "position", match=match, max_staleness_s=stale, **offsets)}
    dataset = McapIterableDataset(path, fields, shuffle=NoShuffle(), max_consecutive_skipped_samples=None, **clock)
    listed = McapMapDataset(path, fields, sample_manifest=SampleManifest.build(dataset), **clock)
    whole = [sample["time"] for sample in listed.__getitems__(range(len(listed)))]
    assert [sample["time"] for sample in dataset] == whole
    if chunk_size > 200 and match == "previous" and stale is not None and not offsets and "window" not in clock:
        assert len(dataset) == len(whole)


@pytest.mark.parametrize("context", [None, "fork", "spawn"])
def test_the_next_whole_sample_replaces_a_damaged_one_and_is_counted(tmp_path, context):
    write_episode(tmp_path / "a.mcap", 30, lost=[13, 27])
    write_episode(tmp_path / "b.mcap", 70, packets=refused_at(64, 70))
    dataset = McapMapDataset(tmp_path, FIELDS, 30)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dm.McapWarning)
        batches = list(DataLoader(dataset, 16, num_workers=int(bool(context)), multiprocessing_context=context))
    first = [("a.mcap", 20 if 13 < n < 20 else n) for n in range(28)] + [("b.mcap", 0)] * 2
    second = [("b.mcap", n) for n in range(64)] + [("a.mcap", 0)] * 6
    assert [one for batch in batches for one in batch_keys(batch)] == first + second
    assert all(batch["state"][:, 0].tolist() == [n + 0.5 for _, n in batch_keys(batch)] for batch in batches)
    assert [shown(image) for batch in batches for image in batch["image"]] == [
        n - (name == "a.mcap" and n in (13, 27)) for name, n in first + second
    ]
    assert dataset.repeated_samples == dataset.skipped_samples == 14


@pytest.mark.filterwarnings("ignore::daft_mcap.McapWarning")
def test_a_map_dataset_with_no_whole_sample_says_so(tmp_path):
    with pytest.raises(dm.McapError, match=r"a\.mcap: the field 'image' has no value .* no sample of the dataset"):
        McapMapDataset(write_episode(tmp_path / "a.mcap", 10, lost=[0]), FIELDS, 30)[3]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "topics", [[], [Topic(CAMERA, [], "foxglove.CompressedVideo", "protobuf")]], ids=["no", "empty"]
)
def test_an_episode_that_lacks_a_camera_is_an_error_that_names_both(tmp_path, kind, topics):
    paths = [write_episode(tmp_path / "a.mcap", 3), write(tmp_path / "b.mcap", state_topic(3), *topics)]
    text = f"b.mcap: this episode has no message on {CAMERA}, which the field 'image' needs"
    with pytest.raises(dm.McapError, match=f'{text}.* on_error="skip"') as refused:
        kind(paths, FIELDS, 30)
    assert refused.value.path == paths[1]
    with pytest.warns(dm.McapWarning, match=f"{text}. It is left out"):
        assert sorted(ticks_of(kind(paths, FIELDS, 30, on_error="skip"))) == [0, 1, 2]


@pytest.mark.parametrize("kind", KINDS)
def test_so_is_one_that_lacks_its_index_a_joined_topic_or_any_frame_in_its_span(tmp_path, kind):
    whole = write_episode(tmp_path / "a.mcap", 3)
    with pytest.raises(dm.McapError, match=f"b.mcap: this episode has no message on {CAMERA}, which the clock"):
        kind([whole, write(tmp_path / "b.mcap", state_topic(3))], {"state": FIELDS["state"]}, index=CAMERA)
    both = write(tmp_path / "c.mcap", state_topic(3), json_topic("/grip", [(T0, {"x": 1})]))
    with pytest.raises(dm.McapError, match=r"a\.mcap: this episode has no message on /grip, which the field 'all'"):
        kind([both, whole], {"all": dm.ConcatField(FIELDS["state"], dm.NumericField("/grip", "x"))}, 30)
    path = write(tmp_path / "d.mcap", camera_topic(numbered("h264", 10)), state_topic(90))
    spans = pa.table({"path": [path] * 2, "start_time": [tick(0), tick(60)], "end_time": [tick(9), tick(80)]})
    with pytest.raises(dm.McapError, match=f"d.mcap: the episode from {tick(60)} to {tick(80)} has no message on"):
        kind(spans, FIELDS, 30)


@pytest.mark.filterwarnings("ignore::daft_mcap.McapWarning")
def test_ticks_after_tf_has_died_are_numbered_only_for_a_static_pose(tmp_path):
    pose = (1, 2, 3, 0, 0, 0, 1)
    moving = transforms("/tf", [(tick(n), [("base", "hand", pose)]) for n in range(30)])
    path = write(
        tmp_path / "a.mcap", moving, transforms("/tf_static", [(T0, [("base", "eye", pose)])]), state_topic(120)
    )
    for frame, count in ("hand", 45), ("eye", 120):
        dataset = McapMapDataset(path, {"pose": dm.TransformField("base", frame), "state": FIELDS["state"]}, 30)
        assert ticks_of(dataset) == list(range(count)) and dataset.repeated_samples == 0


@pytest.mark.filterwarnings("ignore::daft_mcap.McapWarning")
def test_a_long_hole_is_searched_once_and_none_of_it_is_decoded_for_that(tmp_path):
    seen = []
    value = dm.CustomField(
        STATE, lambda m: seen.append(1) or (None if 5 < m["position"][0] < 110 else 1), int, max_staleness_s=0
    )
    dataset = McapMapDataset(write_episode(tmp_path / "a.mcap", 120), {"image": FIELDS["image"], "x": value}, 30)
    with measure() as work:
        assert tick_of(dataset[10]) == 110
    seen.clear()
    assert tick_of(dataset[20]) == 110 and work["frames"] == 2 and len(seen) < 50


def test_a_value_that_outlasts_its_silent_topic_keeps_its_ticks(tmp_path):
    goal = ros_topic("/goal", [(T0, trajectory(T0, ["a"], [(0, [0]), (2000, [60])]))])
    slowing = json_topic("/slow", [(tick(n), {"x": n}) for n in [*range(40), 52, 64, 94]])
    path = write(tmp_path / "a.mcap", goal, slowing, state_topic(120))
    for field in dm.TrajectoryField("/goal", max_staleness_s=0.5), dm.NumericField("/slow", "x"):
        fields = {"x": field, "state": FIELDS["state"]}
        rows = [row for row in dm.read_samples(path, fields, 30).to_pylist() if row["x"] is not None]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", dm.McapWarning)
            batch = next(iter(DataLoader(McapMapDataset(path, fields, 30), 120)))
        assert batch["time"].tolist() == [row["time"] for row in rows] and len(rows) > 70
        assert batch["x"].tolist() == [row["x"].tolist() for row in rows]


@pytest.mark.parametrize("kind", KINDS)
def test_numbering_a_sound_remote_recording_takes_one_small_request(tmp_path, kind):
    camera = camera_topic([(n, data + bytes(4000)) for n, data in numbered("h264", 120)])
    state = joints(STATE, [(tick(n), {"elbow": n}) for n in range(1, 120)])
    for name in "abcdefghijkl":
        write(tmp_path / f"{name}.mcap", camera, state, chunk_size=40_000, compression="NONE")
    with WebServer(tmp_path) as server:
        urls = [f"{server.url}/{name}.mcap" for name in "abcdefghijkl"]
        dm.list_topics(urls[-1]).collect()
        planning = len(server.requests), server.bytes_sent
        assert len(kind(urls, FIELDS, 30)) == 12 * 119
        # The first recordings also show what type the fields have.
        last = [request for request in server.requests[planning[0] :] if request.path.endswith("l.mcap")]
    assert len(last) <= planning[0] + 1 and sum(request.sent for request in last) < planning[1] + 1000
