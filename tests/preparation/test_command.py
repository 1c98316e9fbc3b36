import json
import random
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import webdataset
from PIL import Image

import daft_mcap as dm
from benchmarking.hand_model import hand_model
from daft_mcap.cli import main
from daft_mcap.export.resume.writer import hold
from daft_mcap.jobs.output import open_output
from tests.support import chromium
from tests.support.caption_server import CAPTION, caption_server, completion, echo_task
from tests.support.offline import offline
from tests.support.pictures import numbered, numbers_of, still
from tests.support.prepare_jobs import JOINTS, SMALL, Job, captioned, episode, frames_of, joints, npy, ros
from tests.support.recordings import SECOND, T0, Topic, blobs, camera, cdr, write
from tests.support.shards import contents, read_samples


@pytest.fixture
def job(tmp_path, capsys):
    return Job(tmp_path, capsys)


def test_with_no_config_the_shards_hold_the_recordings_own_frames_and_values(tmp_path, capsys):
    episode(tmp_path / "a.mcap", seconds=7, more=[blobs("/log", 5)])
    assert main(["prepare", str(tmp_path), "--out", str(tmp_path / "out")]) == 0
    assert "2 clips in 1 shard" in capsys.readouterr().out

    samples = list(webdataset.WebDataset(str(tmp_path / "out/shard-000000.tar"), shardshuffle=False).decode())
    assert len(samples) == 2
    for clip, sample in enumerate(samples):
        members = {name for name in sample if not name.startswith("__")}
        assert members == {"front.mp4", "wrist.mp4", "actions.npy", "state.npy", "mask.npy", "json", "row_id"}
        ticks = np.arange(32) + 32 * clip
        front, wrist = frames_of(sample["front.mp4"]), frames_of(sample["wrist.mp4"])
        assert front[0].shape == (256, 256, 3)
        assert (numbers_of(front), numbers_of(wrist)) == (list(3 * ticks), list(1000 + 3 * ticks))
        state = ticks[:, None] / 10 + [0, 100, 200]
        np.testing.assert_allclose(sample["state.npy"], state, rtol=1e-6)
        np.testing.assert_allclose(sample["actions.npy"], 1000 + state, rtol=1e-6)
        np.testing.assert_array_equal(sample["mask.npy"], np.ones((32, 2), bool), strict=True)
        facts = sample["json"]
        assert (facts["path"], facts["window_start"]) == ("a.mcap", T0 + clip * 3_200_000_000)
        assert (facts["task"], facts["caption"], facts["hands"]) == (None, None, None)
        assert (facts["cameras"], facts["names"]["state"]) == (["front", "wrist"], list(JOINTS))
        assert facts["quality"]["front"]["problems"] == []


def test_a_config_chooses_cameras_joints_and_action_chunks(job):
    job.add("a", "Wave", seconds=1)
    job.rows[0] |= {"split": "train", "state": "a column named like a signal"}
    job.run("""
        [clips]
        length_s = 1
        fps = 5
        [cameras]
        eye = { topic = "/camera/wrist/video", resize = false }
        [signals.actions]
        topic = "/robot/joint_commands"
        names = ["grip"]
        offsets_s = [0, 0.1, 0.3]
        [[signals.state]]
        topic = "/robot/joint_states"
        names = ["pan"]
        [[signals.state]]
        topic = "/robot/joint_commands"
        names = ["lift"]
    """)
    (sample,), (facts,) = read_samples(job.out), job.facts()
    assert numbers_of(frames_of(sample["eye.mp4"])) == [1000, 1006, 1012, 1018, 1024]
    assert frames_of(sample["eye.mp4"])[0].shape == (64, 96, 3)
    np.testing.assert_allclose(npy(sample["actions.npy"])[1], [[1200.2], [1200.3], [1200.5]], rtol=1e-6)
    np.testing.assert_allclose(npy(sample["state.npy"])[1], [100.2, 1000.2], rtol=1e-6)
    assert facts["masks"]["actions"][3:] == [[True] * 3, [True, True, False]]
    assert (facts["task"], facts["episode"]) == ("Wave", {"split": "train", "state": "a column named like a signal"})


