"""Takes the readers' row ids apart. The writers see only rows, so this is all that they know of the recordings."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from daft_mcap.scan.ids import INCOMPLETE
from daft_mcap.timeline.units import FOREVER

_SUFFIX = r"~([0-9a-f]{16})([0-9a-f]{8})(?:-from(-?\d+))?(?:-to(-?\d+))?(?:-cut(\d+))?(-damaged)?"
_EPISODE = re.compile(rf"(.*)@([0-9a-f]{{16}})(?:{_SUFFIX})?", re.DOTALL)
_ROW = re.compile(
    rf"(?P<name>.*)#(?P<position>\[-?\d+,-?\d+\)|\d+)(?P<hash>@[0-9a-f]{{16}})(?P<repeat>\.\d+)?"
    rf"(?P<suffix>{_SUFFIX})?(?P<incomplete>{INCOMPLETE})?(?P<rest>.*)",
    re.DOTALL,
)


@dataclass(frozen=True, slots=True)
class EpisodeId:
    """What the ids of one episode's rows share. In version 1, all after `hash` is empty or unbounded."""

    text: str
    name: str
    hash: str
    fingerprint: str
    lineage: str
    start_time: int
    end_time: int
    truncated_at: int | None
    damaged: bool

    @staticmethod
    @lru_cache(maxsize=4096)
    def parse(text: str) -> EpisodeId:
        match = _EPISODE.fullmatch(text)
        if match is None:
            raise ValueError(f"{text!r} does not name an episode")
        name, digest, fingerprint, lineage, start, end, size, damaged = match.groups("")
        bounds = int(start or -FOREVER), int(end or FOREVER)
        return EpisodeId(text, name, digest, fingerprint, lineage, *bounds, int(size) if size else None, bool(damaged))


class RowId(NamedTuple):
    """`rest` is what a user has appended, as to the rows of an exploded clip."""

    episode: EpisodeId
    position: str
    repeat: str
    incomplete: bool
    rest: str

    @property
    def span(self) -> tuple[int, int] | None:
        """None for a message, whose position is a number."""
        start, comma, end = self.position[1:-1].partition(",")
        return (int(start), int(end)) if comma else None

    def complete_in(self, episode: EpisodeId) -> str:
        """The id that the same row has in another version of its episode, where nothing of it is lost."""
        suffix = episode.text[len(episode.name) + 1 + len(episode.hash) :]
        return f"{episode.name}#{self.position}@{episode.hash}{self.repeat}{suffix}{self.rest}"


def parse_row_id(row_id: str) -> RowId | None:
    """None for an id that no reader made."""
    if (match := _ROW.fullmatch(row_id)) is None:
        return None
    episode = EpisodeId.parse(match["name"] + match["hash"] + (match["suffix"] or ""))
    return RowId(episode, match["position"], match["repeat"] or "", bool(match["incomplete"]), match["rest"])


def episode_key(row_id: str) -> str:
    """What the ids of one episode's rows share: `name@hash~suffix`. It is empty for an id that no reader made."""
    row = parse_row_id(row_id)
    return "" if row is None else row.episode.text
