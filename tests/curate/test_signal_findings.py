import json
import math

import numpy as np
import pytest

from daft_mcap.cli import main
from tests.support.cameras import ros_image
from tests.support.pictures import numbered
from tests.support.recordings import camera, time_of, write
from tests.support.robot_topics import joint_state, joints, ros_topic, texts
from tests.support.transports import compressed, named

FRAMES = range(120)


def findings(tmp_path, capsys, *topics, frames=FRAMES):
    video = camera(numbered("h264", len(FRAMES), 30))
    video.messages = [video.messages[number] for number in frames]
    code = main(["info", write(tmp_path / "x.mcap", video, *topics), "--deep", "--strict", "--json"])
    [report] = json.loads(capsys.readouterr().out)["recordings"]
    assert code == bool(report["findings"])
    return {(one["kind"], one["topic"]): one["message"] for one in report["findings"]}


def arm(at=lambda number: {"lift": 1.0, "grip": 2.0}, numbers=FRAMES):
    return joints("/joints", [(time_of(number), at(number)) for number in numbers])


def test_what_is_sent_rarely_or_has_no_velocity_is_no_finding(tmp_path, capsys):
    times = [time_of(number) for number in FRAMES]
    states = ros_topic("/joints", [(time, joint_state(time, ["lift"], [1], [math.nan])) for time in times])
    assert findings(tmp_path, capsys, states, texts("/task", [(time_of(0), "stack")])) == {}


@pytest.mark.parametrize(
    ("topic", "kind", "words"),
    [
        (arm(numbers=range(30)), "ends_early", "/joints ends early, and is missing for 0.97–3.97 s"),
        (arm(numbers=[*range(30), *range(60, 120)]), "silence", "/joints goes silent: 0.97–2.00 s"),
        (arm(lambda n: {"lift": 1.0} | {"grip": 2.0} if n < 60 else {"lift": 1.0}), "ends_early", "'grip' in /joints"),
        (arm(lambda n: {"lift": math.nan if 30 <= n <= 45 else 1.0}), "not_finite", "position: 1.00–1.50 s"),
    ],
    ids=["dead", "silent", "one joint", "NaN"],
)
def test_deep_finds_where_joints_have_no_value(tmp_path, capsys, topic, kind, words):
    found = findings(tmp_path, capsys, topic)
    assert list(found) == [(kind, "/joints")] and words in found[kind, "/joints"]


def test_deep_finds_a_message_that_does_not_fit_its_schema(tmp_path, capsys):
    topic = arm()
    topic.messages[30] = time_of(30), topic.messages[30][1][:-9]
    assert list(findings(tmp_path, capsys, topic)) == [("damaged_messages", "/joints")]


@pytest.mark.parametrize(
    ("lost", "kinds"),
    [(range(30, 60), ["gaps"]), (range(90, 120), ["ends_early"]), ([30], ["damaged_frames"])],
    ids=["a GOP", "the last GOP", "a keyframe"],
)
def test_deep_finds_a_lost_gop(tmp_path, capsys, lost, kinds):
    found = findings(tmp_path, capsys, arm(), frames=[number for number in FRAMES if number not in lost])
    assert list(found) == [(kind, "/camera") for kind in kinds]


def test_depth_that_was_recorded_as_a_jpeg_is_reported_as_lost(tmp_path, capsys):
    twin = named("/depth/image/compressed", [compressed("16UC1", np.full((8, 8), 255, np.uint8), "jpeg")])
    assert "depth was lost in recording" in findings(tmp_path, capsys, twin)["lost_depth", twin.name]


def test_a_step_that_cannot_be_found_is_reported(tmp_path, capsys):
    noise = np.random.default_rng(0).bytes(16 * 43 + 5)
    raw = named("/raw", [ros_image("cdr", noise, "mono8", 16, 30, 30)])
    assert list(findings(tmp_path, capsys, raw)) == [("unknown_step", "/raw")]
