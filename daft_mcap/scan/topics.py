"""Matches the topics that users ask for with those that the recordings have."""

from __future__ import annotations

import difflib
import glob
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from daft_mcap.container import Recording
from daft_mcap.errors import McapError

_SHOWN = 20


class UnknownTopicError(McapError, ValueError):
    """A topic is in none of the files."""


def topic_list(name: str, topics: object) -> list[str]:
    """One name or several, checked."""
    listed = list(topics) if isinstance(topics, Iterable) and not isinstance(topics, str | bytes) else [topics]
    if not all(isinstance(topic, str) for topic in listed):
        raise TypeError(f"{name} must be a topic name or a list of them, not {topics!r}.")
    return [str(topic) for topic in listed]


def match_topics(patterns: Sequence[str] | None, recordings: Sequence[Recording]) -> list[str]:
    """The topics that names or glob patterns select, in the patterns' order. None selects all."""
    present = sorted({channel.topic for recording in recordings for channel in recording.channels.values()})
    if patterns is None:
        return present
    selected = []
    for pattern in patterns:
        matches = [pattern] if pattern in present else [topic for topic in present if fnmatchcase(topic, pattern)]
        if not matches and present:
            raise _unknown_topic(pattern, present, recordings)
        selected += matches if present or glob.has_magic(pattern) else [pattern]
    return list(dict.fromkeys(selected))


def one_topic(name: str, recordings: Sequence[Recording]) -> str:
    """A pattern is accepted where it means one topic."""
    matches = match_topics([name], recordings)
    if len(matches) > 1:
        raise ValueError(f"This takes one topic, but {name!r} matches {', '.join(matches)}.")
    return matches[0] if matches else name


def _unknown_topic(topic: str, present: list[str], recordings: Sequence[Recording]) -> UnknownTopicError:
    where = f" here or in the {len(recordings) - 1:,} other recordings" if len(recordings) > 2 else ""
    where = " here or in the other recording" if len(recordings) == 2 else where
    if close := difflib.get_close_matches(topic, present, n=5):
        hint = f"Close names: {', '.join(close)}."
    else:
        hint = f"The topics are {', '.join(present[:_SHOWN])}{', …' * (len(present) > _SHOWN)}."
    return UnknownTopicError(
        f"there is no topic {topic!r}{where}. {hint} `daft-mcap info` lists them all.", path=recordings[0].path
    )
