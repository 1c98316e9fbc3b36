import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import daft_mcap as dm
from daft_mcap.samples.frame_times import runs_at
from daft_mcap.scan.arguments import scan_options
from daft_mcap.scan.episodes import open_catalog
from daft_mcap.storage import StorageOptions
from daft_mcap.timeline.dejitter import PHASE_FRAMES, REACH_TICKS, dejittered, phase_of
from daft_mcap.timeline.slots import Rate
from tests.support.pictures import number_of, numbered
from tests.support.recordings import CAMERA, SECOND, T0, video_topic, write

RATE, PERIOD = Rate.of("fps", 30), SECOND / 30


def jittered(count, phase, jitter, seed=0, fps=30):
    periods = 1 + np.arange(count) + phase + np.random.default_rng(seed).uniform(-jitter, jitter, count)
    return T0 + (periods * SECOND / fps).astype(np.int64)


def tick_numbers(times):
    return np.round((dejittered(times, RATE, phase_of(times[:PHASE_FRAMES], RATE)) - T0) / PERIOD).astype(int)


def recording(path, times, codec="h264"):
    packets = numbered(codec, len(times))
    return write(path, video_topic((time, data) for time, (_, data) in zip(times.tolist(), packets, strict=True)))


def shown(path, match="dejitter", rate_hz=30, **options):
    rows = dm.read_samples(path, {"x": dm.VideoField(CAMERA, match=match)}, rate_hz, **options).to_pylist()
    return {row["time"]: number_of(row["x"]) for row in rows if row["mask:x"]}


@settings(max_examples=300)
@given(st.integers(20, 2000), st.floats(0, 1), st.floats(0, 0.49), st.integers(0, 99))
def test_jitter_of_under_half_a_period_repeats_and_loses_nothing(count, phase, jitter, seed):
    times = jittered(count, phase, jitter, seed)
    numbers = tick_numbers(times)
    assert set(np.diff(numbers)) == {1}
    assert np.abs(numbers - (times - T0) / PERIOD).max() <= 1.1


@given(st.floats(0, 1), st.sets(st.integers(1, 398), max_size=12), st.integers(0, 99))
def test_a_dropped_frame_leaves_its_tick_empty_and_shifts_no_other(phase, dropped, seed):
    kept = np.setdiff1d(np.arange(400), list(dropped))
    assert len(set(tick_numbers(jittered(400, phase, 0.1, seed)[kept]) - kept)) == 1


@given(st.floats(0, 1), st.sampled_from([29.97, 30.05]))
def test_a_camera_that_drifts_stays_near_its_ticks(phase, fps):
    times = jittered(3000, phase, 0.1, fps=fps)
    assert np.abs(tick_numbers(times) - (times - T0) / PERIOD).max() < 1.2


@given(st.lists(st.floats(0, 2.5), min_size=60, max_size=120), st.floats(-0.5, 0.5))
def test_a_frames_tick_depends_only_on_frames_within_reach(steps, phase):
    times = T0 + (np.cumsum(steps) * PERIOD).astype(np.int64)
    middle = len(times) // 2
    near = np.abs(times - times[middle]) <= (REACH_TICKS - 2) * PERIOD
    assert dejittered(times[near], RATE, phase)[middle - near.argmax()] == dejittered(times, RATE, phase)[middle]


@pytest.mark.parametrize("phase", [0, 0.5])
def test_samples_show_each_frame_once_however_the_job_is_split(tmp_path, phase):
    path = recording(tmp_path / "a.mcap", jittered(150, phase, 0.45))
    whole = shown(path)
    assert set(np.diff(list(whole.values()))) == {1} and len(whole) >= 148
    assert shown(path, task_bytes=1) == whole
    part = shown(path, time_range=(T0 + 2 * SECOND, T0 + 3 * SECOND))
    assert list(part.items())[:-1] == [item for item in whole.items() if item[0] in part][:-1] and len(part) == 30


def test_at_another_rate_it_is_the_nearest_frame(tmp_path):
    path = recording(tmp_path / "a.mcap", jittered(150, 0.3, 0.2))
    assert shown(path, rate_hz=10) == shown(path, "nearest", rate_hz=10)
    recordings = open_catalog(path, scan_options(StorageOptions())).recordings
    assert [runs_at(recordings, CAMERA, fps) for fps in (10, 25, 29.97, 30, 60)] == [False, False, True, True, False]


def test_a_camera_stamped_on_the_ticks_keeps_every_frame_at_its_own_rate(tmp_path):
    path = recording(tmp_path / "a.mcap", T0 + np.arange(150) * SECOND // 30)
    frames = dm.read(path, CAMERA, video=dm.VideoOptions(fps=30)).to_pydict()["frame"]
    assert [number_of(frame) for frame in frames] == list(shown(path, "slot").values()) == list(range(150))


@pytest.mark.parametrize("fps", [29.97, 29.997, 30.003])
def test_jitter_adds_next_to_nothing_to_the_slips_of_a_camera_whose_clock_drifts(fps):
    steps = np.diff(tick_numbers(jittered(18_000, 0.2, 0.25, fps=fps)))
    assert np.count_nonzero(steps != 1) <= 18_000 * abs(fps - 30) / 30 + 12
