"""`TrajectoryField`, against what a joint trajectory controller does with the same messages."""

import random

import numpy as np
import pyarrow.parquet as pq
import pytest
from rosbags.typesys import Stores, get_typestore

import daft_mcap as dm
from tests.support.recordings import SECOND, T0, Topic, write
from tests.support.robot_topics import MS, joints, ros_topic, trajectory


def recording(folder, sent, seconds=4, **options):
    """`sent` are `(millisecond logged, stamp, names, points)`."""
    goals = ros_topic("/goal", [(T0 + when * MS, trajectory(*rest)) for when, *rest in sent])
    state = joints("/state", [(T0 + n * 100 * MS, {"s": n}) for n in range(10 * seconds + 1)])
    return write(folder / "a.mcap", goals, state, **{"chunk_size": 600, **options})


def commanded(path, rate_hz=2, clock="log", task_bytes=None, **options):
    fields = {"x": dm.TrajectoryField("/goal", dtype="float64", **options)}
    values = dm.read_samples(path, fields, rate_hz, clock=clock, task_bytes=task_bytes).to_pydict()["x"]
    return [None if value is None else value.round(9).squeeze().tolist() for value in values]


RAMP = [(0, [0]), (1000, [10]), (2000, [30])]


@pytest.mark.parametrize("stamp", [0, T0 + 500 * MS, 12 * SECOND], ids=["zero", "now", "simulated"])
def test_a_trajectory_is_followed_from_its_start_and_its_last_point_held(tmp_path, stamp):
    assert commanded(recording(tmp_path, [(500, stamp, "a", RAMP)])) == [None, 0, 5, 10, 20, 30, 30, 30, 30]


def test_a_newer_trajectory_replaces_the_older_from_its_own_start(tmp_path):
    sent = [(0, 0, "a", RAMP), (200, T0 + 1500 * MS, "a", [(0, [-1]), (1000, [-3])])]
    assert commanded(recording(tmp_path, sent)) == [0, 5, 10, -1, -2, -3, -3, -3, -3]


def test_a_trajectory_that_is_overtaken_before_its_start_never_runs(tmp_path):
    sent = [(0, 0, "a", RAMP), (100, T0 + 3 * SECOND, "a", [(0, [-1])]), (1000, 0, "a", [(0, [7])])]
    assert commanded(recording(tmp_path, sent)) == [0, 5, 7, 7, 7, 7, 7, 7, 7]


def test_a_trajectory_stamped_in_the_past_is_joined_on_its_way(tmp_path):
    path = recording(tmp_path, [(900, T0, "a", RAMP)])
    assert commanded(path)[:4] == [None, None, 10, 20]
    assert commanded(path, clock="header")[:4] == [0, 5, 10, 20]


def test_the_way_to_a_first_point_begins_at_the_last_command_and_is_unknown_without_one(tmp_path):
    sent = [(0, 0, "a", [(1000, [10])]), (2000, 0, "a", [(2000, [30])]), (3000, 0, "a", [(1000, [0])])]
    assert commanded(recording(tmp_path, sent)) == [None, None, 10, 10, 10, 15, 20, 10, 0]


def test_joints_go_by_name_and_those_left_out_keep_their_trajectory(tmp_path):
    sent = [(0, 0, "ab", [(0, [0, 0]), (2000, [4, 8])]), (1000, 0, "b", [(0, [1])]), (2000, 0, "ba", [(0, [5, 6])])]
    path = recording(tmp_path, sent)
    assert commanded(path)[:5] == [[0, 0], [1, 2], [2, 1], [3, 1], [6, 5]]
    assert commanded(path, names=["b", "a"])[3] == [1, 3]
    with pytest.raises(ValueError, match=r"no joint 'c'.* a, b"):
        commanded(path, names=["c"])


@pytest.mark.parametrize("points", [[(0, [1, 2])], [(500, [1]), (500, [2])]])
def test_a_trajectory_that_a_controller_refuses_changes_nothing(tmp_path, points):
    path = recording(tmp_path, [(0, 0, "a", RAMP), (600, 0, "a", points), (700, 0, "a", [])])
    with pytest.warns(dm.McapWarning, match="a controller refuses"):
        assert commanded(path)[:5] == [0, 5, 10, 20, 30]


def test_points_without_positions_are_masked(tmp_path):
    sent = [(0, 0, "a", RAMP), (1000, 0, "a", [(0, []), (500, [])]), (2000, 0, "a", [(0, [1])])]
    assert commanded(recording(tmp_path, sent))[:5] == [0, 5, None, None, 1]


