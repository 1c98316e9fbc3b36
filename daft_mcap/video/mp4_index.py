"""Where an MP4's pictures lie and when each is shown, from its `moov` box alone (ISO/IEC 14496-12)."""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator
from dataclasses import dataclass

import av
import numpy as np

from daft_mcap.errors import McapError
from daft_mcap.limits import Limits, enforce
from daft_mcap.storage import File
from daft_mcap.timeline.units import SECOND

_FIRST_READ_BYTES = 128 << 10
_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"free", b"skip", b"wide")
_VISUAL_ENTRY_BYTES = 78
_CODECS = {
    b"avc1": ("h264", b"avcC"),
    b"avc3": ("h264", b"avcC"),
    b"hvc1": ("hevc", b"hvcC"),
    b"hev1": ("hevc", b"hvcC"),
    b"av01": ("libdav1d", b"av1C"),
    b"vp09": ("vp9", b""),
    b"mp4v": ("mpeg4", b"esds"),
}
"""By sample entry: the decoder, and the box that sets it up."""
_MPEG4_VISUAL = 0x20
_GAP_PERIODS = 1.75


class Mp4Error(McapError):
    """A file is not an MP4 that can be read."""


@dataclass(frozen=True)
class Description:
    decoder: str
    extradata: bytes
    size: tuple[int, int]


@dataclass(frozen=True, eq=False)
class Mp4Index:
    """The first video track. Arrays have an entry per sample, in decode order, but for the two that say otherwise."""

    file: File
    descriptions: list[Description]
    described_by: np.ndarray
    offsets: np.ndarray
    sizes: np.ndarray
    media_times: np.ndarray
    """In nanoseconds, before the edit list."""
    entries: np.ndarray
    """The sample at which decoding must begin; -1 where there is none."""
    after_gaps: np.ndarray
    """Whether a sample is decoded so long after the one before that another may have lain between."""
    shown: np.ndarray
    """The samples that a player shows, in that order."""
    shown_times: np.ndarray

    @property
    def weight(self) -> int:
        return 56 * len(self.sizes) + 1024


def read_index(file: File, limits: Limits) -> Mp4Index:
    try:
        return _parse(file, _fetch_moov(file, limits), limits)
    except McapError:
        raise
    except (struct.error, ValueError, IndexError, KeyError, ArithmeticError, av.FFmpegError) as error:
        raise Mp4Error("the MP4's index is damaged. Fetch or encode the file again.", path=file.path) from error


def _box_header(data: memoryview, at: int, room: int) -> tuple[bytes, int, int]:
    """The type, the length of the header, and the length of the whole box."""
    size, kind = struct.unpack_from(">I4s", data, at)
    header, size = (16, struct.unpack_from(">Q", data, at + 8)[0]) if size == 1 else (8, size or room)
    if size < header:
        raise ValueError("a box is shorter than its header")
    return kind, header, size


