import platform
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import daft
import numpy as np
import pytest
from daft import DataType, col
from PIL import Image

import daft_mcap as dm
from benchmarking.hand_model import hand_model
from daft_mcap.annotate import hands as hands_module
from tests.support.clips import CLIP, mp4_frames, results, table
from tests.support.hand_oracle import mediapipe_hands, mediapipe_landmarker
from tests.support.offline import offline

IMAGE = DataType.image("RGB")
WRIST, THUMB_TIP, MIDDLE_KNUCKLE = 0, 4, 9
PHOTO = "footage/hand_thumb_up.jpg"


def track_everything(photo, model, folder):
    hand = np.array(Image.open(photo))
    mirror, blank = hand[:, ::-1].copy(), np.full_like(hand, 90)
    both, clip = np.hstack([hand, mirror]), np.stack([blank, mirror, hand])
    tracked = dm.track_hands(col("x"), model)
    found = {}
    with mock.patch.object(hands_module, "load_landmarker", wraps=hands_module.load_landmarker) as load:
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
    return track_everything(shared_data / PHOTO, hand_model(), str(tmp_path_factory.mktemp("hands")))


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


def test_the_model_is_loaded_once_for_each_busy_thread(found):
    assert found["loads"] in (1, 2)  # Four queries, of at most two batches.


def beside_mediapipe(photo, model):
    """For each frame of each case: our hands, and MediaPipe's."""
    assert not [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))]
    picture = Image.open(photo)
    hand = np.array(picture)
    both = np.hstack([hand, hand[:, ::-1]])
    sizes = [np.array(picture.resize(size)) for size in [(256, 256), (1920, 1080), (97, 131)]]
    images = [hand, both, np.vstack([both, both[::-1]]), hand[:, 150:].copy(), hand[100:], *sizes]
    clip = np.stack([picture.rotate(degrees, Image.BILINEAR).crop((0, 0, 640, 520)) for degrees in range(15, 360, 50)])
    mp4, grey = dm.play(clip, 10).mp4, np.array(picture.convert("L"))[..., None]
    cases = [
        (images, IMAGE, images, ()),
        (images, IMAGE, images, (4, 0.1)),
        (images, IMAGE, images, (1, 0.8)),
        ([clip], CLIP, clip, ()),
        ([mp4], DataType.binary(), [frame.to_ndarray(format="rgb24") for frame in mp4_frames(mp4)], ()),
        ([grey], DataType.image("L"), [grey.repeat(3, axis=-1)], ()),
    ]
    pairs = []
    for rows, dtype, frames, options in cases:
        ours = [hands for row in results(dm.track_hands(col("x"), model, *options), x=(rows, dtype)) for hands in row]
        with mediapipe_landmarker(model, *options) as landmarker:
            pairs += zip(ours, [mediapipe_hands(landmarker, frame) for frame in frames], strict=True)
    return pairs


def test_the_landmarks_are_mediapipes_within_a_pixel(shared_data):
    pairs, _ = offline("tests.annotate.test_hands:beside_mediapipe", photo=shared_data / PHOTO, model=hand_model())
    hands = [pair for ours, theirs in pairs for pair in zip(ours, theirs, strict=True)]
    assert len(hands) >= 35
    for ours, theirs in hands:
        assert ours["handedness"] == theirs["handedness"]
        assert ours["confidence"] == pytest.approx(theirs["confidence"], abs=0.01)
        assert np.linalg.norm(np.subtract(ours["kp2d"], theirs["kp2d"]), axis=-1).max() < 1
        assert np.abs(np.subtract(ours["kp3d"], theirs["kp3d"])).max() < 0.002


# The kernel kills the process at its first call of socket(), from any thread or library.
NO_SOCKETS = """
import ctypes, struct, sys
import numpy as np
from daft import DataType, col
from PIL import Image
import daft_mcap as dm
from tests.support.clips import results

results(col("x"), x=([1], DataType.int8()))  # Daft's own imports look at the machine's interfaces.
LOAD, IF_EQUAL, RETURN, KILL, ALLOW = 0x20, 0x15, 0x06, 0x80000000, 0x7FFF0000
NO_NEW_PRIVILEGES, SET_FILTER, ALL_THREADS = 38, 1, 1
socket, seccomp = map(int, sys.argv[3:])
rules = [(LOAD, 0, 0, 0), (IF_EQUAL, 0, 1, socket), (RETURN, 0, 0, KILL), (RETURN, 0, 0, ALLOW)]
code, libc = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules)), ctypes.CDLL(None)
assert libc.prctl(NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
assert libc.syscall(seccomp, SET_FILTER, ALL_THREADS, struct.pack("HP", len(rules), ctypes.addressof(code))) == 0
photo = np.array(Image.open(sys.argv[1]))
print(len(results(dm.track_hands(col("x"), sys.argv[2]), x=([photo], DataType.image("RGB")))[0][0]))
assert "mediapipe" not in sys.modules, "it sends its metrics at a time of its own choosing"
"""


def test_tracking_opens_no_socket(shared_data):
    calls = {"x86_64": ["41", "317"], "aarch64": ["198", "277"]}.get(platform.machine())
    if sys.platform != "linux" or calls is None:
        pytest.skip("system calls cannot be filtered here")
    command = [sys.executable, "-c", NO_SOCKETS, shared_data / PHOTO, hand_model(), *calls]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "1\n"), done.stderr


def test_a_file_that_is_no_model_is_refused_by_name(found):
    assert "hand_thumb_up.jpg: this is no hand model" in found["refusal"]


@pytest.mark.parametrize("options", [{"model_path": "absent.task"}, {"max_hands": 0}, {"min_confidence": 50}])
def test_a_bad_argument_is_refused_at_the_call(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        dm.track_hands(col("x"), **options)
