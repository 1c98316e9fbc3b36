"""Poses and intrinsics, against 4×4 matrices and against the pixels themselves."""

import numpy as np
import pyarrow as pa
import pytest

import daft_mcap as dm
from tests.support.pictures import still
from tests.support.recordings import SECOND, T0, video_topic, write
from tests.support.robot_topics import MS, camera_info, json_topic, ros_topic, transforms

pytestmark = pytest.mark.filterwarnings("error::daft_mcap.McapWarning")


def matrix(pose):
    """By Rodrigues' formula."""
    axis, angle = np.array(pose[3:6], float), 2 * np.arctan2(np.linalg.norm(pose[3:6]), pose[6])
    x, y, z = axis / (np.linalg.norm(axis) or 1)
    cross, result = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]]), np.eye(4)
    result[:3, :3] += np.sin(angle) * cross + (1 - np.cos(angle)) * cross @ cross
    result[:3, 3] = pose[:3]
    return result


def turned(angle, x=0.0, y=0.0, z=0.0):
    return [x, y, z, 0, 0, np.sin(angle / 2), np.cos(angle / 2)]


def poses(paths, target, source, rate_hz=1, task_bytes=None, **options):
    field = dm.TransformField(target, source, dtype="float64", **options)
    return dm.read_samples(paths, {"pose": field}, rate_hz, task_bytes=task_bytes).to_pydict()["pose"]


@pytest.mark.parametrize("task_bytes", [None, 1])
def test_a_pose_follows_the_tree_as_it_stands_at_each_tick(tmp_path, task_bytes):
    rng = np.random.default_rng(0)

    def link(parent, child):
        return parent, child, rng.normal(size=7).tolist()

    static = [(T0, [link("/world", "table")]), (T0 + SECOND, [link("hand", "camera")])]
    moving = [
        (T0 + step * 300 * MS, [link("world", "base"), link("base", "hand")][step % 3 > 0 :]) for step in range(40)
    ]
    moving += [(T0 + 2 * SECOND, [link("table", "cube")]), (T0 + 7 * SECOND, [link("hand", "cube")])]
    moving.sort(key=lambda message: message[0])
    path = write(tmp_path / "a.mcap", transforms("/tf_static", static), transforms("/tf", moving), chunk_size=600)

    def in_world(frame, time):
        if frame == "world":
            return np.eye(4)
        known = static + [message for message in moving if message[0] <= time]
        sent = [one for _, links in known for one in links if one[1] == frame]
        return in_world(sent[-1][0].lstrip("/"), time) @ matrix(sent[-1][2]) if sent else np.full((4, 4), np.nan)

    for target, source in [("camera", "cube"), ("base", "camera"), ("camera", "/world")]:
        found = poses(path, target, source, task_bytes=task_bytes)
        assert len(found) == 12
        for second, pose in enumerate(found):
            ends = [in_world(frame.lstrip("/"), T0 + second * SECOND) for frame in (target, source)]
            if np.isnan(ends).any():
                assert pose is None
            else:
                np.testing.assert_allclose(matrix(pose), np.linalg.inv(ends[0]) @ ends[1], atol=1e-9)


def test_a_rotation_is_interpolated_along_the_shorter_arc_at_an_even_rate(tmp_path):
    ends = [(T0, [("a", "b", turned(2.5))]), (T0 + SECOND, [("a", "b", turned(4.5 - 2 * np.pi, x=4))])]
    found = poses(write(tmp_path / "a.mcap", transforms("/tf", ends)), "a", "b", 4, match="linear")
    np.testing.assert_allclose(
        [matrix(pose) for pose in found], [matrix(turned(2.5 + step / 2, x=step)) for step in range(5)], atol=1e-9
    )


def test_only_moving_links_go_stale_and_each_counts_at_its_own_stamp(tmp_path):
    static = transforms("/tf_static", [(T0, [("b", "c", turned(0, y=1), 0)])])
    moving = [
        (T0 + second * SECOND, [("a", "b", turned(0, x=second), T0 + (second - 1) * SECOND)]) for second in (1, 2, 5)
    ]
    path = write(tmp_path / "a.mcap", static, transforms("/tf", moving))
    found = poses(path, "a", "c", clock="header", max_staleness_s=1)
    assert [pose if pose is None else pose[:2].tolist() for pose in found] == [
        [1, 1],
        [2, 1],
        [2, 1],
        None,
        [5, 1],
        [5, 1],
    ]


