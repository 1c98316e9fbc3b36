"""What an examination finds. These fields are the keys of `daft-mcap info --json`."""

from __future__ import annotations

from dataclasses import dataclass, field

from daft_mcap.scan.inventory import Topic
from daft_mcap.timeline.units import SECOND


@dataclass(frozen=True)
class Finding:
    """`message` says what is wrong and what to do. `kind` is for scripts."""

    kind: str
    message: str
    topic: str | None = None


@dataclass(frozen=True)
class ReportedSpan:
    start: int
    end: int


def spans_in_words(spans: list[ReportedSpan], origin_ns: int) -> str:
    shown = [f"{(span.start - origin_ns) / SECOND:.2f}–{(span.end - origin_ns) / SECOND:.2f} s" for span in spans[:5]]
    return ", ".join(shown) + (f" and {len(spans) - 5} more" if len(spans) > 5 else "")


@dataclass(frozen=True)
class CameraReport:
    """Of the frames that were examined. `gop` is the usual number of frames from one keyframe to the next."""

    topic: str
    codecs: list[str]
    sizes: list[tuple[int, int]]
    dtype: str | None
    frames: int
    rate_hz: float | None
    gop: int | None
    b_frames: bool
    gaps: list[ReportedSpan]
    damaged: list[ReportedSpan]


@dataclass(frozen=True)
class TopicReport(Topic):
    rate_hz: float | None


@dataclass
class RecordingReport:
    """`examined` is the span whose messages were read."""

    path: str
    readable: bool = False
    files: int = 0
    bytes: int = 0
    start_time: int | None = None
    end_time: int | None = None
    chunks: int = 0
    indexed: bool = False
    truncated: bool = False
    time_ordered: bool = True
    examined: ReportedSpan | None = None
    topics: list[TopicReport] = field(default_factory=list)
    cameras: list[CameraReport] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
