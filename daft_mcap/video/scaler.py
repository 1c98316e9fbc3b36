"""FFmpeg's scaler, through a filter graph.

PyAV's own `reformat` gives other pixels in each of its releases: it takes other flags, and reads other tags of a frame.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

import av
from av.filter import Graph
from av.filter.context import FilterContext
from av.video.reformatter import ColorRange

PLAIN = "bilinear"
"""FFmpeg's default, so that a frame at full size equals a plain decode."""
EXACT = "bilinear+accurate_rnd+bitexact"
RESIZING = "area+accurate_rnd+bitexact+full_chroma_int"
"""The same pixels on every CPU. Without full chroma, FFmpeg converts by tables that are up to four levels too dark."""
NEAREST = "neighbor"

BT601 = 6
"""SMPTE 170M, as ITU-T H.273 numbers it."""
_SITED_LEFT = ("yuv420p", "yuv422p")
"""Video's formats, whose chroma lies at the left pixel, where JPEG's lies between two. PyAV hides a frame's tag."""
_RANGES = {ColorRange.MPEG: "limited", ColorRange.JPEG: "full"}


class Scaler:
    """Changes a picture's size and pixel format. For one thread at a time.

    Setting one up costs as much as several frames, and is done again when the picture's kind or the request changes.
    """

    _source: FilterContext
    _sink: FilterContext

    def __init__(self) -> None:
        self._kind: tuple[object, ...] = ()

    def scale(
        self,
        frame: av.VideoFrame,
        pixel_format: str,
        size: tuple[int, int] | None = None,
        flags: str = PLAIN,
        matrix: int | None = None,
        color_range: int | None = None,
        through: str | None = None,
    ) -> av.VideoFrame:
        """`size` is `(height, width)`. YUV keeps its `matrix` and `color_range`, unless they are given.

        `through` is a pixel format to scale to, whose bytes are then only rearranged.
        """
        own = frame.format.name, (frame.height, frame.width), frame.colorspace, frame.color_range
        kind = own, pixel_format, size or own[1], flags, matrix, color_range, through
        if kind != self._kind:
            self._kind = ()
            self._open(frame, pixel_format, size or own[1], flags, matrix, color_range, through)
            self._kind = kind
        return self.again(frame)

    def again(self, frame: av.VideoFrame) -> av.VideoFrame:
        """The last request, on a picture with the same size, pixel format, matrix and range."""
        self._source.push(frame)
        return self._sink.pull()  # type: ignore[return-value]

    def _open(
        self,
        frame: av.VideoFrame,
        pixel_format: str,
        size: tuple[int, int],
        flags: str,
        matrix: int | None,
        color_range: int | None,
        through: str | None,
    ) -> None:
        source = f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1"
        if frame.format.is_rgb and frame.width % 2:
            # FFmpeg 7 would take chroma from pairs of pixels, and so from the byte after each row.
            flags += "+full_chroma_inp"
        scale = f"w={size[1]}:h={size[0]}:flags={flags}:threads=1"
        if frame.format.name.startswith(_SITED_LEFT):
            scale += ":in_chroma_loc=left:out_chroma_loc=left"
        if flags == PLAIN and size == (frame.height, frame.width) and not frame.height % 4:
            # An interlaced picture's rows of chroma belong to its two fields in turn.
            scale += ":interl=-1"
        if matrix is not None:
            scale += f":out_color_matrix={matrix}"
        if color_range is not None:
            scale += f":out_range={_RANGES[ColorRange(color_range)]}"
        with _graph_without_threads() as graph:
            nodes = [
                graph.add("buffer", f"{source}:colorspace={frame.colorspace}:range={frame.color_range}"),
                # Newer scalers refuse some values of these tags, though they convert neither.
                graph.add("setparams", "color_primaries=unknown:color_trc=unknown"),
                graph.add("scale", scale),
                *([graph.add("format", through), graph.add("scale", "threads=1")] if through else []),
                graph.add("format", pixel_format),
                graph.add("buffersink"),
            ]
        graph.link_nodes(*nodes).configure()
        self._graph, self._source, self._sink = graph, nodes[0], nodes[-1]


@contextmanager
def _graph_without_threads() -> Iterator[Graph]:
    """Its first filter would start a thread for each core, which no scaler uses and no forked child has."""
    graph = Graph()
    if hasattr(graph, "threads"):
        graph.threads = 1
        yield graph
    elif hasattr(os, "sched_setaffinity"):
        # Older releases of PyAV have no such setting. FFmpeg counts the cores that the calling thread may use.
        allowed = os.sched_getaffinity(0)
        os.sched_setaffinity(0, [min(allowed)])
        try:
            yield graph
        finally:
            os.sched_setaffinity(0, allowed)
    else:
        yield graph
