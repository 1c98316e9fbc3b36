"""Reads a batch of rows into one buffer, on all cores. Batches share the GOPs that they have in common."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, product

import numpy as np

from daft_mcap.runtime import buffers, object_pool, run_all
from daft_mcap.timeline.matching import hold
from daft_mcap.video.bitstream import stills
from daft_mcap.video.convert import PixelConverter, frame_shape
from daft_mcap.video.decode import decode
from daft_mcap.video.options import Framing
from daft_mcap.video.reader import FrameReader, convert_checked
from daft_mcap.video.stills.pictures import Decoded, role_in
from daft_mcap.video.track import FrameSelection, Track, reload_track
from daft_mcap.work import count

_FRAMES_PER_PART, _PACKETS_PER_PART = 8, 32
_Reader = FrameReader[np.ndarray]
_Targets = dict[int, list[tuple[int, tuple[int, ...]]]]
"""For each frame, the rows and entries that want it."""


@dataclass(frozen=True)
class DecodedBatch:
    """`clips` are views that lie end to end in `flat`, each of shape `(*frames.shape, height, width, channels)`.

    `decoded` and `times` have the shape of each selection's frames. Where `decoded` is False, the others are undefined.
    """

    flat: np.ndarray
    clips: list[np.ndarray]
    decoded: list[np.ndarray]
    times: list[np.ndarray]


@dataclass(frozen=True)
class Clip:
    frames: np.ndarray
    times: np.ndarray


@dataclass(frozen=True)
class DecodedEntries:
    """`clips` lie end to end in `flat`, and are None for the null rows.

    `mask` has a row for each selection and a column for each entry. `shown` is the entry whose picture each one holds.
    """

    flat: np.ndarray
    clips: list[np.ndarray | None]
    mask: np.ndarray
    shown: np.ndarray

    @property
    def present(self) -> np.ndarray:
        return np.asarray(self.mask.any(axis=1))

    def times(self, matched: np.ndarray) -> np.ndarray:
        """The time of each entry's picture, from the times of the matched frames."""
        return np.take_along_axis(matched.reshape(self.shown.shape), self.shown, 1)


def read_batch(
    selections: Sequence[FrameSelection],
    framing: Framing,
    dtype: str = "uint8",
    outs: Sequence[np.ndarray] | None = None,
) -> DecodedBatch:
    """A frame that several rows want is decoded and converted once. With `outs`, those are filled, and not `flat`."""
    shapes = [(*one.frames.shape, *frame_shape(one.size, dtype, framing.channels)) for one in selections]
    ends = [0, *accumulate(map(math.prod, shapes if outs is None else ()))]
    flat = buffers.empty((ends[-1],), dtype)
    clips = [flat[begin:end].reshape(shape) for begin, end, shape in zip(ends, ends[1:], shapes, strict=False)]
    clips = clips if outs is None else list(outs)
    decoded = [np.zeros(one.frames.shape, bool) for one in selections]
    times = [np.zeros(one.frames.shape, np.int64) for one in selections]

    sources: dict[_Reader | Track | bytes, _Targets] = defaultdict(lambda: defaultdict(list))
    for row, one in enumerate(selections):
        for entry, frame in zip(product(*map(range, one.frames.shape)), one.frames.ravel().tolist(), strict=True):
            if frame >= 0:
                sources[one.readers.get(frame, one.track)][frame].append((row, entry))

    def fill(job: tuple[_Reader | Track, _Targets]) -> None:
        source, targets = job
        outs = {frame: clips[row][entry] for frame, ((row, entry), *_) in targets.items()}
        track, found = _read_into(outs, source, framing, dtype)
        for (frame, pixels), time in zip(found.items(), track.times[list(found)].tolist(), strict=True):
            for row, entry in targets[frame][pixels is outs[frame] :]:
                clips[row][entry] = pixels
            for row, entry in targets[frame]:
                decoded[row][entry], times[row][entry] = True, time

    # The latest shared GOP comes first and the earliest last: the batch before this one is likely at work on that.
    shared = [(source, sources[source]) for source in reversed(sources) if isinstance(source, FrameReader)]
    own = [job for one, targets in sources.items() if not isinstance(one, FrameReader) for job in _apart(one, targets)]
    jobs: list[tuple[_Reader | Track, _Targets]] = [*shared[:1], *own, *shared[1:]]
    run_all(fill, jobs)
    return DecodedBatch(flat, clips, decoded, times)