def test_a_job_killed_at_random_moments_ends_with_the_same_bytes(job):
    for name in "abcdef":
        job.add(name)
    chance, victim = random.Random(5), {}

    def respond(request):
        if victim and len(server.requests) >= victim["at"]:
            victim["process"].kill()
        return echo_task(request)

    with caption_server(respond) as server:
        job.run(captioned(server), job.folder / "whole")
        all_frames = job.done["frames"]
        for _ in range(3):
            with subprocess.Popen([sys.executable, "-m", "daft_mcap.cli", *job.words(captioned(server))]) as process:
                victim.update(process=process, at=len(server.requests) + chance.randint(5, 8))
            assert process.returncode == -signal.SIGKILL
        victim.clear()
        with hold(open_output(job.out, None)) as output:
            missing = 24 - len(output.settled)
        assert 0 < missing < 24
        server.requests.clear()
        assert f"24 clips, {24 - missing} of them done" in job.run(captioned(server))

    assert (len(server.requests), job.done["frames"]) == (missing, all_frames // 24 * missing)
    assert contents(job.out) == contents(job.folder / "whole")


def test_a_rerun_decodes_nothing_and_a_new_episode_only_adds_shards(job):
    job.add("b")
    job.add("c")
    job.run()
    first_frames, before = job.done["frames"], contents(job.out)
    assert "This run  0 clips" in job.run()
    assert (job.done["packets"], contents(job.out)) == (0, before)

    # It comes first, with its joints in another order and one more camera.
    job.add("a", names=JOINTS[::-1], more=[camera(numbered("h264", 121), "/camera/top/video")])
    job.rows.reverse()
    job.run()
    assert job.done["frames"] == first_frames // 2
    assert all(contents(job.out)[name] == data for name, data in before.items() if name.endswith(".tar"))
    assert [facts["task"] for facts in job.facts()] == [*"bbbbccccaaaa"]
    added = read_samples(job.out)[8]
    assert (npy(added["state.npy"])[0].tolist(), "top.mp4" in added) == ([0, 100, 200], False)


def test_planning_opens_no_chunk_to_look_for_silences(job):
    """Each chunk spans 6 s, so the summary alone cannot rule out a silence of 10 s."""
    topic = joints("/robot/joint_states", 600, 0)
    topic.messages = [message for message in topic.messages[::100] if not 100 < (message[0] - T0) / SECOND < 132]
    write(job.folder / "a.mcap", topic, chunk_size=500)
    job.rows = [{"path": "a.mcap"}]
    assert "This run  58 clips" in job.run("[clips]\nlength_s = 10")
    assert "58 clips, 58 of them done" in job.run("[clips]\nlength_s = 10")
    assert job.done["chunks"] < 15


def test_a_copy_of_a_recording_is_done_once(job):
    job.add("a")
    (job.folder / "backup").mkdir()
    shutil.copy(job.folder / "a.mcap", job.folder / "backup")
    job.rows.insert(0, {"path": "backup/a.mcap", "task": "first"})
    assert "1 episode, 4 clips" in job.run()
    assert [facts["task"] for facts in job.facts()] == ["first"] * 4


def test_a_changed_option_is_refused_by_name_but_a_spelled_out_default_is_no_change(job):
    job.add("a")
    job.run()
    before = contents(job.out)
    assert "clips.length_s was 1 and is now 2" in job.run(SMALL.replace("length_s = 1", "length_s = 2"), status=1)
    assert "quality.video.max_frozen was not set" in job.run(SMALL + "[quality.video]\nmax_frozen = 0", status=1)
    assert "version was not set" in job.run("version = 2\n" + SMALL, status=1)
    job.run(SMALL.replace("[clips]", "[input]\ntask_bytes = 9000\n[clips]\nfps = 10.0"))
    assert contents(job.out) == before


def test_an_edited_task_or_a_removed_episode_is_pointed_out(job):
    job.add("a")
    job.add("b")
    job.run()
    job.rows = [{"path": "a.mcap", "task": "Reworded"}]
    with pytest.warns(dm.McapWarning) as warnings:
        job.run()
    removed, edited = (str(warning.message) for warning in warnings)
    assert ("b.mcap" in removed, "task of 1 episode has changed" in edited) == (True, True)


def test_a_second_job_on_the_folder_is_refused(job):
    job.add("a")
    with hold(open_output(job.out, None)):
        assert "another job is writing here" in job.run(status=1)


def test_a_dead_camera_is_masked_and_reported(job):
    job.add("a", wrist_s=2)
    assert "wrist: missing_frames (2)" in job.run()
    samples = read_samples(job.out)
    assert ["wrist.mp4" in sample for sample in samples] == [True, True, False, False]
    assert npy(samples[3]["mask.npy"]).tolist() == [[True, False]] * 10


def test_a_clip_dropped_for_quality_is_neither_captioned_nor_made_again(job):
    job.add("a", wrist_s=3)
    with caption_server() as server:
        config = captioned(server) + '[quality]\ndrop = ["missing_frames"]'
        assert "Left out  1 clip" in job.run(config)
        assert "This run  0 clips" in job.run(config)
    assert len(server.requests) == len(job.facts()) == 3


def test_a_server_that_is_down_stops_the_job_early_and_may_be_replaced(job):
    for name in "abcdef":
        job.add(name)
    with caption_server(lambda _: (503, {}, "down")) as server:
        assert server.url in job.run(captioned(server), status=1)
    assert len(server.requests) < 12
    with caption_server() as server:
        assert "24 clips in 5 shards" in job.run(captioned(server))


def test_hand_poses_reach_the_samples(tmp_path, shared_data):
    photo = np.array(Image.open(shared_data / "footage/hand_thumb_up.jpg").convert("RGB"))
    write(tmp_path / "a.mcap", camera([(n, still(photo, "jpeg")) for n in range(3)], fps=2))
    config = f'[clips]\nlength_s = 1\nfps = 2\n[video]\nresize = false\n[hands]\nmodel_path = "{hand_model()}"'
    (tmp_path / "job.toml").write_text(config)
    words = ["prepare", tmp_path / "a.mcap", "--out", tmp_path / "out", "--config", tmp_path / "job.toml"]
    assert offline("daft_mcap.cli:main", argv=words)[0] == 0
    frames = json.loads(read_samples(tmp_path / "out")[0]["json"])["hands"]["camera"]
    assert [[np.shape(hand["kp2d"]) for hand in hands] for hands in frames] == [[(21, 2)]] * 2


def test_depth_is_left_out_and_several_arms_get_names_of_their_own(job):
    image = cdr(("i", 0), ("I", 0), "", ("I", 2), ("I", 2), "16UC1", ("B", 0), ("I", 4), bytes(8))
    definition = ros().generate_msgdef("sensor_msgs/msg/Image", ros_version=2)[0].encode()
    depth = Topic("/camera/depth", [(T0, image)], "sensor_msgs/msg/Image", "cdr", definition, "ros2msg")
    job.add("a", seconds=1, more=[depth, joints("/left/joint_states", 1, 0)])
    job.run()
    arrays = {"actions.npy", "left_joint_states.npy", "robot_joint_states.npy", "mask.npy"}
    assert set(read_samples(job.out)[0]) == {"front.mp4", "wrist.mp4", "json", "row_id", *arrays}
    assert "d is depth" in job.run(SMALL + '[cameras]\nd = "/camera/depth"', job.folder / "other", status=1)


def test_the_report_plays_its_clips_and_shows_text_as_text(job):
    hostile = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'> \"&amp;\" {{ 7 * 7 }}"
    job.add("<b>a", hostile, wrist_s=3)
    job.add("short", seconds=0.5)
    with caption_server(lambda _: completion(CAPTION | {"summary": hostile})) as server:
        job.run(captioned(server))
    script = """
        const texts = selector => [...document.querySelectorAll(selector)].map(one => one.innerText.trim());
        const played = video => new Promise((resolve, reject) => {
            video.onerror = () => reject(video.error.message);
            video.ontimeupdate = () => video.currentTime > 0 && resolve([video.videoWidth, video.duration]);
            video.play();
        });
        return {
            videos: await Promise.all([...document.querySelectorAll("video")].map(played)),
            counts: texts("#counts dd"), problems: texts("#problems td"), empty: texts("#empty td"),
            tasks: texts(".task"), summaries: texts(".caption dd:first-of-type"),
            markup: Boolean(window.ran || document.querySelector("img, b")),
        };
    """
    page = chromium.evaluate((job.out / "report.html").read_text(), script)
    assert page["videos"] == [[96, 1]] * 3
    assert (page["counts"][:3], page["empty"]) == (["1", "4", "1"], ["short.mcap"])
    assert page["problems"] == ["<b>a.mcap", hostile, "1 of 4", "wrist: missing_frames × 1"]
    assert (page["tasks"], page["summaries"], page["markup"]) == ([hostile] * 2, [hostile] * 2, False)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("[clips]\nlength_s = 9", "no episode holds a whole clip of 9 s"),
        ("[cameras]\n[signals]", "no camera and no joint topic"),
        ('[cameras]\nfront = "/camera/frnt/video"', "Close names: /camera/front/video"),
        ('[cameras]\na = "/camera/front/video"\n[signals]\na = "/robot/joint_states"', "both a camera and a signal"),
        ('[caption]\nmodel = "m"\nbase_url = "http://127.0.0.1:9"\ncameras = ["top"]', "['front', 'wrist']"),
    ],
)
def test_a_config_that_does_not_fit_the_recordings_says_why(job, config, message):
    job.add("a")
    assert message in job.run(config, status=1)


def test_a_folder_of_format_1_resumes(job, request):
    """The shard of the first of its two clips is there."""
    shutil.copytree(request.config.rootpath / "tests/stored/output_1/prepare", job.folder, dirs_exist_ok=True)
    job.rows = [{"path": "a.mcap", "task": "Wave"}]
    assert "2 clips, 1 of them done" in job.run((job.folder / "job.toml").read_text())
    assert [npy(sample["state.npy"])[0, 0] for sample in read_samples(job.out)] == [0, 1]