def _children(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    at = 0
    while at + 8 <= len(data):
        kind, header, size = _box_header(data, at, len(data) - at)
        yield kind, data[at + header : at + size]
        at += size


def _inside(data: memoryview, *path: bytes) -> dict[bytes, memoryview]:
    boxes = dict(_children(data))
    return _inside(boxes[path[0]], *path[1:]) if path else boxes


def _fetch_moov(file: File, limits: Limits) -> memoryview:
    begin, held = 0, memoryview(file.read(0, _FIRST_READ_BYTES))
    if held[4:8] not in _FIRST_BOXES:
        if held[:23] == b"version https://git-lfs":
            raise Mp4Error("this is a Git LFS pointer, not the video. Run `git lfs pull`.", path=file.path)
        raise Mp4Error("this is not an MP4 file. Fetch or encode it again.", path=file.path)
    at = 0
    while at + 16 <= file.size:
        if at + 16 > begin + len(held):
            begin, held = at, memoryview(file.read(at, _FIRST_READ_BYTES))
        kind, header, size = _box_header(held, at - begin, file.size - at)
        if kind == b"moov" and at + size <= file.size:
            enforce(limits, "max_summary_bytes", size, f"{file.path}: the size of the MP4's index")
            if at + size > begin + len(held):
                begin, held = at, memoryview(file.read(at, size))
            return held[at - begin + header : at - begin + size]
        at += size
    raise Mp4Error(
        "the MP4 has no index: it is cut short, or its writer died. Fetch or encode it again.", path=file.path
    )


def _table(box: memoryview, columns: int = 1, dtype: str = ">u4", count_at: int = 4) -> np.ndarray:
    (count,) = struct.unpack_from(">I", box, count_at)
    return np.frombuffer(box, dtype, count * columns, count_at + 4).astype(np.int64).reshape(count, columns)


def _runs(box: memoryview, count: int) -> np.ndarray:
    """A value per sample, from a table of repeats."""
    repeats, values = _table(box, 2, ">i4").T
    return values[np.searchsorted(np.cumsum(repeats), np.arange(count), "right")]


def _timescale(header: memoryview) -> int:
    return struct.unpack_from(">I", header, 20 if header[0] else 12)[0]


def _nanoseconds(ticks: np.ndarray, timescale: int) -> np.ndarray:
    if not timescale:
        raise ValueError("the timescale is zero")
    seconds, rest = np.divmod(ticks, timescale)
    return seconds * SECOND + rest * SECOND // timescale


def _parse(file: File, moov: memoryview, limits: Limits) -> Mp4Index:
    tracks = (box for kind, box in _children(moov) if kind == b"trak")
    track = next((box for box in tracks if _inside(box, b"mdia")[b"hdlr"][8:12] == b"vide"), None)
    if track is None:
        raise Mp4Error("the MP4 has no video track. Fetch or encode it again.", path=file.path)
    tables, timescale = _inside(track, b"mdia", b"minf", b"stbl"), _timescale(_inside(track, b"mdia")[b"mdhd"])
    descriptions = [_describe(file, kind, entry, limits) for kind, entry in _children(tables[b"stsd"][8:])]

    if b"mvex" in _inside(moov):
        offsets, sizes, decode_ticks, ticks, keys = _demux(file)
        described_by, edits = np.zeros(len(sizes), np.int64), []
    else:
        offsets, sizes, described_by = _locations(tables, file.size)
        decode_ticks = np.cumsum(durations := _runs(tables[b"stts"], len(sizes))) - durations
        ticks = decode_ticks + (_runs(tables[b"ctts"], len(sizes)) if b"ctts" in tables else 0)
        keys = _table(tables[b"stss"])[:, 0] - 1 if b"stss" in tables else np.arange(len(sizes))
        edits = _edits(track, _timescale(_inside(moov)[b"mvhd"]), timescale)
    if not len(sizes) or described_by.min() < 0 or described_by.max() >= len(descriptions):
        raise ValueError("the samples are not described")
    shown, shown_ticks = _play(ticks, edits)
    steps = np.diff(decode_ticks, prepend=decode_ticks[0])
    return Mp4Index(
        file,
        descriptions,
        described_by,
        offsets,
        sizes,
        _nanoseconds(ticks, timescale),
        _entries(np.unique(keys), ticks),
        steps > _GAP_PERIODS * np.median(steps[1:] if len(steps) > 1 else steps),
        shown,
        _nanoseconds(shown_ticks, timescale),
    )


def _describe(file: File, kind: bytes, entry: memoryview, limits: Limits) -> Description:
    width, height = struct.unpack_from(">HH", entry, 24)
    enforce(limits, "max_picture_pixels", height * width, f"{file.path}: the number of pixels in a picture")
    decoder, setup = _CODECS.get(kind, ("", b""))
    extradata = bytes(_inside(entry[_VISUAL_ENTRY_BYTES:]).get(setup, b"")) if decoder else b""
    if setup == b"esds":
        object_type, extradata = _decoder_config(extradata)
        decoder = decoder if object_type == _MPEG4_VISUAL else ""
    if not decoder:
        raise Mp4Error(
            f"the video's codec ({kind.decode('latin-1')!r}) is not supported. "
            "Encode it as AV1, H.264, H.265, VP9 or MPEG-4.",
            path=file.path,
        )
    return Description(decoder, extradata, (height, width))


def _decoder_config(esds: bytes) -> tuple[int, bytes]:
    """The object type and the decoder's own set-up, from three nested descriptors (ISO/IEC 14496-1, 7.2.6)."""

    def body(descriptor: bytes) -> bytes:
        at, length = 1, descriptor[1] & 127
        while descriptor[at] & 128:
            at += 1
            length = length << 7 | descriptor[at] & 127
        return descriptor[at + 1 : at + 1 + length]

    config = body(body(esds[4:])[3:])
    return config[0], body(config[13:]) if config[13:] else b""


def _locations(tables: dict[bytes, memoryview], file_size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each sample's offset, size and description."""
    same_size, count = struct.unpack_from(">II", tables[b"stsz"], 4)
    if same_size * count > file_size:
        raise ValueError("the samples take more than the file")
    sizes = np.full(count, same_size) if same_size else _table(tables[b"stsz"], count_at=8)[:, 0]
    chunks = (_table(tables[b"co64"], dtype=">i8") if b"co64" in tables else _table(tables[b"stco"]))[:, 0]
    first_chunk, per_chunk, description = _table(tables[b"stsc"], 3).T
    rule = np.searchsorted(first_chunk - 1, np.arange(len(chunks)), "right") - 1
    chunk_ends = np.cumsum(per_chunk[rule])
    chunk = np.searchsorted(chunk_ends, np.arange(count), "right")
    before = np.cumsum(sizes) - sizes
    return chunks[chunk] + before - before[(chunk_ends - per_chunk[rule])[chunk]], sizes, description[rule][chunk] - 1


def _demux(file: File) -> tuple[np.ndarray, ...]:
    """A fragmented file spreads its index through itself, so FFmpeg reads it whole."""
    with av.open(io.BytesIO(file.read(0, file.size)), "r", format="mp4") as container:
        rows = [(one.pos, one.size, one.dts, one.pts, one.is_keyframe) for one in container.demux(video=0) if one.size]
    offsets, sizes, decode_ticks, ticks, is_key = np.array(rows, np.int64).reshape(-1, 5).T
    return offsets, sizes, decode_ticks, ticks, np.flatnonzero(is_key)


def _edits(track: memoryview, movie_scale: int, timescale: int) -> list[tuple[int, int]]:
    """Each edit's first media time, which is -1 for a pause, and its length, in the track's ticks."""
    box = _inside(track, b"edts").get(b"elst") if b"edts" in _inside(track) else None
    if box is None:
        return []
    layout = struct.Struct(">Qq4x" if box[0] else ">Ii4x")
    rows = box[8 : 8 + layout.size * struct.unpack_from(">I", box, 4)[0]]
    return [
        (start, (length * timescale + movie_scale // 2) // movie_scale) for length, start in layout.iter_unpack(rows)
    ]


def _play(ticks: np.ndarray, edits: list[tuple[int, int]]) -> tuple[np.ndarray, np.ndarray]:
    """The samples that are shown, and when. As in FFmpeg, an edit begins with its first whole picture."""
    order = np.argsort(ticks, kind="stable")
    if not edits:
        return order, ticks[order]
    ordered, shown, times, clock = ticks[order], [order[:0]], [ticks[:0]], 0
    for start, length in edits:
        if start >= 0:
            first, end = np.searchsorted(ordered, [start, start + length if length else ordered[-1] + 1])
            shown.append(order[first:end])
            times.append(ordered[first:end] - ordered[first : first + 1].sum() + clock)
            if sum(map(len, shown)) > 16 * len(ticks):
                raise ValueError("the edit list repeats without end")
        clock += length
    return np.concatenate(shown), np.concatenate(times)


def _entries(keys: np.ndarray, ticks: np.ndarray) -> np.ndarray:
    """A picture that is shown before its keyframe, as in an open GOP, needs the keyframe before that."""
    keys = np.concatenate([[-1, -1], keys])
    own = np.searchsorted(keys, np.arange(len(ticks)), "right") - 1
    return keys[own - (ticks < ticks[keys[own]])]