def test_an_empty_trajectory_stops_a_ros_1_controller(tmp_path):
    store, kind = get_typestore(Stores.ROS1_NOETIC), "trajectory_msgs/msg/JointTrajectory"
    store.register({name: get_typestore(Stores.ROS2_HUMBLE).fielddefs[name] for name in (kind, f"{kind}Point")})
    messages = []
    for when, points in [(0, RAMP), (1500, []), (1600, []), (3000, [(1000, [0])]), (4000, [])]:
        message = trajectory(0, "a" if points else "", points)
        message.header = store.types["std_msgs/msg/Header"](0, message.header.stamp, "")
        messages.append((T0 + when * MS, bytes(store.serialize_ros1(message, kind))))
    schema = store.generate_msgdef(kind)[0].encode()
    topic = Topic("/goal", messages, "trajectory_msgs/JointTrajectory", "ros1", schema, "ros1msg")
    assert commanded(write(tmp_path / "a.mcap", topic)) == [0, 5, 10, 20, 20, 20, 20, 10, 0]


def test_staleness_counts_from_the_last_point(tmp_path):
    path = recording(tmp_path, [(0, 0, "a", RAMP)])
    assert commanded(path, max_staleness_s=0.5) == [0, 5, 10, 20, 30, 30, None, None, None]


@pytest.mark.parametrize("seed", range(4))
def test_streamed_goals_equal_a_controller_stepped_through_them_at_any_task_size(tmp_path, seed):
    rng, sent = random.Random(seed), [(0, 0, "a", [(0, [0.0])])]
    for when in range(20, 4000, 20):
        times = [100] if seed % 2 else sorted(rng.sample(range(0, 200, 10), rng.randint(1, 3)))
        stamp = 0 if seed % 2 else rng.choice([0, T0 + (when + rng.randrange(-30, 90)) * MS])
        sent.append((when, stamp, "a", [(after, [rng.random()]) for after in times]))
    knots = [(0, 0.0)]
    for when, stamp, _, points in sent[1:]:
        stamp = (stamp - T0) / MS if stamp else when
        start, own = max(stamp, when), [(stamp + after, value) for after, (value,) in points]
        before = np.interp(start - 1e-9, *zip(*knots, strict=True))
        now = before if own[0][0] > start else np.interp(start, *zip(*own, strict=True))
        knots = [knot for knot in knots if knot[0] < start - 1e-6] + [(start - 1e-6, before), (start, now)]
        knots += [knot for knot in own if knot[0] > start]
    path = recording(tmp_path, sent)
    whole = commanded(path, 25)
    np.testing.assert_allclose(whole, np.interp(np.arange(101) * 40, *zip(*knots, strict=True)), atol=1e-5)
    assert commanded(path, 25, task_bytes=2000) == whole


def test_a_trajectory_is_a_vector_like_any_other(tmp_path):
    path = recording(tmp_path, [(0, 0, "a", RAMP)], seconds=2)
    action, state = dm.TrajectoryField("/goal"), dm.NumericField("/state", "position")
    both = {"x": dm.ConcatField(action, state, offsets=[0, 1], match="linear")}
    rows = dm.read_samples(path, both, 2).to_pylist()
    assert rows[1]["x"].tolist() == [[5, 5], [10, 10]] and rows[-1]["mask:x"].tolist() == [True, False]
    stats = dm.compute_stats(path, {"x": action}, 2)["x"]
    assert stats["names"] == ["a"] and stats["mean"].tolist() == [13]
    dm.write_lerobot(path, {"state": state, "action": action}, tmp_path / "out", fps=2, task="reach")
    assert pq.read_table(tmp_path / "out" / "data")["action"].to_pylist() == [0, 5, 10, 20, 30]


def test_both_datasets_follow_a_trajectory(tmp_path):
    datasets = pytest.importorskip("daft_mcap.torch")
    path, fields = recording(tmp_path, [(0, 0, "a", RAMP)], seconds=2), {"x": dm.TrajectoryField("/goal")}
    mapped = datasets.McapMapDataset(path, fields, 2)
    assert [mapped[n]["x"].item() for n in range(len(mapped))] == [0, 5, 10, 20, 30]
    assert sorted(one["x"].item() for one in datasets.McapIterableDataset(path, fields, 2)) == [0, 5, 10, 20, 30]


def test_other_messages_are_refused_by_name(tmp_path):
    with pytest.raises(ValueError, match="not trajectories"):
        dm.read_samples(recording(tmp_path, [(0, 0, "a", RAMP)]), {"x": dm.TrajectoryField("/state")}, 2)
