"""Decides which pictures decode exactly, and where decoding must begin for each.

FFmpeg hides a lost packet and returns wrong pictures, so the stream is checked here. Each verdict depends only on the
pictures from the last keyframe to `LOOK_AHEAD` after, so it is the same however a read is split.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from daft_mcap.video.bitstream import Key
from daft_mcap.video.integrity.assemble import StreamContext
from daft_mcap.video.track import Fault, Picture

NEIGHBOURS = 8
_LONG_SILENCE = 7.9


def frame_period(pictures: Sequence[Picture], first: int, index: int) -> int:
    """The usual interval around a picture, looking back no further than `first`."""
    near = pictures[max(first, index - NEIGHBOURS) : index + NEIGHBOURS]
    times = sorted(picture.packet.log_time for picture in near if picture.header and picture.header.shown)
    steps = sorted(later - earlier for earlier, later in pairwise(times) if later > earlier)
    if len(steps) < 2:
        return sum(steps)
    median, mean = steps[(len(steps) - 1) // 2], sum(steps[:-1]) // (len(steps) - 1)
    # Where frames arrive in bursts, most intervals say nothing of the camera's rate.
    return mean if mean > 4 * median else median


def _silences(pictures: Sequence[Picture]) -> dict[int, int]:
    """Intervals that may be silences, each at the first picture in decode order that lies beyond it."""
    times = np.array([picture.packet.log_time for picture in pictures], np.int64)
    order = np.argsort(times, kind="stable")
    steps = np.diff(times[order])
    first_beyond = np.minimum.accumulate(order[::-1])[::-1][1:]
    longer = np.flatnonzero(steps * 2.0 > steps[steps > 0].min(initial=1 << 60) * 3.0)
    longer = longer[np.argsort(steps[longer])]
    return dict(zip(first_beyond[longer].tolist(), steps[longer].tolist(), strict=True))


def _may_hide_a_loss(
    pictures: Sequence[Picture], key_index: int, index: int, silence: int, stream: StreamContext
) -> bool:
    """A camera that pauses loses nothing, but looks like a loss which leaves the counter where it was."""
    header, period, since_key = pictures[index].header, frame_period(pictures, key_index, index), index - key_index
    if header is None or not period:
        return False
    periods = silence / period
    missing, long = round(periods) - 1, periods >= _LONG_SILENCE
    if header.order is not None and missing > 2:
        # Where log times are in display order, one loss leaves several silences.
        elapsed = pictures[index].packet.log_time - pictures[key_index].packet.log_time
        missing = max(missing, round(elapsed / period) - since_key)
    if not header.wrap or (long and 2 * periods >= header.wrap - 1):
        return long
    # Otherwise the counter could only be fooled by losing a keyframe and the pictures that lead from it to this count.
    needed = min(header.counter, since_key)
    if long:
        return needed > 0 and missing >= needed - (1 if header.order is None else NEIGHBOURS // 2)
    if not 0 < needed <= missing or stream.is_numbered():
        return False
    if (gop_ns := stream.usual_gop_ns()) is None:
        # Before the counter has wrapped, that would take a GOP as short as the silence.
        return needed < since_key and header.order is None
    return since_key + missing >= round(gop_ns / period) + needed


def _lacks_slices(pictures: Sequence[Picture], first: int, index: int) -> bool:
    """Most encoders cut every picture into the same slices, so one with fewer has lost some."""
    near = pictures[max(first, index - NEIGHBOURS) : index + NEIGHBOURS]
    layouts = [picture.header.slices for picture in near if picture.header]
    own = pictures[index].header
    assert own is not None
    usual = max(layouts, key=layouts.count)
    return set(own.slices) < set(usual) and layouts.count(usual) >= max(2, 0.6 * len(layouts))


def _repeats_keyframe(pictures: Sequence[Picture], index: int) -> bool:
    """Only in a stream of keyframes alone can two in a row be equal."""
    if not 0 < index < len(pictures) - 1 or (following := pictures[index + 1].header) is None or following.key:
        return False
    return bool(pictures[index].parts) and pictures[index].parts == pictures[index - 1].parts


def find_entries(pictures: Sequence[Picture], stream: StreamContext) -> None:
    """Sets each picture's `entry` or `fault`, and its `after_loss` wherever a loss is found."""
    silences = _silences(pictures) if any(picture.header and not picture.header.key for picture in pictures) else {}
    sliced = any(picture.header and len(picture.header.slices) > 1 for picture in pictures)
    entry, key_index, fault = -1, 0, Fault.NO_KEYFRAME
    refreshing: list[list[int]] = []
    for index, picture in enumerate(pictures):
        header = picture.header
        if header and header.key:
            key_index = index if header.key != Key.GRADUAL else key_index
            if header.key == Key.CLOSED and _repeats_keyframe(pictures, index):
                header.shown = False
        if header and sliced and _lacks_slices(pictures, key_index, index):
            picture.fault, picture.detail = Fault.DAMAGE, "one of its slices is lost"
        if header is None or picture.fault:
            entry, fault, refreshing = -1, picture.fault or fault, []
            continue

        if header.key != Key.CLOSED:
            picture.after_loss |= not header.follows
            if not picture.after_loss and index in silences:
                picture.after_loss = _may_hide_a_loss(pictures, key_index, index, silences[index], stream)
            if picture.after_loss and (entry >= 0 or refreshing):
                entry, fault, refreshing = -1, Fault.DAMAGE, []

        for waiting in refreshing:
            waiting[1] -= header.reference
        if header.key == Key.GRADUAL and header.counter:
            refreshing.append([index, header.recovery])
        elif header.key == Key.GRADUAL:
            # FFmpeg recovers wrongly, and silently, from a `frame_num` of 0. From the picture before, it is exact.
            if index and not picture.after_loss and (before := pictures[index - 1].header) and before.counter:
                pictures[index - 1].setup = picture.setup
                refreshing.append([index - 1, header.recovery])
        elif header.key:
            entry, refreshing = index, []
        while refreshing and refreshing[0][1] <= 0:
            entry = refreshing.pop(0)[0]
        picture.entry, picture.fault = entry, None if entry >= 0 else fault
