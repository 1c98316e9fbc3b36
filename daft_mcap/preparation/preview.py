"""The few episodes of a large input from which a job settles its fields."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import chain, filterfalse
from typing import Any

from daft_mcap.container import Channel, Recording
from daft_mcap.messages.cameras.envelopes import is_camera
from daft_mcap.preparation.config import Config
from daft_mcap.samples.probe import has_topic
from daft_mcap.samples.proposal import find_signals, is_joints
from daft_mcap.scan.episodes import Episode, EpisodeListing
from daft_mcap.video.camera import SAMPLED_RECORDINGS

SEARCHED_AT_ONCE = 512


class Preview:
    """The first round, and as far as the rest has been searched, the first recordings that have each topic.

    Every round binds its fields to these before its own. So a signal's joints are those of the first recording that has
    it, and every id is what a plan of the whole input would give. It is for one thread at a time.
    """

    def __init__(
        self, listing: EpisodeListing, first: Sequence[Episode], rest: range, config: Config, found: Mapping[str, Any]
    ) -> None:
        self._listing, self._config, self.episodes = listing, config, list(first)
        self._blocks = [rest[at : at + SEARCHED_AT_ONCE] for at in range(0, len(rest), SEARCHED_AT_ONCE)]
        self.unsearched = deque(self._blocks)
        fields = chain(*((table or {}).values() for table in (config.cameras, config.signals, config.labels)))
        self._named = {topic for field in fields for topic in field.needed_topics}
        self._named.update(*(found.get(table, {}).values() for table in ("cameras", "signals")))

    def discard(self, is_bad: Callable[[Episode], bool]) -> None:
        self.episodes = [*filterfalse(is_bad, self.episodes)]

    def complete(self, chooses: bool) -> None:
        """Searches until it has enough recordings for each field. Only the end of the input shows that there are fewer.

        If the job `chooses` its topics, those that it would take from these recordings count as fields.
        """
        while self.unsearched and self._lacks_holders(chooses):
            self.search_on()

    def search_on(self) -> None:
        """Through one of the `unsearched` blocks. A recording that only declares a topic can decide things too."""
        own = _recordings(self.episodes)
        kept, seen = {one.path for one in own}, Counter(use for one in own for use in self._uses(one))
        for episode in self._listing.open(self.unsearched.popleft()).episodes:
            recording = episode.recording
            uses = set() if recording.path in kept else self._uses(recording)
            if any(seen[use] < SAMPLED_RECORDINGS for use in uses):
                self.episodes.append(episode)
                kept.add(recording.path)
                seen.update(uses)

    def before(self, episodes: Sequence[Episode]) -> list[Episode]:
        """Its own and then these, each once."""
        every = (*self.episodes, *episodes)
        return list({(one.recording.path, one.row, one.start_time): one for one in every}.values())

    def searched(self) -> Iterator[Recording]:
        """Every recording so far, those that were not kept included. They are opened again as they are asked for."""
        done = self._blocks[: len(self._blocks) - len(self.unsearched)]
        later = chain.from_iterable(self._listing.open(block).episodes for block in done)
        given = set[str]()
        for episode in chain(self.episodes, later):
            if episode.recording.path not in given:
                given.add(episode.recording.path)
                yield episode.recording

    def _uses(self, recording: Recording) -> set[tuple[str, bool]]:
        """The topics that could be a field's, each with whether it has messages."""
        topics = {channel.topic for channel in recording.channels.values() if self._could_be_taken(channel)}
        return {(topic, has_topic(recording, topic)) for topic in topics}

    def _could_be_taken(self, channel: Channel) -> bool:
        return (
            (self._config.cameras is None and is_camera(channel))
            or (self._config.signals is None and is_joints(channel))
            or any(_matches(channel.topic, pattern) for pattern in self._named)
        )

    def _lacks_holders(self, chooses: bool) -> bool:
        own = _recordings(self.episodes)
        held = Counter(topic for one in own for topic, has_messages in self._uses(one) if has_messages)
        signals = find_signals(own, ()).values() if chooses and self._config.signals is None else ()
        wanted = {*self._named, *signals, *(held if chooses else ())}
        return any(
            sum(held[topic] for topic in held if _matches(topic, pattern)) < SAMPLED_RECORDINGS for pattern in wanted
        )


def _recordings(episodes: Sequence[Episode]) -> list[Recording]:
    return list({one.recording.path: one.recording for one in episodes}.values())


def _matches(topic: str, pattern: str) -> bool:
    return topic == pattern or fnmatchcase(topic, pattern)
