import io

import av
import numpy as np
import pytest

import daft_mcap as dm
from daft_mcap.cli import main
from tests.support.recordings import time_of, write
from tests.support.robot_topics import joints
from tests.support.shards import read_samples
from tests.support.transports import assert_bars, bars, named, raw

pytestmark = pytest.mark.filterwarnings("error::daft_mcap.McapWarning")
IR = "/ir/image_raw"
DIM, BRIGHT = np.array([0, 100, 400, 1000], np.uint16), np.array([400, 1000, 4000, 65535], np.uint16)


def levels(values):
    """The documented curve."""
    return np.round(255 * np.log(1 + values / 64) / np.log(1 + 65535 / 64))


@pytest.fixture
def path(tmp_path):
    """A dim second, then a bright one."""
    messages = [raw("mono16", bars(values=DIM if number < 30 else BRIGHT)) for number in range(61)]
    states = [(time_of(number), {"a": number}) for number in range(61)]
    return write(tmp_path / "x.mcap", named(IR, messages), joints("/joint_states", states), joints("/cmd", states))


def first_frame(mp4):
    with av.open(io.BytesIO(mp4)) as video:
        return next(video.decode(video=0)).to_ndarray(format="rgb24")


def test_infrared_has_the_same_levels_in_every_8_bit_column_and_clip(path):
    clips = dm.read(path, IR, dm.WindowSpec(1, drop_partial=True), dm.VideoOptions())
    frames, start = clips[f"frames:{IR}"], clips["window_start"]
    rows = clips.select(
        frames,
        dm.encode_mp4(frames, 30).alias("mp4"),
        dm.thumbnail(frames, 1).alias("thumbnail"),
        dm.decode_frame(path, start, IR).alias("frame"),
        dm.decode_clip(path, start, clips["window_end"], IR)["frames"].alias("clip"),
    ).to_pylist()
    messages = dm.read(path, IR, video=dm.VideoOptions()).to_pylist()
    for row, message, values in zip(rows, messages[:60:30], (DIM, BRIGHT), strict=True):
        for kept in (row[f"frames:{IR}"][0], message[f"frame:{IR}"]):
            assert_bars(kept, 0, values)
        for shown in (row["frame"], row["clip"][0], message["frame"]):
            assert_bars(np.asarray(shown), 0, levels(values))
        assert_bars(first_frame(row["mp4"]), 3, levels(values))
        assert_bars(np.asarray(row["thumbnail"]), 1, values / values.max() * 255)


def test_prepare_takes_an_infrared_camera(path, tmp_path):
    (tmp_path / "job.toml").write_text("[clips]\nlength_s = 1\n[video]\nresize = [32, 64]\n")
    assert main(["prepare", path, f"--out={tmp_path}/out", f"--config={tmp_path}/job.toml"]) == 0
    for sample, values in zip(read_samples(tmp_path / "out"), (DIM, BRIGHT), strict=True):
        assert_bars(first_frame(sample["ir.mp4"]), 3, levels(values))


def test_to_lerobot_takes_an_infrared_camera(path, tmp_path):
    assert main(["to-lerobot", path, f"--out={tmp_path}/out", "--codec=h264", "--task=x"]) == 0
    frames = dm.read_lerobot(tmp_path / "out", True).to_pydict()["observation.images.ir"]
    assert_bars(np.asarray(frames[5]), 4, levels(DIM))
    assert_bars(np.asarray(frames[50]), 4, levels(BRIGHT))


def test_infrared_can_be_trained_on_as_yuv(path):
    from daft_mcap.torch import McapMapDataset

    frame = McapMapDataset(path, {"x": dm.VideoField(IR, output_format="yuv420p")}, 30)[0]["x"]
    assert_bars(frame.to_rgb().numpy().transpose(1, 2, 0), 1, levels(DIM))


@pytest.mark.parametrize("factor", [256, 257])
def test_a_camera_that_its_driver_stretched_to_16_bits_keeps_its_levels(tmp_path, factor):
    grey = np.array([3, 40, 128, 250], np.uint16)
    path = write(tmp_path / "x.mcap", named(IR, [raw("mono16", bars(values=grey * factor))] * 31))
    clips = dm.read(path, IR, dm.WindowSpec(1, drop_partial=True), dm.VideoOptions())
    frame, mp4 = dm.decode_frame(path, clips["window_start"], IR), dm.encode_mp4(clips[f"frames:{IR}"], 30)
    [row] = clips.select(frame.alias("frame"), mp4.alias("mp4")).to_pylist()
    assert_bars(np.asarray(row["frame"]), 0, grey)
    assert_bars(first_frame(row["mp4"]), 3, grey)