def test_foxgloves_transforms_are_read_too(tmp_path):
    message = {
        "parent_frame_id": "a",
        "child_frame_id": "b",
        "translation": {"x": 1, "y": 2, "z": 3},
        "rotation": {"x": 0, "y": 0, "z": 0, "w": 1},
    }
    path = write(
        tmp_path / "a.mcap", json_topic("/one", [(T0, message)]), json_topic("/many", [(T0, {"transforms": [message]})])
    )
    for topic in ("/one", "/many"):
        assert poses(path, "b", "a", topic=topic)[0].tolist() == [-1, -2, -3, 0, 0, 0, 1]


def test_an_unknown_frame_is_an_error_that_lists_the_frames(tmp_path):
    path = write(tmp_path / "a.mcap", transforms("/tf", [(T0, [("world", "base", turned(0))])]))
    with pytest.raises(ValueError, match=r"no frame 'bass'.*base, world"):
        dm.read_samples(path, {"pose": dm.TransformField("world", "bass")}, 1)


def test_frames_that_are_not_connected_give_nulls_and_a_warning(tmp_path):
    links = [("a", "b", turned(0)), ("c", "d", turned(0)), ("e", "e", turned(0))]
    path = write(tmp_path / "a.mcap", transforms("/tf", [(T0, links), (T0 + 2 * SECOND, links)]))
    with pytest.warns(dm.McapWarning, match="no links join 'b' to 'd'"):
        assert poses(path, "b", "d") == [None] * 3


@pytest.mark.parametrize(
    ("resize", "fit", "binning", "region"),
    [
        (None, "stretch", 0, (0, 0, 0, 0)),
        ((50, 70), "stretch", 0, (0, 0, 0, 0)),
        ((64, 64), "crop", 0, (0, 0, 0, 0)),
        ((41, 100), "crop", 0, (0, 0, 0, 0)),
        ((64, 64), "pad", 0, (0, 0, 0, 0)),
        ((41, 100), "pad", 0, (0, 0, 0, 0)),
        ((64, 64), "pad", 2, (40, 20, 240, 400)),
    ],
)
def test_a_projected_point_lands_on_its_pixel(tmp_path, resize, fit, binning, region):
    """The static link and the calibration are sent once, a minute before the episode, and stamped 0."""
    scale, start = binning or 1, T0 + 60 * SECOND
    sensor = np.array([[150.0 * scale, 0, 98 * scale + region[0]], [0, 140 * scale, 61 * scale + region[1]], [0, 0, 1]])
    mount, point = turned(0.3, 0.1, 0, 0.2), np.array([0.25, 0.1, 2, 1])
    moves = [(start + second * SECOND, turned(second, 0.1 * second)) for second in range(3)]
    frames = []
    for time, move in moves:
        seen = sensor @ (np.linalg.inv(matrix(move) @ matrix(mount)) @ point)[:3]
        x, y = (seen[:2] / seen[2] - region[:2] + 0.5) / scale - 0.5
        rows, columns = np.mgrid[:120, :200]
        spot = 255 * np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / 50)
        frames.append((time, still(np.repeat(spot[..., None], 3, -1).round().astype(np.uint8), "png")))
    path = write(
        tmp_path / "a.mcap",
        transforms("/tf_static", [(T0, [("hand", "lens", mount, 0)])]),
        ros_topic("/info", [(T0, camera_info(0, (480, 640) if binning else (120, 200), sensor, binning, region))]),
        transforms("/tf", [(time, [("world", "hand", move)]) for time, move in moves]),
        video_topic(frames),
        chunk_size=100,
    )
    fields = {
        "frame": dm.VideoField("/camera", resize, fit),
        "k": dm.CameraInfoField("/info", resize, fit),
        "pose": dm.TransformField("lens", "world"),
    }
    rows = dm.read_samples(pa.table({"path": [path], "start_time": [start]}), fields, 1, clock="header").to_pylist()
    assert len(rows) == 3
    for row in rows:
        seen = row["k"] @ (matrix(row["pose"]) @ point)[:3]
        light = row["frame"][..., 0].astype(float)
        centre = (np.indices(light.shape) * light).sum((1, 2)) / light.sum()
        np.testing.assert_allclose(seen[:2] / seen[2], centre[::-1], atol=0.06)


def test_an_uncalibrated_camera_gives_nulls_and_a_warning(tmp_path):
    path = write(tmp_path / "a.mcap", ros_topic("/info", [(T0, camera_info(T0, (48, 64), np.zeros(9)))]))
    with pytest.warns(dm.McapWarning, match="never calibrated"):
        assert dm.read_samples(path, {"k": dm.CameraInfoField("/info")}, 1).to_pydict()["k"] == [None]
