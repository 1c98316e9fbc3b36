"""Checks what the metadata says of a camera's MP4 shards. A merge can leave episodes pointing at another's video."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise

from daft_mcap.errors import McapError

_SLACK_FRAMES = 1.5
"""Writers disagree on whether `to_timestamp` is the last frame or the one after."""
_WAY_OUT = "Merge or edit the dataset again with a current LeRobot, correct meta/, or read it without this camera."


@dataclass(frozen=True, slots=True)
class VideoSegment:
    """One camera of one episode. From `end_s` on, the file shows another episode."""

    name: str
    start_s: float = 0.0
    duration_s: float = 0.0
    end_s: float = math.inf
    last: tuple[int, float] | None = None
    """Of all the episodes that name the shard, the one that ends last, and when."""
    overlap: tuple[int, int] | None = None
    """Two episodes that claim the same frames of the shard."""


def with_neighbours(segments: Mapping[int, VideoSegment], fps: float) -> dict[int, VideoSegment]:
    """Adds to each episode's segment of one camera what the other episodes in its shard claim."""
    sharing: dict[str, list[tuple[float, float, int]]] = defaultdict(list)
    for episode, one in segments.items():
        sharing[one.name].append((one.start_s, one.start_s + one.duration_s, episode))
    bounded = {}
    for spans in map(sorted, sharing.values()):
        filled = [span for span in spans if span[1] > span[0]]
        overlaps = (
            (first[2], second[2])
            for first, second in pairwise(filled)
            if first[1] - second[0] > _SLACK_FRAMES / fps or second[0] - first[0] < 0.5 / fps
        )
        overlap = next(overlaps, None)
        last = (filled[-1][2], filled[-1][1]) if len(filled) > 1 else None
        end_s = later_s = math.inf
        for start_s, _, episode in reversed(spans):
            end_s, later_s = later_s if start_s < later_s else end_s, start_s
            bounded[episode] = replace(segments[episode], end_s=end_s, last=last, overlap=overlap)
    return bounded


def check_shard(path: str, camera: str, segment: VideoSegment, last_frame_s: float, fps: float) -> None:
    """Raises where the shard cannot hold all that is said to be in it, since none of its episodes is then certain."""
    if segment.overlap:
        first, second = segment.overlap
        raise McapError(
            f"meta/ gives episodes {first} and {second} the same frames of the camera {camera}, so some episodes "
            f"point at a video that is not theirs. {_WAY_OUT}",
            path=path,
        )
    if segment.last and segment.last[1] > last_frame_s + (1 + _SLACK_FRAMES) / fps:
        raise McapError(
            f"meta/ puts episode {segment.last[0]} of the camera {camera} up to {segment.last[1]:.3f} s, but the "
            f"video's last frame is at {last_frame_s:.3f} s, so its episodes may point at a video that is not theirs. "
            f"{_WAY_OUT}",
            path=path,
        )


def check_names(root: str, camera: str, named: Collection[str], present: Collection[str]) -> None:
    """A shard may be absent, as in a partial download, or left over. Both at once mean that numbers have shifted."""
    absent, unnamed = set(named) - set(present), set(present) - set(named)
    if absent and unnamed:
        raise McapError(
            f"meta/ names {min(absent)}, which is missing, and no episode names {min(unnamed)}, so episodes of the "
            f"camera {camera} may point at a video that is not theirs. {_WAY_OUT}",
            path=root,
        )
