"""How much is read to find a message that was sent long ago."""

import cloudpickle
import numpy as np
import pyarrow as pa
import pytest
from daft import col
from mcap.writer import IndexType

import daft_mcap as dm
from daft_mcap import work
from daft_mcap.container import Reader
from daft_mcap.dataframe.samples import sample_frame
from daft_mcap.samples.opening import open_sampler, sampling
from daft_mcap.samples.resume import remainder
from daft_mcap.scan.arguments import scan_options
from daft_mcap.scan.episodes import open_catalog
from daft_mcap.storage import StorageOptions
from tests.support.recordings import SECOND, T0, blobs, write
from tests.support.robot_topics import MS, joints, texts, transforms

MINUTES = 5
STATE = dm.NumericField("/joints", "position", ["a"])
TASK = dm.CustomField("/task", lambda message: message["data"], str)
POSE = [1, 0, 0, 0, 0, 0, 1]


@pytest.fixture(scope="module")
def topics():
    times = [T0 + step * 200 * MS for step in range(MINUTES * 300)]
    return (
        joints("/joints", [(T0, {"grip": 7}), *((time, {"a": step}) for step, time in enumerate(times))]),
        texts("/task", [(T0, "pick")]),
        transforms("/tf_static", [(T0, [("hand", "lens", POSE)])]),
        transforms("/tf", [(time, [("world", "hand", POSE)]) for time in times]),
    )


@pytest.fixture
def path(topics, tmp_path):
    """A new file for each test, so that none finds its chunks cached."""
    return write(tmp_path / "a.mcap", *topics, chunk_size=2000)


def opened(paths, fields, **arguments):
    catalog = open_catalog(paths, scan_options(StorageOptions()))
    return open_sampler(sampling(fields, **arguments), catalog), catalog


@pytest.fixture
def loads(monkeypatch):
    """The chunks that readers ask for, whether or not a cache still has them."""
    asked, load = [], Reader.load

    def counted(self, numbers):
        asked.extend(number for number in numbers.tolist() if number not in self._chunks)
        return load(self, numbers)

    monkeypatch.setattr(Reader, "load", counted)
    return asked


def test_what_was_sent_minutes_ago_is_found_by_the_index(path, loads):
    fields = {"state": STATE, "task": TASK, "pose": dm.TransformField("world", "lens")}
    rows = dm.read_samples(path, fields, 1).where(col("time") == T0 + 200 * SECOND)
    loads.clear()
    (row,) = rows.to_pylist()
    assert (row["state"].tolist(), row["task"], row["pose"][0]) == ([1000], "pick", 2)
    assert len(loads) <= 5


@pytest.mark.parametrize("options", [{}, {"index_types": IndexType.CHUNK}])
def test_what_the_index_cannot_find_is_looked_for_once_and_not_in_every_task(topics, tmp_path, loads, options):
    path = write(tmp_path / "a.mcap", *topics, chunk_size=2000, **options)
    sampler, catalog = opened(path, {"state": dm.NumericField("/joints", "position"), "task": TASK}, rate_hz=1)
    (episode,) = catalog.episodes
    loads.clear()
    for times in np.split(sampler.rows(episode)[:], 20):
        fields = cloudpickle.loads(cloudpickle.dumps(sampler)).resolve(episode, times, Reader(episode.recording))
        assert (fields["state"].values[:, 0] == 7).all() and set(fields["task"].values) == {"pick"}
    assert len(loads) < (5.5 if options else 2.5) * len(episode.recording.chunks)


def test_ticks_and_ids_follow_from_the_summary_alone(path):
    rows = dm.read_samples(path, {"state": STATE, "task": TASK}, 30)
    with work.measure() as done:
        assert len(rows.select("row_id").to_pydict()["row_id"]) == MINUTES * 60 * 30 - 5
    assert done["chunks"] == 0


