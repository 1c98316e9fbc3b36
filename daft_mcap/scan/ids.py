"""Row ids. Users store them, so within a version of the format nothing here may change.

An id is its version 1 form, `name#place@hash`, and then `~` and a suffix. docs/stored-formats.md describes both.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence

import numpy as np

from daft_mcap.scan.episodes import Episode

INCOMPLETE = "-incomplete"
"""Ends the id of a row that may lack data which a repaired or finished file would give."""


def content_hash(episode: Episode, options: object) -> str:
    """`options` is a JSON value of all that changes the rows' content. Leave out a new option at its default.

    Recordings with equal summaries share it: only `Recording.fingerprint` tells them apart.
    """
    return _hash([1, episode.recording.digest.hex(), episode.start_time, episode.end_time, options])


def span_id(episode: Episode, start_ns: int, end_ns: int, digest: str) -> str:
    return f"{episode.recording.name}#[{start_ns},{end_ns})@{digest}"


def id_suffix(episode: Episode, options: object) -> str:
    """The recording's fingerprint, then a hash that stays the same while the recording grows or when it is repaired."""
    recording = episode.recording
    lineage = _hash([recording.start_ns, episode.start_time, episode.end_time, options])[:8]
    last = recording.parts[-1].index
    cut = "" if last.cut_at is None else f"-cut{last.file.size}"
    return f"~{recording.fingerprint.hex()[:16]}{lineage}{cut}"


def suffixed(
    ids: Sequence[str], episode: Episode, options: object, times: Sequence[int] | np.ndarray, ahead_ns: int
) -> list[str]:
    """Completes version 1 ids. A row's content depends on messages up to `ahead_ns` after its time."""
    recording, suffix = episode.recording, id_suffix(episode, options)
    whole = [one + suffix for one in ids]
    if recording.parts[-1].index.cut_at is not None and episode.end_ns == recording.end_ns:
        for place in np.flatnonzero(np.asarray(times) > recording.end_ns - ahead_ns).tolist():
            whole[place] += INCOMPLETE
    return whole


def _hash(covered: object) -> str:
    return hashlib.sha256(json.dumps(covered, sort_keys=True, separators=(",", ":")).encode()).hexdigest()[:16]
