"""Values go by name wherever a message names them."""

import pytest

import daft_mcap as dm
from tests.support.recordings import SECOND, T0, write
from tests.support.robot_topics import header, joint_state, joints, json_topic, ros, ros_topic, trajectory

pytestmark = pytest.mark.filterwarnings("ignore:.*another order")


def values(paths, select, names=None, **options):
    column = dm.read_samples(paths, {"x": dm.NumericField("/joints", select, names)}, 1, **options).to_pydict()["x"]
    return [None if value is None else value.tolist() for value in column]


def labels(paths, select, names=None):
    return dm.compute_stats(paths, {"x": dm.NumericField("/joints", select, names)}, 1)["x"]["names"]


def runs(folder, make, *messages):
    return [write(folder / f"run{n}.mcap", make("/joints", [(T0, one)])) for n, one in enumerate(messages)]


def dynamic(**state):
    """As control_msgs/DynamicJointState."""
    listed = [{"interface_names": list(own), "values": list(own.values())} for own in state.values()]
    return {"joint_names": list(state), "interface_values": listed}


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_joint_that_the_first_recording_lacks_is_an_error_that_lists_both_sets(tmp_path, on_error):
    paths = runs(tmp_path, joints, {"a": 1}, {"a": 2, "grip": 3})
    with pytest.raises(dm.McapError, match=r"run1\.mcap.*\['a', 'grip'\].*\['a'\].*names="):
        values(paths, "position", on_error=on_error)
    assert values(paths, "position", ["a"]) == [[1], [2]]


def test_a_trajectorys_further_joint_is_an_error_too(tmp_path):
    paths = runs(tmp_path, ros_topic, trajectory(0, "a", [(0, [1])]), trajectory(0, "ab", [(0, [1, 2])]))
    with pytest.raises(dm.McapError, match=r"\['a', 'b'\].*\['a'\].*names="):
        dm.read_samples(paths, {"x": dm.TrajectoryField("/joints")}, 1).collect()


def test_nested_values_go_by_the_names_of_joints_and_interfaces(tmp_path):
    first = dynamic(arm={"position": 1, "velocity": 2}, grip={"position": 3})
    paths = runs(tmp_path, json_topic, first, dynamic(grip={"position": 3}, arm={"velocity": 2, "position": 1}))
    every = "interface_values.values"
    assert values(paths, every) == [[1, 2, 3]] * 2
    assert labels(paths, every) == ["arm/position", "arm/velocity", "grip/position"]
    assert values(paths, every, ["grip", "arm"]) == [[3, 1, 2]] * 2
    assert values(paths, every, ["arm/velocity"]) == [[2]] * 2
    assert values(paths, f"{every}[0]") == [[1, 3]] * 2 and labels(paths, f"{every}[0]") == ["arm", "grip"]
    assert values(paths, "interface_values[0].values") == [[1, 2]] * 2
    with pytest.raises(ValueError, match="no joint 'leg'"):
        values(paths, every, ["leg"])


def test_the_dynamic_joint_states_of_two_runs_agree(shared_data):
    field = dm.NumericField("/dynamic_joint_states", "interface_values.values", ["shoulder", "elbow", "wrist"])
    rows = dm.read_samples(shared_data / "cases" / "dynamic_joint_states_order", {"x": field}, 10).to_pydict()
    assert len(set(rows["path"])) == 2 and {tuple(value) for value in rows["x"]} == {(1, 2, 3)}


def test_structs_beside_names_go_by_name(tmp_path):
    def state(**at):
        still = ros("geometry_msgs/Quaternion", 0, 0, 0, 1)
        poses = [ros("geometry_msgs/Transform", ros("geometry_msgs/Vector3", x, -x, 0), still) for x in at.values()]
        return ros("sensor_msgs/MultiDOFJointState", header(T0), list(at), poses, [], [])

    paths = runs(tmp_path, ros_topic, state(base=1, head=2), state(head=2, base=1))
    assert values(paths, "transforms.translation") == [[1, -1, 0, 2, -2, 0]] * 2
    assert values(paths, "transforms.translation.x", ["head", "base"]) == [[2, 1]] * 2
    assert labels(paths, "transforms", ["head"])[::3] == ["head/translation.x", "head/rotation.x", "head/rotation.w"]


def test_nested_values_of_named_structs_go_by_name(tmp_path):
    bodies = [{"name": name, "pose": {"at": at}} for name, at in (("cup", [1, 2]), ("lid", [3, 4]))]
    paths = runs(tmp_path, json_topic, {"bodies": bodies}, {"bodies": bodies[::-1]})
    assert values(paths, "bodies.pose.at") == [[1, 2, 3, 4]] * 2
    assert values(paths, "bodies.pose.at[1]", ["lid"]) == [[4]] * 2


def test_a_group_that_names_its_own_joints_goes_by_those(tmp_path):
    arms = [
        {"arms": [{"name": "left", "joint_names": n, "q": q}]} for n, q in ((["a", "b"], [1, 2]), (["b", "a"], [2, 1]))
    ]
    assert values(runs(tmp_path, json_topic, *arms), "arms[0].q", ["b"]) == [[2]] * 2


def test_all_points_of_a_trajectory_are_never_taken_in_another_order(tmp_path):
    points = [(0, [1, 2]), (100, [3, 4])]
    paths = runs(tmp_path, ros_topic, trajectory(0, "ab", points), trajectory(0, "ba", points))
    assert values(paths[0], "points.positions") == [[1, 2, 3, 4]]
    with pytest.raises(dm.McapError, match=r"run1\.mcap.*another order.*TrajectoryField"):
        values(paths, "points.positions")
    with pytest.raises(ValueError, match="names cannot choose"):
        values(paths, "points.positions", list("wxyz"))


@pytest.mark.parametrize(
    ("topic", "select", "names", "message"),
    [
        (ros_topic("/joints", [(T0, joint_state(T0, "abc", [1, 2]))]), "position", "ba", "names cannot choose"),
        (json_topic("/joints", [(T0, {"at": {"x": 1, "y": 2}})]), "at", "yx", "only label"),
        (json_topic("/joints", [(T0, {"q": [1]}), (T0 + SECOND, {"q": [1, 2]})]), "q", "ab", "a varying number"),
    ],
)
def test_names_that_cannot_be_honoured_are_an_error(tmp_path, topic, select, names, message):
    with pytest.raises(ValueError, match=message):
        values(write(tmp_path / "a.mcap", topic), select, list(names))


def test_nested_values_that_do_not_fit_their_names_are_never_taken_by_place(tmp_path):
    good = dynamic(a={"position": 1}, b={"position": 2})
    sent = [(T0, good), (T0 + SECOND, {**dynamic(b={"position": 7}, a={"position": 8}), "joint_names": ["b"]})]
    with pytest.warns(dm.McapWarning, match="left out"):
        found = values(write(tmp_path / "a.mcap", json_topic("/joints", sent)), "interface_values.values")
    assert found == [[1, 2]] * 2
