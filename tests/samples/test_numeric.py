import numpy as np
import pytest

import daft_mcap as dm
from tests.support.recordings import SECOND, T0, Topic, blobs, write
from tests.support.robot_topics import header, joint_state, joints, json_topic, ros, ros_topic

pytestmark = pytest.mark.filterwarnings("error::daft_mcap.McapWarning")


def each_second(*values):
    return [(T0 + number * SECOND, value) for number, value in enumerate(values)]


def values(paths, field, **options):
    column = dm.read_samples(paths, {"x": field}, 1, **options).to_pydict()["x"]
    return [None if row is None else row.tolist() for row in column]


def position(**options):
    return dm.NumericField("/joints", "position", **options)


def trajectory(names, *points):
    empty, duration = np.empty(0), ros("builtin_interfaces/Duration", 0, 0)
    listed = [
        ros("trajectory_msgs/JointTrajectoryPoint", np.array(at, float), empty, empty, empty, duration) for at in points
    ]
    return ros("trajectory_msgs/JointTrajectory", header(T0), names, listed)


def test_joints_that_change_order_are_matched_by_name_with_a_warning(tmp_path):
    first = write(tmp_path / "a.mcap", joints("/joints", each_second({"b": 2, "a": 1})))
    second = write(tmp_path / "b.mcap", joints("/joints", each_second({"a": 3, "b": 4}, {"b": 6, "a": 5})))
    with pytest.warns(dm.McapWarning, match=r"b\.mcap.*another order.*\['b', 'a'\]"):
        assert values([first, second], position()) == [[2, 1], [4, 3], [6, 5]]
    assert values([first, second], position(names=["a", "b"])) == [[1, 2], [3, 4], [5, 6]]


def test_an_arm_and_a_gripper_on_one_topic_are_each_held(tmp_path):
    path = write(
        tmp_path / "a.mcap", joints("/joints", each_second({"a": 1}, {"grip": 9}, {"a": 2}, {"a": 3}, {"grip": 8}))
    )
    assert values(path, position()) == [None, [1, 9], [2, 9], [3, 9], [3, 8]]
    assert values(path, position(max_staleness_s=1)) == [None, [1, 9], [2, 9], None, [3, 8]]
    assert values(path, dm.NumericField("/joints", "position[-1]")) == [None, [9], [9], [9], [8]]


def test_a_message_without_names_is_taken_by_place_and_an_empty_one_says_nothing(tmp_path):
    states = (
        joint_state(T0, "ab", [1, 2]),
        joint_state(T0, "", [3, 4]),
        joint_state(T0, "ab", []),
        joint_state(T0, "ab", [np.nan, 6]),
    )
    path = write(tmp_path / "a.mcap", ros_topic("/joints", each_second(*states)))
    np.testing.assert_equal(values(path, position(names=["b", "a"])), [[2, 1], [4, 3], [4, 3], [6, np.nan]])


def test_messages_that_never_name_their_joints_go_by_place(tmp_path):
    path = write(
        tmp_path / "a.mcap", ros_topic("/joints", each_second(joint_state(T0, "", [1, 2]), joint_state(T0, "", [])))
    )
    assert values(path, position()) == [[1, 2], [1, 2]]
    assert dm.compute_stats(path, {"x": position(names=["p", "q"])}, 1)["x"]["names"] == ["p", "q"]
    with pytest.raises(ValueError, match="name no joints"):
        values(path, position(names=["p"]))


def test_named_joints_are_matched_by_name_also_after_a_recording_without_names(tmp_path):
    bare = write(tmp_path / "a.mcap", ros_topic("/joints", each_second(joint_state(T0, "", [1, 2]))))
    named = write(tmp_path / "b.mcap", joints("/joints", each_second({"a": 3, "b": 4}, {"b": 6, "a": 5})))
    assert values([bare, named], position(names=["a", "b"])) == [[1, 2], [3, 4], [5, 6]]
    with pytest.warns(dm.McapWarning, match="another order"):
        assert values([bare, named], position()) == [[1, 2], [3, 4], [5, 6]]


def test_values_that_do_not_fit_their_names_are_left_out_with_a_warning(tmp_path):
    path = write(
        tmp_path / "a.mcap",
        ros_topic("/joints", each_second(joint_state(T0, "ab", [1, 2]), joint_state(T0, "ab", [3]))),
    )
    with pytest.warns(dm.McapWarning, match="1 values for 'position' and 2 names"):
        assert values(path, position()) == [[1, 2], [1, 2]]


def test_joints_that_a_later_recording_lacks_are_null_and_reported(tmp_path):
    first = write(tmp_path / "a.mcap", joints("/joints", each_second({"a": 1, "b": 2})))
    second = write(tmp_path / "b.mcap", joints("/joints", each_second(*[{"a": 3}] * 3)))
    with pytest.warns(dm.McapWarning, match=r"joints \['b'\]"):
        assert values([first, second], position()) == [[1, 2], None, None, None]