def _read_into(
    outs: dict[int, np.ndarray], source: _Reader | Track, framing: Framing, dtype: str
) -> tuple[Track, dict[int, np.ndarray]]:
    """A frame that is decoded now goes straight to its array in `outs`. One that was kept has an array of its own."""
    track = source if isinstance(source, Track) else source.track
    kind = track.source.topic, framing
    converter = object_pool("scalers").take(kind, PixelConverter)

    def convert(frame: int, picture: Decoded) -> np.ndarray | None:
        out = outs[frame] if frame in outs else np.empty_like(next(iter(outs.values())))
        to_array = partial(converter.to_array, out=out)
        return convert_checked(track, framing, dtype, out.shape[:2], to_array, frame, picture)

    found = {} if isinstance(source, Track) else source.read(outs, framing, convert, np.copy)
    # What a shared reader no longer has, as when a batch is run a second time, is decoded afresh.
    if len(found) < len(outs):
        frames = list(outs.keys() - found.keys())
        # Where the frames are alike, what `convert` has checked of one holds for all, in later jobs too.
        request, repeated = _common_request(track, frames, outs, dtype), 0
        for frame, picture in decode(track, frames, framing):
            if request is not None and converter.again(request, picture, out := outs[frame]):
                found[frame], repeated = out, repeated + 1
            elif (pixels := convert(frame, picture)) is not None:
                found[frame] = pixels
                converter.request = None if isinstance(picture, np.ndarray) else request
        converter.flush()
        count("frames", repeated)
    object_pool("scalers").give_back(kind, converter)
    return track, found


def _common_request(track: Track, frames: list[int], outs: dict[int, np.ndarray], dtype: str) -> object:
    """All that converting these frames depends on, but for the framing and the pictures. None where they differ."""
    headers = [track.pictures[index].header for index in track.indexes[frames].tolist()]
    kinds = {(header.size, header.dtype, header.channels) for header in headers if header}
    layouts = {(out.shape, out.strides) for out in outs.values()}
    return (*kinds, *layouts, dtype) if len(kinds) == 1 == len(layouts) else None


def _apart(source: Track | bytes, targets: _Targets) -> Iterator[tuple[Track, _Targets]]:
    """Parts that need none of each other's packets, and are each worth a thread."""
    track = reload_track(source) if isinstance(source, bytes) else source
    indexes = dict(zip(targets, track.indexes[list(targets)].tolist(), strict=True))
    part: _Targets = {}
    reached, packets = -1, 0
    for done, frame in enumerate(sorted(targets, key=lambda frame: track.pictures[indexes[frame]].entry)):
        picture = track.pictures[indexes[frame]]
        entry, enough = picture.entry, _FRAMES_PER_PART
        if picture.decoder in stills.NAMES:
            # The last parts are the smallest, so that the threads end together.
            enough = min(enough, max(len(targets) - done, 2))
        if entry > reached and (len(part) >= enough or packets >= _PACKETS_PER_PART):
            yield track, part
            part, packets = {}, 0
        packets += max(indexes[frame] - max(reached, entry - 1), 0)
        part[frame], reached = targets[frame], max(reached, indexes[frame])
    yield track, part


def read_clips(selections: Sequence[FrameSelection], framing: Framing, dtype: str) -> tuple[np.ndarray, list[Clip]]:
    """The buffer, and the clips that lie end to end in it, each closed up over the frames that did not decode."""
    batch = read_batch(selections, framing, dtype)
    whole = all(decoded.all() for decoded in batch.decoded)
    clips = [
        Clip(frames if whole else frames[decoded], times[decoded])
        for frames, times, decoded in zip(batch.clips, batch.times, batch.decoded, strict=True)
    ]
    return batch.flat if whole else np.concatenate([clip.frames.ravel() for clip in clips]), clips