def test_a_look_back_crosses_the_splits_of_a_bag(tmp_path):
    write(tmp_path / "bag_0.mcap", texts("/task", [(T0, "pick")]), joints("/joints", [(T0, {"a": 0})]))
    write(tmp_path / "bag_1.mcap", joints("/joints", [(T0 + 2 * SECOND, {"a": 2})]))
    fields = {"state": dm.NumericField("/joints", "position", match="linear"), "task": TASK}
    rows = dm.read_samples(tmp_path, fields, 1, merge_splits=True, task_bytes=1).to_pydict()
    assert (np.ravel(rows["state"]).tolist(), rows["task"]) == ([0, 1, 2], ["pick"] * 3)


def test_an_episode_between_two_messages_of_a_slow_topic_has_its_ticks(tmp_path):
    slow = texts("/task", [(T0, "pick"), (T0 + 9 * SECOND, "place")])
    path = write(tmp_path / "a.mcap", slow, blobs("/fast", 900), chunk_size=1000)
    episodes = pa.table({"path": [path], "start_time": [T0 + 4 * SECOND], "end_time": [T0 + 6 * SECOND]})
    assert dm.read_samples(episodes, {"task": TASK}, 1).to_pydict()["task"] == ["pick"] * 2


def test_a_message_latched_at_time_zero_makes_no_ticks_in_between(tmp_path):
    path = write(
        tmp_path / "a.mcap", texts("/task", [(1, "pick")]), joints("/joints", [(T0, {"a": 0}), (T0 + SECOND, {"a": 1})])
    )
    assert dm.read_samples(path, {"task": TASK, "state": STATE}, 100).to_pydict()["task"] == ["pick"] * 101
    assert dm.read_samples(path, {"task": TASK, "state": STATE}, 100, window=dm.WindowSpec(0.5)).count_rows() == 3


@pytest.mark.parametrize("ticks", [{"rate_hz": 3}, {"index": "/joints"}, {"rate_hz": 5, "window": dm.WindowSpec(2, 1)}])
def test_a_streamed_episode_and_lone_samples_equal_the_dataframe(path, ticks, monkeypatch):
    monkeypatch.setattr("daft_mcap.samples.ticks._STRETCH_BYTES", 100_000)
    fields = {"x": dm.NumericField("/joints", "position", offsets=[-2, 3], match="nearest", names=["a"])}
    expected = dm.read_samples(path, fields, **ticks).to_pydict()
    sampler, catalog = opened(path, fields, **ticks)
    (episode,) = catalog.episodes
    parts, rows = list(sampler.stream(episode)), sampler.rows(episode)
    assert len(parts) > 3
    np.testing.assert_array_equal(np.concatenate([part["x"].values for _, part in parts]), expected["x"])
    assert sampler.row_ids(episode, rows) == expected["row_id"]
    for row in (0, 77, len(rows) - 1):
        lone = sampler.resolve(episode, rows[row : row + 1], Reader(episode.recording))["x"]
        np.testing.assert_equal((lone.value(0), lone.mask[0]), (expected["x"][row], expected["mask:x"][row]))


def test_finished_rows_are_left_out_of_the_plan_and_their_chunks_are_not_fetched(path, loads):
    arguments = {"rate_hz": 10, "window": dm.WindowSpec(3.2)}
    every = dm.read_samples(path, {"state": STATE}, **arguments).to_pydict()
    todo = [0, 40, 41, len(every["row_id"]) - 1]
    finished = set(np.delete(every["row_id"], todo))
    sampler, catalog = opened(path, {"state": STATE}, **arguments)
    loads.clear()
    resumed = remainder(sampler, catalog, lambda ids: np.array([one in finished for one in ids]))
    rows = sample_frame(sampler, resumed.catalog).to_pydict()
    assert (resumed.rows, resumed.pending) == (len(every["row_id"]), 4)
    np.testing.assert_equal(rows, {name: [column[row] for row in todo] for name, column in every.items()})
    assert len(loads) < len(catalog.episodes[0].recording.chunks) / 10
    nothing = remainder(sampler, catalog, lambda ids: np.ones(len(ids), bool))
    assert (nothing.pending, sample_frame(sampler, nothing.catalog).to_pydict()) == (0, {name: [] for name in every})
