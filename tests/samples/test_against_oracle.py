"""Random recordings and arguments, against a brute-force statement of the rules."""

import math
import random
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest
from mcap.writer import IndexType

import daft_mcap as dm
from tests.support import sample_oracle as oracle
from tests.support.pictures import numbered, numbers_of
from tests.support.recordings import SECOND, T0, blobs, video_topic, write
from tests.support.robot_topics import MS, joints

pytestmark = pytest.mark.filterwarnings("ignore::daft_mcap.McapWarning")

SKEW = 300 * MS
JOINTS = ("a", "b", "grip")


def log_times(rng, period, duration, silence):
    """Jitter, dropouts and ties. Many fall exactly on a tick, or a nanosecond to either side."""
    time, times = T0 + rng.randrange(0, 400, 10) * MS, []
    while time < T0 + duration:
        if not silence[0] < time < silence[1]:
            times.append(time + rng.choice([0, 0, 0, 1, -1, 5, rng.randrange(9 * MS)]))
        time += period * rng.choices([0, 1, 2, 9, 30], [2, 25, 2, 1, 0.4])[0]
    return sorted(times) or [T0]


class Case:
    def __init__(self, seed, folder):
        rng = self.rng = random.Random(seed)
        duration = rng.choice([2, 5, 8]) * SECOND
        silence = rng.choice([(0, 0), (T0 + SECOND, T0 + 3 * SECOND)])

        def stamp(time):
            return time + rng.choice([0, -50 * MS, -SKEW, SKEW, -SKEW - 1, rng.randrange(-SKEW, SKEW), 0, 0])

        arm = [
            (time, {"a": rng.random(), "b": rng.random()}, stamp(time))
            for time in log_times(rng, 100 * MS, duration, silence)
        ]
        arm[0] = (*arm[0][:2], arm[0][0])
        grip = [
            (time, {"grip": rng.random()}, stamp(time))
            for time in log_times(rng, rng.choice([100, 1500]) * MS, duration, silence)
        ]
        self.joints = sorted(arm + grip, key=lambda message: message[0])
        self.frames = log_times(rng, 100 * MS, duration, silence)[:60]
        packets = numbered("jpeg", 60, size=(16, 48))
        camera = video_topic([(time, data) for time, (_, data) in zip(self.frames, packets, strict=False)])
        other = blobs("/other", rng.choice([1, duration // (200 * MS) + 8]), 200 * MS, T0 - rng.choice([0, 1500]) * MS)
        options = rng.choice([{}, {}, {"index_types": IndexType.CHUNK}])
        self.path = write(
            folder / "a.mcap",
            joints("/joints", self.joints),
            camera,
            other,
            chunk_size=rng.choice([1, 700, 3000, 10**6]),
            **options,
        )
        everything = [*self.frames, *(message[0] for message in self.joints + other.messages)]
        self.recording = min(everything), max(everything) + 1

        self.bounds = rng.choice(
            [(None, None), (T0 + rng.randrange(150) * 10 * MS, T0 + rng.randrange(150, 700) * 10 * MS)]
        )
        self.episode = max(self.recording[0], self.bounds[0] or 0), min(self.recording[1], self.bounds[1] or math.inf)
        self.clock, self.gap = (
            rng.choice(["log", "log", "header", "publish"]),
            rng.choice([500 * MS, 1500 * MS, 10 * SECOND]),
        )
        self.rate = rng.choice([None, 5, 10, Fraction(15, 2), 30])
        self.window = None
        if self.rate and rng.random() < 0.5:
            self.window = dm.WindowSpec(
                0.4, rng.choice([None, 0.3, 0.45]), rng.choice(["epoch", T0 + 7]), rng.random() < 0.5
            )
        self.fields = {
            "joints": dm.NumericField("/joints", "position", JOINTS, "float64", **self.timing("linear")),
            "a": dm.NumericField("/joints", "position", ["a"], "float64", **self.timing("linear")),
            "frame": dm.VideoField("/camera", **self.timing()),
        }

    def timing(self, *more):
        rng = self.rng
        return {
            "match": rng.choice(["previous", "nearest", "slot", *more]),
            "max_staleness_s": rng.choice([None, None, 0, 0.1, 0.7, math.inf]),
            "clock": rng.choice([None, None, None, "log"]),
            **rng.choice([{}, {"offsets": [-3, -1, 0, 2]}, {"offsets_s": [0.25, -1.1, 0]}, {"offsets": [4]}]),
        }

    def read(self, task_bytes):
        table = pa.table({"path": [self.path], "start_time": [self.bounds[0]], "end_time": [self.bounds[1]]})
        ticks = {"rate_hz": float(self.rate), "window": self.window} if self.rate else {"index": "/joints"}
        limits = {"max_gap_s": self.gap / SECOND, "max_skew_s": SKEW / SECOND, "task_bytes": task_bytes}
        return dm.read_samples(table, self.fields, **ticks, **limits, clock=self.clock, include_times=True).to_pylist()

    def sent(self, key, clock):
        if key == "frame":
            messages = [(time, number, time) for number, time in enumerate(self.frames)]
        else:
            messages = [(time, at.get(key), stamp) for time, at, stamp in self.joints if key in (None, *at)]
        timed = (
            oracle.Sent(log, {"log": log, "publish": log - 5, "header": stamp}[clock], value)
            for log, value, stamp in messages
        )
        return [one for one in timed if abs(one.time - one.log) <= SKEW]

    def rows(self):
        """Each row's time, and its ticks as `(number, time)`."""
        start, end = self.episode
        if self.rate is None:
            known = [one for one in self.sent(None, self.clock) if one.log < end]
            self.index = sorted({one.time for one in known})
            return [
                (time, [(self.index.index(time), time)])
                for time in sorted(one.time for one in known if one.log >= start)
            ]
        logged = [self.recording[0], self.recording[1] - 1, *self.frames, *(message[0] for message in self.joints)]
        ticks = [
            tick for tick in oracle.ticks(self.rate, start, end) if not oracle.in_silence(tick[1], logged, self.gap)
        ]
        if self.window is None:
            return [(tick[1], [tick]) for tick in ticks]
        length, stride = 400 * MS, round((self.window.stride_s or 0.4) * SECOND)
        origin = 0 if self.window.anchor == "epoch" else self.window.anchor
        return [
            (first, oracle.ticks(self.rate, first, first + length))
            for first in range(origin + (start - SECOND - origin) // stride * stride, end, stride)
            if any(first <= time < first + length for _, time in ticks)
            and not (self.window.drop_partial and (first < start or first + length > end))
        ]

    def slot(self, number, offset):
        """The start and end of the slot so many ticks on, or None."""
        if self.rate:
            return oracle.tick(self.rate, number + offset), oracle.tick(self.rate, number + offset + 1)
        if not 0 <= number + offset < len(self.index):
            return None
        start = self.index[number + offset]
        if abs(start - self.index[number]) > self.gap * abs(offset):
            return None
        return start, min([start + self.gap, *self.index[number + offset + 1 :]])

    def staleness(self, key, field):
        if field.max_staleness_s is not None:
            return field.max_staleness_s * SECOND
        if key == "frame":
            return SECOND // 2
        return oracle.DefaultStaleness(*([one.log for one in self.sent(which, "log")] for which in (key, None)))

    def entries(self, name, ticks):
        """`(values, time, wanted time)` or None."""
        field, found = self.fields[name], []
        keys = JOINTS if name == "joints" else [name]
        strands = [(self.sent(key, field.clock or self.clock), self.staleness(key, field)) for key in keys]
        for number, time in ticks:
            bounds = self.episode if self.rate else (min(self.episode[0], time), max(self.episode[1], time + 1))
            for offset in field.offsets or field.offsets_s or [0]:
                slot = self.slot(number, offset if field.offsets else 0)
                if slot and field.offsets_s:
                    slot = [edge + round(offset * SECOND) for edge in slot]
                parts = [
                    slot and oracle.matched(sent, field.match, *slot, staleness, time, self.episode, bounds)
                    for sent, staleness in strands
                ]
                found.append(
                    ([part[0] for part in parts], max(part[1] for part in parts), slot[0]) if all(parts) else None
                )
        return found


@pytest.mark.parametrize("seed", range(40))
def test_samples_equal_the_oracles_at_any_task_size(seed, tmp_path):
    case = Case(seed, tmp_path)
    rows, expected = case.read(case.rng.choice([None, 8000, 30_000, 100_000])), case.rows()
    assert [row["window_start" if case.window else "time"] for row in rows] == [time for time, _ in expected]
    assert len({row["row_id"] for row in rows}) == len(rows)
    for row, (_, ticks) in zip(rows, expected, strict=True):
        for name, field in case.fields.items():
            entries = case.entries(name, ticks)
            shown = oracle.held(entries)
            assert np.ravel(row[f"mask:{name}"]).tolist() == [entry is not None for entry in entries], name
            if shown is None:
                assert row[name] is None and row[f"time:{name}"] is None
                continue
            times = np.ravel(row[f"time:{name}"]).tolist()
            assert times == [entry[1] for entry in shown], name
            if name == "frame":
                assert numbers_of(row[name].reshape(-1, 16, 48, 3)) == [entry[0][0] for entry in shown]
            else:
                np.testing.assert_allclose(row[name].reshape(len(shown), -1), [entry[0] for entry in shown], atol=1e-12)
            if field.match == "previous":
                assert all(time <= entry[2] for time, entry in zip(times, entries, strict=True) if entry)
