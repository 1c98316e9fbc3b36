"""The few episodes of a large input from which a job settles its fields."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import filterfalse, islice
from typing import Any

from daft_mcap.container import Recording
from daft_mcap.errors import McapError
from daft_mcap.preparation.config import Config
from daft_mcap.samples.fields import Field
from daft_mcap.samples.probe import has_topic
from daft_mcap.samples.proposal import channels_of, find_cameras, find_signals
from daft_mcap.scan.episodes import Episode, EpisodeListing

SPREAD_EPISODES = 64
_HOLDERS = 8
"""As many recordings as a field looks into."""


class Preview:
    """The first round, the first recordings that have each signal, and a sample spread over the rest for other topics.

    Every round binds its fields to these before its own. So a signal's joints are those of the first recording that has
    it, and every id is what a plan of the whole input would give.
    """

    def __init__(
        self,
        listing: EpisodeListing,
        later: Sequence[range],
        first: Sequence[Episode],
        config: Config,
        found: Mapping[str, Any],
    ) -> None:
        self._config, self._proposes = config, config.cameras is None or config.signals is None
        self._cameras = {*_topics(config.cameras), *found.get("cameras", {}).values()}
        self._signals = {*_topics(config.signals), *_topics(config.labels), *found.get("signals", {}).values()}
        self._chooses_signals = config.signals is None and not found
        self._leading, self._spread = list(first), list[Episode]()
        self._unsearched = (listing.open(indexes).episodes for indexes in later)
        if self._proposes or _absent(self._cameras, first):
            rest = range(later[0].start, len(listing))
            middles = {rest[len(rest) * (2 * n + 1) // (2 * SPREAD_EPISODES)] for n in range(SPREAD_EPISODES)}
            self._spread = listing.open(sorted(middles)).episodes

    @property
    def episodes(self) -> list[Episode]:
        return self._leading + self._spread

    def discard(self, is_bad: Callable[[Episode], bool]) -> None:
        self._leading, self._spread = ([*filterfalse(is_bad, some)] for some in (self._leading, self._spread))

    def complete(self) -> None:
        """Looks on until it has each topic. Only the end of the input shows that one is in no recording."""
        while (absent := self._lacking()) or not self._has_fields():
            if (episodes := next(self._unsearched, None)) is None:
                return
            # Once a signal has been passed over, a later holder of it would pass for its first.
            signals = find_signals([one.recording for one in episodes], ()).values() if self._chooses_signals else ()
            wanted = set[int]()
            for topic in {*absent, *_absent(signals, self._leading)}:
                declaring = [at for at, one in enumerate(episodes) if _declared(one.recording, topic)]
                wanted.update(islice((at for at in declaring if _holds(episodes[at].recording, topic)), _HOLDERS))
                wanted.update([] if any(_declared(one.recording, topic) for one in self._leading) else declaring[:1])
            if not self._has_fields():
                wanted.update(
                    islice((at for at, one in enumerate(episodes) if self._proposed([one.recording])), _HOLDERS)
                )
            self._leading += [episodes[at] for at in sorted(wanted)]

    def before(self, episodes: Sequence[Episode]) -> list[Episode]:
        """Its own and then these, each once."""
        every = (*self.episodes, *episodes)
        return list({(one.recording.path, one.row, one.start_time): one for one in every}.values())

    def warn_of_other_topics(self, recordings: Sequence[Recording]) -> None:
        """Of cameras and joints that the job would have taken, had it seen them when it chose."""
        if not self._proposes:
            return
        declared = {channel.topic for channel in channels_of(recordings)}
        for topic in sorted(one for one in declared if not any(has_topic(own.recording, one) for own in self.episodes)):
            holders = list(islice((one for one in recordings if has_topic(one, topic)), _HOLDERS))
            if topic in self._proposed(holders) and holders[0].settings.warner.first("", f"not taken {topic}"):
                holders[0].settings.warner.emit(
                    holders[0].path,
                    f"the shards lack {topic}, which is in none of the episodes from which the job chose its topics. "
                    "To have it, list the topics under [cameras] and [signals] in a config, and use a new folder.",
                )

    def _lacking(self) -> list[str]:
        chosen = find_signals([one.recording for one in self.episodes], ()).values() if self._chooses_signals else ()
        return _absent({*self._signals, *chosen}, self._leading) + _absent(self._cameras, self.episodes)

    def _has_fields(self) -> bool:
        return (
            bool(self._cameras or self._signals)
            or not self._proposes
            or any(self._proposed([one.recording]) for one in self.episodes)
        )

    def _proposed(self, recordings: Sequence[Recording]) -> Collection[str]:
        topics = [*find_signals(recordings, ()).values()] if self._config.signals is None else []
        with suppress(McapError):
            topics += find_cameras(recordings, ()).values() if self._config.cameras is None else ()
        return topics


def _topics(fields: Mapping[str, Field] | None) -> list[str]:
    return [topic for field in (fields or {}).values() for topic in field.needed_topics]


def _absent(topics: Collection[str], episodes: Sequence[Episode]) -> list[str]:
    return [topic for topic in topics if not any(_holds(one.recording, topic) for one in episodes)]


def _declared(recording: Recording, pattern: str) -> set[str]:
    topics = (channel.topic for channel in recording.channels.values())
    return {topic for topic in topics if topic == pattern or fnmatchcase(topic, pattern)}


def _holds(recording: Recording, pattern: str) -> bool:
    return any(has_topic(recording, topic) for topic in _declared(recording, pattern))
