"""`CameraInfoField` gives the intrinsics of the pictures that are read."""

import numpy as np
import pytest

import daft_mcap as dm
from tests.support.pictures import numbered
from tests.support.recordings import T0, video_topic, write
from tests.support.robot_topics import camera_info, json_topic, ros_topic

K, P = [[50, 0, 24], [0, 51, 8], [0, 0, 1]], [[40, 0, 23, -4], [0, 41, 7, 0], [0, 0, 1, 0]]
RECTIFIED = [row[:3] for row in P]


def intrinsics(folder, cameras, foxglove=False, **options):
    info = camera_info(T0, (16, 48), K)
    info.p = np.array(P, np.float64).ravel()
    topic = ros_topic("/cam/camera_info", [(T0, info)])
    if foxglove:
        topic = json_topic(topic.name, [(T0, {"width": 48, "height": 16, "K": info.k.tolist(), "P": info.p.tolist()})])
    ((_, picture),) = numbered("jpeg", 1, size=(16, 48))
    path = write(folder / "a.mcap", topic, *(video_topic([(T0, picture)], name) for name in cameras))
    fields = {name: dm.VideoField(name) for name in cameras} | {"k": dm.CameraInfoField(topic.name, **options)}
    return dm.read_samples(path, fields, 1).select("k").to_pydict()["k"][0].tolist()


@pytest.mark.parametrize(
    ("cameras", "expected"),
    [
        ([], K),
        (["/cam/image_raw"], K),
        (["/cam/image_rect"], RECTIFIED),
        (["/cam/image_rect_color/compressed", "/other/image_raw"], RECTIFIED),
        (["/cam/image_color", "/cam/depth/image_rect_raw", "/other/image_rect"], K),
    ],
)
def test_the_intrinsics_follow_the_camera_in_the_same_namespace(tmp_path, cameras, expected):
    assert intrinsics(tmp_path, cameras) == expected


@pytest.mark.parametrize("foxglove", [False, True])
def test_rectified_decides_where_it_is_given(tmp_path, foxglove):
    assert intrinsics(tmp_path, ["/cam/image_raw"], foxglove, rectified=True) == RECTIFIED
    assert intrinsics(tmp_path, ["/cam/image_rect"], foxglove, rectified=False) == K


def test_raw_and_rectified_pictures_together_need_a_choice(tmp_path):
    with pytest.raises(ValueError, match="rectified=True or rectified=False"):
        intrinsics(tmp_path, ["/cam/image_raw", "/cam/image_rect"])