def read_entries(
    selections: Sequence[FrameSelection | None], entries: int, framing: Framing, dtype: str
) -> DecodedEntries:
    """Rows of so many `entries` each. An entry with no picture repeats the row's last real one."""
    rows = [row for row, one in enumerate(selections) if one is not None]
    batch = read_batch([one for one in selections if one is not None], framing, dtype)
    mask = np.zeros((len(selections), entries), bool)
    mask[rows] = np.reshape(batch.decoded, (len(rows), entries))
    present, shown, by_row = np.asarray(mask.any(axis=1)), hold(mask), dict(zip(rows, batch.clips, strict=True))
    for row, entry in np.argwhere(~mask & present[:, None]).tolist():
        frames = by_row[row].reshape(entries, -1)
        frames[entry] = frames[shown[row, entry]]
    clips = [by_row[row] if real else None for row, real in enumerate(present.tolist())]
    flat = batch.flat
    if not present[rows].all():
        flat = np.concatenate([flat[:0], *(clip.ravel() for clip in clips if clip is not None)])
    return DecodedEntries(flat, clips, mask, shown)


def read_images(
    selections: Sequence[FrameSelection | None], framing: Framing, dtype: str = "uint8"
) -> tuple[np.ndarray, list[np.ndarray | None]]:
    """The buffer, and the pictures that lie end to end in it."""
    images = read_entries(selections, 1, framing, dtype)
    return images.flat, images.clips


def frame_selection(track: Track, frame: int, framing: Framing) -> FrameSelection | None:
    """One frame. None where it is not exact."""
    header = track.picture(frame).header
    if header is None or not track.exact[frame]:
        return None
    return FrameSelection(track, np.array(frame), framing.resize or header.size)


def image_selection(track: Track, frame: int, framing: Framing) -> FrameSelection | None:
    """One frame, for an image column. None where it is not exact, or where 8 bits would falsify it, as with depth."""
    header, selection = track.picture(frame).header, frame_selection(track, frame, framing)
    if selection and header and (header.dtype != "uint8" or header.channels) and role_in(track, frame) != "infrared":
        track.source.warner.warn(
            track.source.path,
            f"depth {track.source.topic}",
            f"{track.source.topic} holds {header.dtype} values, and Daft's images are 8-bit colour, so its frames are "
            "null here. Read it with read, decode_clip or VideoField.",
        )
        return None
    return selection


def shared_readers(track: Track, batches: Sequence[np.ndarray]) -> list[Mapping[int, _Reader]]:
    """From the frames that each batch wants, by frame, the readers of the GOPs that it shares with other batches.

    A batch can then be small whatever its rows hold. On its own it would decode its lead-in and its history again.
    """
    wanted = [np.unique(frames).tolist() for frames in batches]
    entries = {frame: track.picture(frame).entry for frames in wanted for frame in frames}
    users = Counter(entry for frames in wanted for entry in {entries[frame] for frame in frames})
    shared = [[frame for frame in frames if users[entries[frame]] > 1] for frames in wanted]
    uses: dict[int, Counter[int]] = defaultdict(Counter)
    for frames in shared:
        for frame in frames:
            uses[entries[frame]][frame] += 1
    readers = {entry: _Reader(track, own) for entry, own in uses.items()}
    return [{frame: readers[entries[frame]] for frame in frames} for frames in shared]


def share_decoding(
    selections: Sequence[FrameSelection | None], batches: Sequence[slice]
) -> list[FrameSelection | None]:
    """The same selections, such that the batches together decode each packet once, in any order and on any threads."""
    by_track: dict[Track, dict[int, list[FrameSelection]]] = defaultdict(lambda: defaultdict(list))
    for batch, rows in enumerate(batches):
        for one in selections[rows]:
            if one and isinstance(one.track, Track):
                by_track[one.track][batch].append(one)
    for track, members in by_track.items():
        if len(members) > 1:
            wanted = [np.concatenate([one.frames[one.frames >= 0] for one in own]) for own in members.values()]
            for own, readers in zip(members.values(), shared_readers(track, wanted), strict=True):
                for one in own:
                    one.readers = readers
    return list(selections)
