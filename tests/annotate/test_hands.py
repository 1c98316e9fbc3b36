import socket
import sys
from unittest import mock

import daft
import numpy as np
import pytest
from daft import DataType, col
from PIL import Image

import daft_mcap as dm
from benchmarking.hand_model import hand_model
from daft_mcap.annotate import hand_poses
from tests.support.clips import CLIP, results, table
from tests.support.offline import offline

IMAGE = DataType.image("RGB")
WRIST, THUMB_TIP, MIDDLE_KNUCKLE = 0, 4, 9


def track_everything(photo, model, folder):
    hand = np.array(Image.open(photo))
    mirror, blank = hand[:, ::-1].copy(), np.full_like(hand, 90)
    both, clip = np.hstack([hand, mirror]), np.stack([blank, mirror, hand])
    tracked = dm.track_hands(col("x"), model)
    found = {"interfaces": [name for _, name in socket.if_nameindex()]}
    with mock.patch.object(hand_poses, "load_landmarker", wraps=hand_poses.load_landmarker) as load:
        found["images"] = results(tracked, x=([hand, mirror, blank, None, both], IMAGE))
        found["clips"] = results(tracked, x=([clip, clip[:0], None], CLIP))
        found["no rows"] = results(tracked, x=([], CLIP))
        found["mp4"] = results(dm.track_hands(dm.encode_mp4(col("x"), 10), model), x=([clip], CLIP))
        found["loads"] = load.call_count
    found["one"] = results(dm.track_hands(col("x"), model, max_hands=1), x=([both], IMAGE))
    found["sure"] = results(dm.track_hands(col("x"), model, min_confidence=1), x=([hand], IMAGE))
    table(x=([hand, None, blank], IMAGE)).select(tracked).write_parquet(folder)
    found["stored"] = daft.read_parquet(folder).to_pydict()["x"]
    with pytest.raises(dm.McapError) as refusal:
        results(dm.track_hands(col("x"), photo), x=([hand], IMAGE))
    return found | {"refusal": str(refusal.value)}


@pytest.fixture(scope="module")
def found(shared_data, tmp_path_factory):
    found, stderr = offline(
        "tests.annotate.test_hands:track_everything",
        photo=shared_data / "footage/hand_thumb_up.jpg",
        model=hand_model(),
        folder=tmp_path_factory.mktemp("hands"),
    )
    return found | {"stderr": stderr}


def test_a_left_hand_is_found_with_its_points_in_pixels_and_metres(found):
    ((hand,),) = found["images"][0]
    pixels, metres = np.array(hand["kp2d"]), np.array(hand["kp3d"])
    assert (hand["handedness"], pixels.shape, metres.shape) == ("left", (21, 2), (21, 3))
    assert hand["confidence"] > 0.9
    assert pixels[[WRIST, THUMB_TIP]] == pytest.approx(np.array([[165, 375], [233, 72]]), abs=25)
    assert 0.06 < np.linalg.norm(metres[WRIST] - metres[MIDDLE_KNUCKLE]) < 0.13


def test_the_mirror_image_swaps_handedness(found):
    ((hand,),), ((mirrored,),) = found["images"][:2]
    assert mirrored["handedness"] == "right"
    assert np.abs(np.array(mirrored["kp2d"]) * [-1, 1] + [640, 0] - hand["kp2d"]).mean() < 10


def test_a_frame_gives_the_same_hands_whatever_came_before_it(found):
    (hand,), (mirror,), (blank,) = found["images"][:3]
    assert found["clips"][0] == [blank, mirror, hand]


def test_no_hand_no_frame_and_no_clip_stay_apart(found):
    assert (found["images"][2:4], found["clips"][1:], found["no rows"]) == ([[[]], None], [[], None], [])


def test_an_mp4_is_tracked_frame_by_frame(found):
    assert [[hand["handedness"] for hand in frame] for frame in found["mp4"][0]] == [[], ["right"], ["left"]]


def test_max_hands_and_min_confidence_limit_what_is_found(found):
    assert sorted(hand["handedness"] for hand in found["images"][4][0]) == ["left", "right"]
    assert (len(found["one"][0][0]), found["sure"]) == (1, [[[]]])


def test_the_poses_survive_parquet(found):
    assert found["stored"] == [found["images"][0], None, [[]]]


def test_the_model_is_loaded_once_for_each_busy_thread_and_closed_quietly(found):
    assert found["loads"] in (1, 2)  # Four queries, of at most two batches.
    assert "Traceback" not in found["stderr"]


def test_these_tests_give_mediapipe_no_way_out(found):
    assert "lo" in found["interfaces"]
    assert not [name for name in found["interfaces"] if name.startswith(("e", "w"))]


def test_a_file_that_is_no_model_is_refused_by_name(found):
    assert "hand_thumb_up.jpg: MediaPipe cannot load it" in found["refusal"]


@pytest.mark.parametrize("options", [{"model_path": "absent.task"}, {"max_hands": 0}, {"min_confidence": 50}])
def test_a_bad_argument_is_refused_at_the_call(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        dm.track_hands(col("x"), **options)


def test_without_the_extra_the_call_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "mediapipe", None)
    with pytest.raises(dm.McapError, match=r"pip install '\.\[hands\]'"):
        dm.track_hands(col("x"))
