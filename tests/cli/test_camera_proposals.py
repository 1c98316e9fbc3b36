import tomllib

import numpy as np
import pytest

import daft_mcap as dm
from daft_mcap.cli import main
from tests.support.cameras import ffmpeg_packet, ros_compressed
from tests.support.pictures import numbered
from tests.support.recordings import Topic, time_of, write
from tests.support.robot_topics import joints
from tests.support.shards import read_samples
from tests.support.transports import assert_bars, bars, compressed, named, raw, zstd

COUNT = 31
GREY = np.full((32, 64), 1200, np.uint16)
RAW, ZSTD, JPEG = raw("rgb8", bars()), zstd("rgb8", bars()), compressed("rgb8", bars()[..., ::-1], "jpeg", "bgr8")
SATURATED = np.full((32, 64), 255, np.uint8)


def recording(tmp_path, topics):
    """A topic's value is its messages, or one that it repeats."""
    states = [(time_of(number), {"a": number}) for number in range(COUNT)]
    cameras = [
        named(name, [one] * COUNT if isinstance(one, tuple) else one)
        if one
        else Topic(name, [], "sensor_msgs/msg/CompressedImage", "cdr")
        for name, one in topics.items()
    ]
    return write(tmp_path / "x.mcap", *cameras, joints("/joint_states", states), joints("/joint_commands", states))


def video():
    return [ffmpeg_packet("cdr", data, "h264") for _, data in numbered("h264", COUNT)]


def proposed(tmp_path, capsys, topics):
    assert main(["to-lerobot", recording(tmp_path, topics), f"--out={tmp_path}/out", "--dry-run"]) == 0
    return tomllib.loads(capsys.readouterr().out)["cameras"]


@pytest.mark.parametrize(
    ("transports", "best"),
    [
        ({"": RAW, "/compressed": JPEG, "/zstd": ZSTD, "/compressedDepth": [], "/ffmpeg": video}, ""),
        ({"/compressed": JPEG, "/zstd": ZSTD}, "/zstd"),
        ({"": [RAW] * 3, "/compressed": JPEG, "/ffmpeg": video}, "/compressed"),
        ({"": [], "/compressed": ros_compressed("cdr", b"", "jpeg"), "/ffmpeg": video}, "/ffmpeg"),
    ],
    ids=["all", "lossless", "raw is throttled", "a transport fails"],
)
def test_a_camera_on_several_transports_is_proposed_once_by_its_best_topic(tmp_path, capsys, transports, best):
    topics = {f"/front/image_raw{name}": one() if callable(one) else one for name, one in transports.items()}
    assert proposed(tmp_path, capsys, topics | {"/wrist/image_raw/compressed": JPEG, "/unplugged/compressed": []}) == {
        "front": f"/front/image_raw{best}",
        "wrist": "/wrist/image_raw/compressed",
    }


def test_infrared_is_proposed_and_depth_in_any_form_is_not(tmp_path, capsys):
    infrared = {
        "/boson/image": raw("mono16", GREY),
        "/depth_camera/ir/image": raw("16UC1", GREY),
        "/rs/infra1/image": zstd("16UC1", GREY),
    }
    depth = {
        "/a/depth/image": raw("mono16", GREY),
        "/b/image": raw("16UC1", GREY),
        "/rs/aligned_depth_to_infra1/image": raw("16UC1", GREY),
        "/c/image/compressed": compressed("16UC1", SATURATED, "jpeg"),
        "/d/depth/image/compressed": compressed("mono16", SATURATED, "jpeg", "mono8"),
        "/flow": raw("32FC2", np.zeros((4, 4, 2), np.float32)),
    }
    assert {*proposed(tmp_path, capsys, infrared | depth).values()} == {*infrared}


def test_both_jobs_write_a_camera_on_every_transport_once(tmp_path):
    depth = {"/depth/image/compressed": compressed("16UC1", SATURATED, "jpeg")}
    path = recording(tmp_path, {"/image_raw": RAW, "/image_raw/zstd": ZSTD, "/image_raw/compressed": JPEG} | depth)
    (tmp_path / "job.toml").write_text("[clips]\nlength_s = 1\n[video]\nresize = [32, 64]\n")
    assert main(["prepare", path, f"--out={tmp_path}/shards", f"--config={tmp_path}/job.toml"]) == 0
    [sample] = read_samples(tmp_path / "shards")
    assert [name for name in sample if name.endswith("mp4")] == ["camera.mp4"]
    assert main(["to-lerobot", path, f"--out={tmp_path}/set", "--codec=h264", "--task=x"]) == 0
    rows = dm.read_lerobot(tmp_path / "set", True).to_pydict()
    assert [name for name in rows if name.startswith("observation.images")] == ["observation.images.camera"]
    assert_bars(np.asarray(rows["observation.images.camera"][0]), 5)
