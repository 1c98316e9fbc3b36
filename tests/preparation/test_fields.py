"""What `prepare` chooses where its config is silent, and what it finds fault with."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.cameras import ros_image, topic_of
from tests.support.pictures import numbered, numbers_of, still
from tests.support.prepare_jobs import JOINTS, SMALL, Job, frames_of, joints, npy
from tests.support.recordings import SECOND, T0, camera, video_topic, write
from tests.support.robot_topics import header, ros, ros_topic
from tests.support.shards import read_samples


@pytest.fixture
def job(tmp_path, capsys):
    job = Job(tmp_path, capsys)
    job.rows = [{"path": "a.mcap"}]
    return job


def jittery(path, fps=10):
    periods = np.arange(91) + np.random.default_rng(0).uniform(-0.3, 0.3, 91) + 0.1
    times = (T0 + (periods * SECOND / fps).astype(np.int64)).tolist()
    write(path, video_topic((time, data) for time, (_, data) in zip(times, numbered("h264", 91), strict=True)))


def steps(folder):
    return set(np.diff([n for sample in read_samples(folder) for n in numbers_of(frames_of(sample["camera.mp4"]))]))


def test_a_camera_at_the_clips_rate_repeats_and_loses_no_frame_unless_the_config_matches_it(job):
    jittery(job.folder / "a.mcap")
    job.run()
    assert steps(job.out) == {1}
    by_slot = SMALL.replace("[video]", '[video]\nmatch = "slot"')
    assert 'match camera by "dejitter"' in job.run(by_slot, status=1)
    job.run(by_slot, job.folder / "slots")
    assert steps(job.folder / "slots") > {1}
    assert "This run  0 clips" in job.run(SMALL, job.folder / "slots")


def test_the_first_run_fixes_the_matching_whatever_is_added(job):
    jittery(job.folder / "a.mcap", fps=30)
    job.run()
    first = len(job.facts())
    jittery(job.folder / "b.mcap")
    job.rows.insert(0, {"path": "b.mcap"})
    job.run()
    assert [facts["path"] for facts in job.facts()].count("a.mcap") == first > 0


@pytest.mark.parametrize("config", ["", '[signals.actions]\ntrajectory = "/arm/joint_trajectory"\nnames = ["lift"]'])
def test_a_trajectory_is_followed_as_the_actions(job, config):
    def point(second):
        after = ros("builtin_interfaces/Duration", second, 0)
        return ros("trajectory_msgs/JointTrajectoryPoint", np.array([10.0 * second]), *[np.zeros(0)] * 3, after)

    plan = ros("trajectory_msgs/JointTrajectory", header(T0), ["lift"], [point(0), point(2)])
    write(job.folder / "a.mcap", ros_topic("/arm/joint_trajectory", [(T0, plan)]), joints("/joint_states", 2, 0))
    job.run(SMALL + config)
    followed = np.concatenate([npy(sample["actions.npy"]) for sample in read_samples(job.out)])
    np.testing.assert_allclose(followed[:, 0], np.arange(20), atol=1e-5)


def test_neither_an_enlarged_picture_nor_the_end_of_a_recording_is_a_problem_but_a_dead_topic_is(job):
    noise = np.random.default_rng(0).integers(0, 256, (16, 16, 16, 3), np.uint8)
    pictures = camera([(n, still(pixels, "png")) for n, pixels in enumerate(noise)], fps=10)
    write(job.folder / "a.mcap", pictures, joints("/alive", 1.5, 0), joints("/dead", 0.5, 0))
    job.run("""
        [clips]
        length_s = 4
        anchor = "start"
        drop_partial = false
        [signals]
        alive = { topic = "/alive", offsets_s = [0, 0.5] }
        dead = "/dead"
    """)
    (facts,) = job.facts()
    assert {name: one["problems"] for name, one in facts["quality"].items()} == {
        "camera": [],
        "alive": [],
        "dead": ["gaps"],
    }


def test_a_16_bit_infrared_camera_is_encoded_in_8_bits(job):
    ramp = np.tile(np.linspace(0, 4000, 96).astype("<u2"), (64, 1))
    pictures = topic_of("cdr", [ros_image("cdr", ramp.tobytes(), "mono16", 64, 96, 192)] * 31)
    write(job.folder / "a.mcap", replace(pictures, name="/ir/image_raw"))
    job.run()
    line = frames_of(read_samples(job.out)[0]["ir.mp4"])[0][32, 4::16, 0].astype(int)
    assert (np.diff(line) > 0).all()
    assert line[-1] > 128


def test_a_manifest_of_windows_gives_those_spans(job):
    write(job.folder / "a.mcap", joints("/joint_states", 4, 0))
    job.rows = [{"path": "a.mcap", "window_start": T0 + 2 * SECOND, "window_end": T0 + 3 * SECOND}]
    job.run()
    assert [facts["window_start"] for facts in job.facts()] == [T0 + 2 * SECOND]


@pytest.mark.filterwarnings("ignore:.*joints in another order")
@pytest.mark.parametrize("names", [JOINTS, JOINTS[::-1]], ids=["same order", "other order"])
def test_a_resumed_job_gives_the_samples_of_one_run_whichever_recording_it_probes(job, names):
    job.rows = []
    job.add("a", seconds=1)
    job.run()
    job.add("b", seconds=1, names=names)
    job.run()
    job.run(out=job.folder / "whole")
    assert read_samples(job.out) == read_samples(job.folder / "whole")
