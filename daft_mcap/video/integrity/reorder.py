"""Gives out log times in display order, in streams with B-frames.

A reorder group is a run of pictures that is whole in both decode and display order. Its pictures take its messages'
times in ascending order, which is right whether the writer stamped them in decode order or in display order. A group
with a hole cannot be timed, so it counts as damage.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from daft_mcap.video.bitstream import PARSERS, Key
from daft_mcap.video.integrity.continuity import NEIGHBOURS, frame_period
from daft_mcap.video.track import Fault, Picture

_LONGEST_GROUP = 17
LOOK_AHEAD = _LONGEST_GROUP + NEIGHBOURS
_STEPS = {parser.decoder: parser.order_step for parser in PARSERS}


def _order(picture: Picture) -> int:
    assert picture.header is not None and picture.header.order is not None
    return picture.header.order


def _runs(pictures: Sequence[Picture]) -> Iterator[range]:
    """Unbroken runs of pictures that may be reordered. Each keyframe begins one."""
    begin = None
    for index, picture in enumerate([*pictures, None]):
        header = picture and picture.fault is None and picture.header
        is_key = bool(header) and picture is not None and picture.entry == index
        if begin is not None and (is_key or not header or header.order is None):
            yield range(begin, index)
            begin = None
        if begin is None and header and header.order is not None:
            begin = index


def _least_step(run: Sequence[Picture]) -> int | None:
    orders = sorted({_order(picture) for picture in run[:_LONGEST_GROUP]})
    return min((later - earlier for earlier, later in pairwise(orders)), default=None)


def _is_in_order(run: Sequence[Picture]) -> bool:
    return all(_order(earlier) < _order(later) for earlier, later in pairwise(run))


def ordering_of(pictures: Sequence[Picture]) -> tuple[int, bool]:
    """A stream's step in order count, and whether it really reorders: many encoders only say that they might."""
    runs = [pictures[indexes.start : indexes.stop] for indexes in _runs(pictures)]
    step = min((step for run in runs if (step := _least_step(run))), default=0)
    return step, sum(map(len, runs)) < 2 * NEIGHBOURS or not all(map(_is_in_order, runs))


def _is_whole(group: Sequence[Picture], first: int, step: int) -> bool:
    return sorted(map(_order, group)) == list(range(first, first + step * len(group), step))


def _give_out_times(group: Sequence[Picture]) -> bool:
    """Returns whether the messages were in display order already."""
    packets = sorted((picture.packet for picture in group), key=lambda packet: (packet.log_time, packet.position))
    unchanged = True
    for picture, packet in zip(sorted(group, key=_order), packets, strict=True):
        unchanged &= picture.packet is packet
        picture.packet = packet
    return unchanged


def _leave_out(group: Sequence[Picture], fault: Fault) -> None:
    for picture in group:
        picture.fault = fault


def _has_silence(pictures: Sequence[Picture], begin: int, stop: int) -> bool:
    times = sorted(picture.packet.log_time for picture in pictures[begin : stop + _LONGEST_GROUP])[: stop - begin + 1]
    return any(later - earlier > 1.5 * frame_period(pictures, begin, begin) for earlier, later in pairwise(times))


def order_for_display(
    pictures: Sequence[Picture], max_lead_in_ns: int, ordering: Callable[[], tuple[int, bool]]
) -> None:
    """`ordering` gives `ordering_of` the stream's first pictures. It is asked only where a run's counts have gaps."""
    whole_until, next_order, last_key, last_key_time = -1, 0, -1, 0
    for indexes in _runs(pictures):
        run, begin = pictures[indexes.start : indexes.stop], indexes.start
        key, key_time, usual_step = run[0], run[0].packet.log_time, _STEPS[run[0].decoder]
        assert key.header is not None
        step = _least_step(run) or usual_step
        if step > usual_step:
            step = min(step, ordering()[0] or usual_step)
        if _is_in_order(run) and not _is_whole(run, _order(key), step) and not ordering()[1]:
            # An encoder without B-frames may skip counts for the frames that it drops. No time can shift.
            whole_until, last_key = -1, begin
            continue
        leading = next((count for count, picture in enumerate(run[1:]) if _order(picture) > _order(key)), len(run) - 1)
        group = run[: leading + 1]
        whole = _is_whole(group, _order(key) - leading * step, step)
        ends_in_damage = indexes.stop < len(pictures) and pictures[indexes.stop].fault is not None
        if key.header.key == Key.OPEN:
            joined = whole_until == begin and not key.after_loss and key_time - last_key_time <= max_lead_in_ns
            if joined:
                whole &= _order(key) - leading * step == next_order
            else:
                # Without the GOP before, only the clock can show that a picture is missing from the group.
                whole &= not (ends_in_damage and len(group) == len(run))
                whole &= not _has_silence(pictures, begin, begin + len(group))
                _leave_out(group[1:], Fault.NO_KEYFRAME if last_key < 0 else Fault.DAMAGE)
            for picture in group[1:]:
                picture.entry = last_key if joined else -1
        _give_out_times(group)
        if not whole:
            _leave_out(group, Fault.DAMAGE)

        next_order, group, stamped_for_display = _order(key) + step, [], False
        for picture in run[leading + 1 :]:
            group.append(picture)
            if len(group) <= 2 * _LONGEST_GROUP and _is_whole(group, next_order, step):
                unchanged = _give_out_times(group)
                stamped_for_display = unchanged if len(group) > 1 else stamped_for_display
                next_order, group = next_order + step * len(group), []
        # A recording may stop inside a group. Its pictures then keep their own times, if those are display times.
        cut_off = indexes.stop == len(pictures) and len(group) < _LONGEST_GROUP and _may_be_cut(group, next_order, step)
        if not (cut_off and stamped_for_display):
            _leave_out(group, Fault.UNFINISHED if cut_off else Fault.DAMAGE)
        whole_until, last_key, last_key_time = -1 if group else indexes.stop, begin, key_time


def _may_be_cut(group: Sequence[Picture], first: int, step: int) -> bool:
    """A group begins with its last picture in display order, so a later one means that the hole was passed."""
    return all(first <= _order(picture) <= _order(group[0]) < first + step * _LONGEST_GROUP for picture in group)
