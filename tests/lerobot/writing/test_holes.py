"""No row of a dataset is invented: what a field lacks for long is dropped, and what follows is another episode."""

import json
import warnings
from dataclasses import replace

import av
import numpy as np
import pytest

import daft_mcap as dm
from daft_mcap.samples import sampler
from tests.support.lerobot_episodes import FIELDS, episodes_of, joint_topic, state_of, tick, write_episode
from tests.support.lerobot_sets import FRONT
from tests.support.pictures import numbered, picture, still
from tests.support.recordings import video_topic, write
from tests.support.robot_topics import header, joints, ros, ros_topic

pytestmark = pytest.mark.filterwarnings("ignore:.*are dropped")

STATE = {"state": FIELDS["state"]}
CAMERA = {"front": FIELDS["front"]}


def convert(path, fields=FIELDS, **options):
    """The summary, and the dataset's folder."""
    options = {"fps": 30, "task": "sort", "codec": "h264", **options}
    return dm.write_lerobot(path, fields, f"{path}.out", **options).to_pydict(), f"{path}.out"


def but(count, *holes):
    return [n for n in range(count) if not any(n in hole for hole in holes)]


def test_a_dead_joint_topic_ends_the_episode_at_its_last_value(tmp_path):
    path = write_episode(tmp_path / "a.mcap", 0, 60, states=range(25))
    with pytest.warns(dm.McapWarning, match=r"35 ticks \(1.2 s\) are dropped, where observation.state \(/joint_st"):
        summary, out = convert(path)
    assert np.array_equal(episodes_of(out, "observation.state"), [[state_of(n) for n in range(25)]])
    assert (summary["dropped_ticks"], summary["held_ticks"]) == ([35], [0])
    assert summary["totals"][0] == {
        **{"recordings_in": 1, "recordings_out": 1, "recordings_skipped": 0, "recordings_failed": 0},
        **{"rows_in": 60, "rows_out": 25, "rows_skipped": 35, "rows_failed": 0},
    }


@pytest.mark.parametrize("lacking", ["frames", "states"])
def test_a_topic_that_dies_after_ten_messages_freezes_no_row(tmp_path, lacking):
    summary, out = convert(write_episode(tmp_path / "a.mcap", 0, 40, **{lacking: range(10)}))
    assert episodes_of(out, FRONT) == [list(range(10))] and summary["dropped_ticks"] == [30]


@pytest.mark.parametrize("lacking", ["frames", "states"])
def test_a_hole_of_two_ticks_is_held_and_one_of_three_ends_the_episode(tmp_path, lacking):
    summary, out = convert(write_episode(tmp_path / "a.mcap", 0, 40, **{lacking: but(40, [5, 6], [20, 21, 22])}))
    true, held = [list(range(20)), list(range(23, 40))], [[*range(5), 4, 4, *range(7, 20)], list(range(23, 40))]
    assert episodes_of(out, FRONT) == (held if lacking == "frames" else true)
    states = [[state_of(n).tolist() for n in own] for own in (held if lacking == "states" else true)]
    assert episodes_of(out, "observation.state") == states
    assert episodes_of(out, "frame_index") == [list(range(20)), list(range(17))]
    assert episodes_of(out, "timestamp")[1][:2] == [0, np.float32(1 / 30)]
    assert (summary["held_ticks"], summary["dropped_ticks"]) == ([2, 0], [3, 0])
    assert summary["start_time"] == [tick(0), tick(23)]


@pytest.mark.parametrize("match", ["previous", "nearest", "slot", "dejitter"])
def test_three_lost_frames_end_the_episode_however_they_are_matched(tmp_path, match):
    path = write_episode(tmp_path / "a.mcap", 0, 30, frames=but(30, [10, 11, 12]))
    _, out = convert(path, {"front": replace(FIELDS["front"], match=match)})
    assert episodes_of(out, FRONT) == [list(range(10)), list(range(13, 30))]