def test_selects_take_slices_structs_and_lists_and_are_joined(tmp_path):
    pose = ros("geometry_msgs/Pose", ros("geometry_msgs/Point", 1, 2, 3), ros("geometry_msgs/Quaternion", 4, 5, 6, 7))
    path = write(
        tmp_path / "a.mcap",
        ros_topic("/joints", each_second(joint_state(T0, "abc", [1, 2, 3], [4, 5, 6]))),
        ros_topic("/poses", each_second(ros("geometry_msgs/PoseArray", header(T0), [pose, pose]))),
        ros_topic("/plan", each_second(trajectory(["a", "b"], [1, 2], [3, 4]))),
    )
    cases = {
        ("/joints", "position[0:2]"): [1, 2],
        ("/joints", ("position[::2]", "velocity[1]")): [1, 3, 5],
        ("/poses", "poses[1]"): [1, 2, 3, 4, 5, 6, 7],
        ("/poses", "poses[-1].orientation.w"): [7],
        ("/poses", "poses.position"): [1, 2, 3, 1, 2, 3],
        ("/plan", "points[1].positions"): [3, 4],
        ("/plan", "points[:].positions[1:]"): [2, 4],
    }
    fields = {str(number): dm.NumericField(*case) for number, case in enumerate(cases)}
    (row,) = dm.read_samples(path, fields, 1).to_pylist()
    assert [row[name].tolist() for name in fields] == list(cases.values())
    assert {row[name].dtype for name in fields} == {np.dtype("float32")}


def test_a_trajectory_is_matched_by_name_and_one_with_no_points_is_passed_over(tmp_path):
    plans = trajectory(["a", "b"], [1, 2]), trajectory(["b", "a"], [4, 3]), trajectory(["a", "b"])
    path = write(tmp_path / "a.mcap", ros_topic("/plan", each_second(*plans)))
    assert values(path, dm.NumericField("/plan", "points[0].positions", ["a", "b"])) == [[1, 2], [3, 4], [3, 4]]


def test_a_list_of_named_structs_is_matched_by_name(tmp_path):
    states = [
        {"joints": [{"name": name, "position": at} for name, at in state.items()]}
        for state in ({"a": 1, "b": 2}, {"b": 4.5, "a": 3})
    ]
    path = write(tmp_path / "a.mcap", json_topic("/joints", each_second(*states)))
    assert values(path, dm.NumericField("/joints", "joints.position", ["a", "b"])) == [[1, 2], [3, 4.5]]


def test_json_keys_may_come_and_go_change_order_and_turn_fractional_late(tmp_path):
    first = write(
        tmp_path / "a.mcap",
        json_topic("/j", each_second({"p": {"x": 1, "y": 2}}, {"other": 1}, {"p": {"y": 4, "x": 3}})),
    )
    assert values(first, dm.NumericField("/j", "p")) == [[1, 2], [1, 2], [3, 4]]
    whole = [(T0 + number * 1000, {"v": 1}) for number in range(20_000)]
    whole[7001] = (whole[7001][0], {"v": 0.5})
    late = write(tmp_path / "b.mcap", json_topic("/j", whole), chunk_size=50_000)
    column = dm.read_samples(late, {"v": dm.NumericField("/j", "v")}, index="/j").to_pydict()["v"]
    assert np.flatnonzero(np.concatenate(column) != 1).tolist() == [7001]


def test_values_of_differing_width_are_a_tensor_per_sample_and_null_when_stacked(tmp_path):
    clouds = [
        ros("std_msgs/UInt8MultiArray", ros("std_msgs/MultiArrayLayout", [], 0), np.array(data, np.uint8))
        for data in ([1, 2], [3, 4], [], [5])
    ]
    path = write(tmp_path / "a.mcap", ros_topic("/cloud", each_second(*clouds)))
    assert values(path, dm.NumericField("/cloud", "data", dtype="uint8")) == [[1, 2], [3, 4], [], [5]]
    assert values(path, dm.NumericField("/cloud", "data", match="linear", offsets_s=[0.5])) == [
        [[2, 3]],
        None,
        None,
        None,
    ]
    with pytest.warns(dm.McapWarning, match="differ in width"):
        stacked = values(path, dm.NumericField("/cloud", "data", offsets=[-1, 0]))
    assert stacked == [[[1, 2], [1, 2]], [[1, 2], [3, 4]], None, None]


def test_whole_numbers_stay_exact_and_are_never_wrapped(tmp_path):
    path = write(tmp_path / "a.mcap", ros_topic("/n", each_second(ros("std_msgs/Int64", 2**60 + 1))))
    assert values(path, dm.NumericField("/n", "data", dtype="int64")) == [[2**60 + 1]]
    with pytest.raises(Exception, match="which int32 cannot"):
        values(path, dm.NumericField("/n", "data", dtype="int32"))


