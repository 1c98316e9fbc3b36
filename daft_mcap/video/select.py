"""Chooses frames for times, and packets for frames. Every route asks here. Nothing is read or decoded."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from daft_mcap.timeline import matching
from daft_mcap.timeline.dejitter import dejittered
from daft_mcap.timeline.slots import Rate
from daft_mcap.timeline.spans import Spans, touched
from daft_mcap.timeline.units import FOREVER
from daft_mcap.video.bitstream import stills
from daft_mcap.video.track import FrameSelection, Picture, Track

_GROUP_BYTES, _GAP_BYTES = 8 << 20, 2 << 20


def select_frames(
    times: np.ndarray,
    exact: np.ndarray | None,
    match: str,
    wanted: np.ndarray,
    staleness_ns: int,
    ends: np.ndarray | None = None,
    lost: Spans = (),
) -> np.ndarray:
    """An index into the frames' ascending `times` for each wanted time, or -1. With no `exact`, all frames are.

    A slot takes its first exact frame. Any other match has one frame that is right, so there is none where that is not
    exact, or may have been in a stretch that is `lost`.
    """
    if exact is not None and match == "slot":
        candidates = np.flatnonzero(exact)
        return np.append(candidates, -1)[matching.pick(match, times[candidates], wanted, staleness_ns, ends)]
    chosen = matching.pick(match, times, wanted, staleness_ns, ends)
    if exact is not None and len(times):
        chosen = np.where(exact[chosen], chosen, -1)
    if lost and len(times) and match != "slot":
        chosen = np.where(matching.unsure(match, wanted, times[chosen], lost), -1, chosen)
    return chosen


def select_dejittered(
    times: np.ndarray,
    exact: np.ndarray,
    eligible: np.ndarray,
    rate: Rate,
    phase: float,
    wanted: np.ndarray,
    staleness_ns: int,
    lost: Spans,
) -> np.ndarray:
    """As `select_frames`, where each frame has a tick of its own. Those not `eligible` only help to find the ticks."""
    period, candidates = rate.span // rate.count, np.flatnonzero(eligible)
    ticks, times = dejittered(times, rate, phase)[candidates], times[candidates]
    chosen = select_frames(ticks, exact[candidates], "previous", wanted + period // 2, FOREVER)
    if len(times):
        held = wanted - ticks[chosen] > period // 2
        chosen[held & touched(lost, times[chosen], wanted + period)] = -1
        chosen[np.abs(times[chosen] - wanted) > staleness_ns] = -1
    return np.append(candidates, -1)[chosen]


def select_clips(
    track: Track, rate: Rate | None, starts: np.ndarray, ends: np.ndarray, size: tuple[int, int]
) -> list[FrameSelection]:
    """The exact frames in each span, thinned to the first of each slot. The track must begin with a slot."""
    frames = _exact_frames(track, rate)
    firsts, stops = (np.searchsorted(track.times[frames], edges).tolist() for edges in (starts, ends))
    return [FrameSelection(track, frames[first:stop], size) for first, stop in zip(firsts, stops, strict=True)]


def select_slots(track: Track, rate: Rate | None) -> np.ndarray:
    """Each slot's first exact frame or, where it has none, its first. With no `rate`, every frame."""
    if rate is None:
        return np.arange(len(track.times))
    exact, first = _exact_frames(track, rate), rate.firsts(track.times)
    return np.union1d(exact, first[~np.isin(rate.slots(track.times[first]), rate.slots(track.times[exact]))])


def _exact_frames(track: Track, rate: Rate | None) -> np.ndarray:
    frames = np.flatnonzero(track.exact)
    return frames if rate is None else frames[rate.firsts(track.times[frames])]


def select_runs(pictures: Sequence[Picture], wanted: Iterable[int]) -> list[list[int]]:
    """Groups the indexes of wanted pictures into runs, each of which takes one seek and one forward decode.

    A run ends where the next wanted picture's entry lies ahead, or belongs to another decoder.
    """
    runs: list[list[int]] = []
    for index in sorted(wanted):
        entry = pictures[index].entry
        runs.append([index])
        # A picture of an open GOP may reach back into runs that looked finished.
        while len(runs) > 1 and (entry <= runs[-2][-1] or (entry == runs[-2][-1] + 1 and _continues(pictures, entry))):
            runs[-2].extend(runs.pop())
    return runs


def select_nearby(pictures: Sequence[Picture], wanted: Iterable[int]) -> list[list[int]]:
    """Groups the indexes of wanted pictures by whole GOPs, which lie side by side in a few megabytes of the file."""
    groups: list[list[int]] = []
    reached = begin = end = -1
    for index in sorted(wanted, key=lambda index: (pictures[index].entry, index)):
        entry = pictures[index].entry
        at = pictures[entry].packet.position
        if not groups or (entry > reached and (abs(at - begin) > _GROUP_BYTES or abs(at - end) > _GAP_BYTES)):
            groups.append([])
            begin = at
        groups[-1].append(index)
        reached, end = max(reached, index), pictures[index].packet.position
    return groups


def select_packets(pictures: Sequence[Picture], run: Sequence[int]) -> list[int]:
    """The indexes of the pictures that a run takes: its entry, its own, and the reference pictures between."""
    begin, wanted = min(pictures[index].entry for index in run), set(run)
    return [
        index
        for index in range(begin, run[-1] + 1)
        if (header := pictures[index].header) and (header.reference or index in wanted or index == begin)
    ]


def _continues(pictures: Sequence[Picture], index: int) -> bool:
    before, picture = pictures[index - 1 : index + 1]
    if picture.after_loss or before.header is None or picture.header is None or picture.decoder in stills.NAMES:
        return False
    # H.264's decoder keeps a colour matrix and range through later parameter sets that name none.
    earlier = before.decoder, before.header.size, before.extradata, pictures[before.entry].setup
    return earlier == (picture.decoder, picture.header.size, picture.extradata, picture.setup)
