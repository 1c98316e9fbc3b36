"""Row ids. Users store them, so within a version of the format nothing here may change."""

from __future__ import annotations

import hashlib
import json

from daft_mcap.scan.episodes import Episode

ROW_ID_VERSION = 1


def content_hash(episode: Episode, options: object) -> str:
    """`options` is a JSON value of all that changes the rows' content. Leave out a new option at its default."""
    covered = [ROW_ID_VERSION, episode.recording.digest.hex(), episode.start_time, episode.end_time, options]
    return hashlib.sha256(json.dumps(covered, sort_keys=True, separators=(",", ":")).encode()).hexdigest()[:16]


def span_id(episode: Episode, start_ns: int, end_ns: int, digest: str) -> str:
    return f"{episode.recording.name}#[{start_ns},{end_ns})@{digest}"
