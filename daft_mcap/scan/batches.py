"""Where to end a batch of rows, so that it is small in memory but wastes little decoding."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from daft_mcap.video.track import Cut, Track

_ENOUGH_BYTES = 16 << 20
_MOST_BYTES = 256 << 20
_WASTE = 0.06


def _needed(cut: Cut | None) -> tuple[int, int] | None:
    """The first and last picture that decoding a cut takes."""
    if cut is None or not isinstance(cut.track, Track) or not len(frames := cut.frames[cut.frames >= 0]):
        return None
    places = cut.track.places[frames]
    return max(cut.track.pictures[places.min()].entry, 0), int(places.max())


def batch_rows(decoded_bytes: Sequence[int], cameras: Sequence[Sequence[Cut | None]]) -> Iterator[slice]:
    """Rows are in time order. A new batch decodes its lead-in again, so it begins at a row whose lead-in is short."""
    begin, size = 0, 0
    spans: dict[int, tuple[int, int]] = {}
    for row, row_bytes in enumerate(decoded_bytes):
        needs = {camera: need for camera, cuts in enumerate(cameras) if (need := _needed(cuts[row]))}
        if size >= _ENOUGH_BYTES or (size and size + row_bytes > _MOST_BYTES):
            again = sum(max(0, spans[camera][1] + 1 - need[0]) for camera, need in needs.items() if camera in spans)
            if (
                again <= _WASTE * sum(last + 1 - first for first, last in spans.values())
                or size + row_bytes > _MOST_BYTES
            ):
                yield slice(begin, row)
                begin, size, spans = row, 0, {}
        size += row_bytes
        spans |= {camera: (spans.get(camera, need)[0], need[1]) for camera, need in needs.items()}
    if begin < len(decoded_bytes):
        yield slice(begin, len(decoded_bytes))