@pytest.mark.parametrize("codec", ["av1", "h264", "h265"])
def test_a_lost_gop_ends_the_episode_and_the_next_begins_at_a_keyframe(tmp_path, codec):
    timed = [(tick(n), data) for n, data in numbered("h264", 30, gop=10) if n != 13]
    with pytest.warns(dm.McapWarning, match="damaged"):
        _, out = convert(write(tmp_path / "a.mcap", video_topic(timed)), CAMERA, codec=codec, gop=8)
    assert episodes_of(out, FRONT) == [list(range(13)), list(range(20, 30))]
    with av.open(f"{out}/videos/{FRONT}/chunk-000/file-000.mp4") as video:
        assert [packet.is_keyframe for packet in video.demux() if packet.size][13]
    assert dm.lerobot_to_mcap(out, tmp_path / "back").to_pydict()["reencoded"] == [[], []]


def test_pictures_that_the_decoder_refuses_are_a_hole(tmp_path):
    pngs = [bytearray(still(picture(n), "png")) for n in range(9)]
    for number in (3, 4, 5):
        pngs[number][200:260] = bytes(60)
    path = write(tmp_path / "a.mcap", video_topic([(tick(n), bytes(data)) for n, data in enumerate(pngs)]))
    with pytest.warns(dm.McapWarning, match="damaged"):
        assert episodes_of(convert(path, CAMERA)[1], FRONT) == [[0, 1, 2], [6, 7, 8]]


def test_nan_and_infinity_are_holes_and_are_never_written(tmp_path):
    values = [np.nan, 1, np.nan, 3, np.nan, np.inf, np.nan, 7, 8]
    state = joints("/joint_states", [(tick(n), {"a": value, "b": n}) for n, value in enumerate(values)])
    summary, out = convert(write(tmp_path / "a.mcap", state), STATE)
    assert episodes_of(out, "observation.state") == [[[1, 1], [1, 1], [3, 3]], [[7, 7], [8, 8]]]
    assert (summary["trimmed_ticks"], summary["held_ticks"], summary["dropped_ticks"]) == ([1, 0], [1, 0], [3, 0])
    assert json.loads((tmp_path / "a.mcap.out/meta/stats.json").read_text())["observation.state"]["mean"] == [4, 4]


def test_a_joint_that_is_always_nan_is_named(tmp_path):
    path = write(tmp_path / "a.mcap", joints("/joint_states", [(tick(n), {"a": np.nan, "b": n}) for n in range(5)]))
    with pytest.raises(dm.McapError, match=r"observation.state \(/joint_states\) has NaN or infinity in every value"):
        convert(path, STATE)


def test_a_long_silence_gives_two_episodes(tmp_path):
    path = write(tmp_path / "a.mcap", joint_topic("/joint_states", [0, 1, 2, 900, 901]))
    with pytest.warns(dm.McapWarning, match=r"897 ticks \(29.9 s\) are dropped, where every field is silent"):
        summary, out = convert(path, STATE)
    assert episodes_of(out, "observation.state") == [
        [state_of(n).tolist() for n in own] for own in ([0, 1, 2], [900, 901])
    ]
    assert summary["start_time"] == [tick(0), tick(900)]