def test_a_concat_is_real_where_all_its_parts_are(tmp_path):
    left = joints("/left", each_second({"a": 1}, {"a": 2}, {"a": 3}))
    right = joints("/right", each_second({}, {"a": 7}, {"a": 8}))
    path = write(tmp_path / "a.mcap", left, right)
    field = dm.ConcatField(dm.NumericField("/left", "position"), dm.NumericField("/right", "position"), offsets=[0, 1])
    rows = dm.read_samples(path, {"x": field}, 1).to_pydict()
    assert [row.tolist() for row in rows["x"]] == [[[2, 7], [2, 7]], [[2, 7], [3, 8]], [[3, 8], [3, 8]]]
    assert [row.tolist() for row in rows["mask:x"]] == [[False, True], [True, True], [True, False]]
    assert dm.compute_stats(path, {"x": field}, 1)["x"]["names"] == ["/left.a", "/right.a"]


@pytest.mark.parametrize(
    ("field", "message"),
    [
        (dm.NumericField("/joints", "positon"), "no field 'positon'.*header, name, position, velocity, effort"),
        (dm.NumericField("/joints", "header.stmp"), "no field 'header.stmp'.*stamp, frame_id"),
        (dm.NumericField("/joints", "name"), "not all numbers.*position"),
        (dm.NumericField("/joints", "header[0]"), "not a list"),
        (dm.NumericField("/joints", "position[2]"), "selects none of the joints.*a, b"),
        (dm.NumericField("/joints", "position", ["a", "c"]), "no joint 'c'.*a, b"),
        (dm.NumericField("/joint", "position"), "Close names: /joints"),
        (dm.VideoField("/joints"), "no picture"),
        (dm.CameraInfoField("/joints"), "not calibrations"),
        (dm.TransformField("a", "b", topic="/joints"), "not transforms"),
    ],
)
def test_what_the_recordings_lack_is_an_error_at_the_call_that_lists_what_they_have(tmp_path, field, message):
    path = write(tmp_path / "a.mcap", joints("/joints", each_second({"a": 1, "b": 2})))
    with pytest.raises(ValueError, match=message):
        dm.read_samples(path, {"x": field}, 1)


def test_a_topic_with_no_typed_form_is_an_error_at_the_call(tmp_path):
    with pytest.raises(dm.McapError, match=r"a\.mcap.*encoding 'blob'"):
        dm.read_samples(write(tmp_path / "a.mcap", blobs("/joints", 3)), {"x": position()}, 1)


def test_a_bad_message_raises_or_is_skipped(tmp_path):
    topic = joints("/joints", each_second({"a": 1}, {"a": 2}, {"a": 3}))
    topic.messages[1] = (T0 + SECOND, topic.messages[1][1][:15])
    path = write(tmp_path / "a.mcap", topic)
    with pytest.raises(dm.McapError, match=r"a\.mcap.*/joints.*cannot be decoded"):
        values(path, position())
    with pytest.warns(dm.McapWarning, match="left out"):
        assert values(path, position(), on_error="skip") == [[1], None, [3]]


def test_a_recording_whose_topic_is_absent_or_empty_has_a_null_field(tmp_path):
    clock = json_topic("/clock", each_second({"n": 1}))
    state = joints("/joints", each_second({"a": 1}))
    empty = Topic(**{**vars(state), "messages": []})
    paths = [write(tmp_path / f"{number}.mcap", clock, *more) for number, more in enumerate([[], [empty], [state]])]
    rows = dm.read_samples(paths, {"x": position(), "n": dm.NumericField("/clock", "n")}, 1).to_pydict()
    assert rows["x"][:2] == [None, None] and rows["x"][2].tolist() == [1]
    assert rows["mask:x"] == [False, False, True]


def test_real_imu_samples_equal_what_rosbags_reads(shared_data):
    from rosbags.typesys import Stores, get_typestore

    from tests.support.recordings import oracle_messages

    path = shared_data / "recordings" / "kleinkram_imu_ros1.mcap"
    (topic,) = {row["topic"] for row in dm.list_topics(path).to_pylist() if row["schema_name"] == "sensor_msgs/Imu"}
    store = get_typestore(Stores.ROS1_NOETIC)
    sent = {
        time: store.deserialize_ros1(data, "sensor_msgs/msg/Imu")
        for name, time, _, _, data in oracle_messages(path)
        if name == topic
    }
    field = dm.NumericField(topic, ["linear_acceleration", "orientation.w"], dtype="float64")
    rows = dm.read_samples(path, {"x": field}, index=topic).to_pylist()
    assert len(rows) >= len(sent) > 0
    for row in rows:
        push, turn = sent[row["time"]].linear_acceleration, sent[row["time"]].orientation
        assert row["x"].tolist() == [push.x, push.y, push.z, turn.w]
