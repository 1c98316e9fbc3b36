import numpy as np
import pytest

import daft_mcap as dm
from tests.support.recordings import SECOND, T0, write
from tests.support.robot_topics import joint_state, json_topic, ros_topic


def values(paths, field):
    return [np.asarray(one).tolist() for one in dm.read_samples(paths, {"x": field}, 1).to_pydict()["x"]]


def detections(path, names):
    objects = [{"name": name, "score": index + 0.5} for index, name in enumerate(names)]
    return write(path, json_topic("/seen", [(T0 + step * SECOND, {"objects": objects}) for step in range(2)]))


@pytest.mark.parametrize("names", [["cup", "cup", "box"], ["", "", ""]])
def test_values_that_share_a_name_are_taken_by_index(tmp_path, names):
    path = detections(tmp_path / "a.mcap", names)
    assert values(path, dm.NumericField("/seen", "objects.score")) == [[0.5, 1.5, 2.5]] * 2
    assert values(path, dm.NumericField("/seen", "objects[0].score")) == [[0.5]] * 2


def test_a_name_that_stands_for_two_values_cannot_be_chosen(tmp_path):
    path = detections(tmp_path / "a.mcap", ["cup", "cup", "box"])
    assert values(path, dm.NumericField("/seen", "objects.score", names=["box"])) == [[2.5]] * 2
    with pytest.raises(dm.McapError, match=r"a\.mcap.*several values.*'cup'"):
        values(path, dm.NumericField("/seen", "objects.score", names=["cup"]))


def test_a_message_with_no_objects_does_not_keep_the_last_ones(tmp_path):
    cups = [{"name": "cup", "score": 0.5}, {"name": "cup", "score": 1.5}]
    path = write(tmp_path / "a.mcap", json_topic("/seen", [(T0, {"objects": cups}), (T0 + SECOND, {"objects": []})]))
    assert values(path, dm.NumericField("/seen", "objects.score")) == [[0.5, 1.5], []]


@pytest.mark.filterwarnings("ignore:.*in another order")
def test_a_joint_that_is_listed_twice_with_one_value_is_one_joint(tmp_path):
    state = joint_state(T0, ["a", "b", "a"], [1, 2, 1])
    path = write(tmp_path / "a.mcap", ros_topic("/joints", [(T0, state)]))
    assert values(path, dm.NumericField("/joints", "position")) == [[1, 2]]