@pytest.mark.parametrize("match", ["previous", "slot"])
def test_slow_and_latched_topics_are_no_holes(tmp_path, match):
    mode = joints("/mode", [(tick(0), {"mode": 3})])
    path = write_episode(tmp_path / "a.mcap", 0, 130, mode, frames=range(0, 130, 30), states=range(0, 130, 6))
    fields = {name: replace(field, match=match) for name, field in FIELDS.items()}
    summary, out = convert(path, {**fields, "mode": dm.NumericField("/mode", "position")})
    assert episodes_of(out, FRONT) == [[n // 30 * 30 for n in range(130)]]
    assert np.array_equal(episodes_of(out, "observation.state"), [[state_of(n // 6 * 6) for n in range(130)]])
    assert (summary["held_ticks"], summary["repeated_frames"]) == ([0], [125])


@pytest.mark.parametrize("lacking", ["frames", "states"])
def test_a_slow_topic_that_dies_is_not_held_for_long(tmp_path, lacking):
    summary, _ = convert(write_episode(tmp_path / "a.mcap", 0, 120, **{lacking: range(0, 61, 3)}))
    assert summary["length"] == [65]


def test_a_stated_staleness_holds_a_value_that_long(tmp_path):
    path = write_episode(tmp_path / "a.mcap", 0, 40, frames=but(40, range(5, 15)), states=but(40, range(20, 30)))
    assert convert(path, {name: replace(field, max_staleness_s=1) for name, field in FIELDS.items()})[0]["length"] == [
        40
    ]


def test_one_part_of_a_joined_state_that_pauses_is_a_hole(tmp_path):
    gripper = joints("/gripper", [(tick(n), {"finger": n}) for n in but(40, range(25, 31))])
    path = write(tmp_path / "a.mcap", joint_topic("/joint_states", range(40)), gripper)
    _, out = convert(path, {"state": dm.ConcatField(dm.NumericField("/gripper", "position"), FIELDS["state"])})
    assert [[row[0] for row in own] for own in episodes_of(out, "observation.state")] == [
        [*range(25)],
        [*range(31, 40)],
    ]


def test_a_row_of_several_offsets_holds_no_entry_for_more_than_two_ticks(tmp_path):
    path = write(tmp_path / "a.mcap", joints("/joint_states", [(tick(n), {"a": n}) for n in but(30, [4])]))
    _, out = convert(path, {"chunk": replace(FIELDS["state"], offsets=range(6))})
    (rows,) = episodes_of(out, "chunk")
    assert np.squeeze(rows[2]).tolist() == [2, 3, 3, 5, 6, 7]
    assert len(rows) == 27 and np.squeeze(rows[-1]).tolist() == [26, 27, 28, 29, 29, 29]


@pytest.mark.parametrize("seed", range(6))
def test_random_holes_give_the_episodes_of_a_plain_rule(tmp_path, monkeypatch, seed):
    random, count = np.random.default_rng(seed), 90
    monkeypatch.setattr(sampler, "_BATCH_BYTES", int(random.choice([1000, 5000, 1 << 20])))
    frames, states = (
        but(count, *(range(at, at + random.integers(1, 6)) for at in random.integers(0, count, 5))) for _ in range(2)
    )
    with warnings.catch_warnings(action="ignore"):
        summary, out = convert(write_episode(tmp_path / "a.mcap", 0, count, frames=frames, states=states))

    def in_long_hole(n):
        return any(
            {at, at + 1, at + 2} <= set(range(count)) - set(own)
            for own in (frames, states)
            for at in range(n - 2, n + 1)
        )

    expected = [[]]
    for n in range(count):
        if in_long_hole(n):
            expected.append([])
        elif expected[-1] or (n in frames and n in states):
            expected[-1].append(n)
    expected = list(filter(None, expected))
    assert episodes_of(out, FRONT) == [[max(f for f in frames if f <= n) for n in own] for own in expected]
    true_states = [[state_of(max(s for s in states if s <= n)).tolist() for n in own] for own in expected]
    assert episodes_of(out, "observation.state") == true_states
    assert sum(sum(summary[name]) for name in ("length", "trimmed_ticks", "dropped_ticks")) == count


def test_a_sixteen_bit_infrared_camera_is_scaled_to_eight_bits(tmp_path):
    levels = np.kron(np.uint16([[40, 400, 4000, 40_000]]), np.ones((32, 16), np.uint16))
    data = np.frombuffer(levels.tobytes(), np.uint8)
    images = [(tick(n), ros("sensor_msgs/Image", header(tick(n)), 32, 64, "mono16", 0, 128, data)) for n in range(3)]
    path = write(tmp_path / "a.mcap", ros_topic("/camera/ir/image_raw", images))
    _, out = convert(path, {"front": dm.VideoField("/camera/ir/image_raw")})
    bars = dm.read_lerobot(out, True).to_pydict()[FRONT][0][16, 8::16].astype(int)
    assert (np.diff(bars[:, 0]) > 30).all() and np.ptp(bars, axis=1).max() <= 2
