"""Looks at a few messages of a call's first recordings, to learn what a summary does not say."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from daft_mcap.container import Channel, Messages, Reader, Recording
from daft_mcap.errors import McapError
from daft_mcap.messages import (
    Decoder,
    Shape,
    needs_sample,
    open_decoder,
    schema_of,
    shape_of,
    with_float_numbers,
    with_shape,
)
from daft_mcap.messages.cameras.envelopes import is_camera
from daft_mcap.samples.clock import Clock
from daft_mcap.samples.findings import Findings
from daft_mcap.samples.streams import Content, DecodedMessages, TopicStream
from daft_mcap.scan.episodes import Catalog, Episode
from daft_mcap.scan.topic_types import find_types, in_file
from daft_mcap.scan.topics import UnknownTopicError, one_topic
from daft_mcap.video.camera import SAMPLED_RECORDINGS

T = TypeVar("T")

_SPREAD_CHUNKS = 4
_CHUNKS_PER_STEP = 16
_MOST_BYTES = 512 << 20
_QUICK_BYTES = 1 << 20
_FEW_MESSAGES = 64
_JSON_MESSAGES = 2000


class TopicProbe:
    """What it finds depends on the recordings alone: not on `time_range` or on the episodes' bounds.

    With `findings`, what is `learned` is kept for later runs.
    """

    def __init__(self, catalog: Catalog, findings: Findings | None = None) -> None:
        self.catalog, self.recordings, self._findings = catalog, catalog.recordings, findings
        self._readers: dict[Recording, Reader] = {}

    def among(self, recordings: list[Recording]) -> TopicProbe:
        """One that looks at these alone."""
        probe = copy.copy(self)
        probe.recordings = recordings
        return probe

    def topic(self, name: str) -> str:
        return one_topic(name, self.recordings)

    def present(self, names: Sequence[str]) -> list[str]:
        """Those of some topics on which a recording has a message."""
        topics = []
        for name in names:
            with suppress(UnknownTopicError):
                topics.append(self.topic(name))
        return [topic for topic in topics if any(has_topic(recording, topic) for recording in self.recordings)]

    def holders(self, topic: str) -> Iterator[Recording]:
        return (recording for recording in self.recordings if len(_chunks(recording, recording.channel_ids([topic]))))

    def learned(self, question: object, kind: Any, find: Callable[[TopicProbe], T], *streams: TopicStream) -> T:
        """What `find` makes of the first recordings that have these streams. See `Findings.of`."""
        if self._findings is None:
            return find(self)
        first = set[Recording]()
        for topic in (stream.topic for stream in streams):
            declaring = (recording for recording in self.recordings if recording.channel_ids([topic]))
            first.update(islice(declaring, SAMPLED_RECORDINGS), islice(self.holders(topic), SAMPLED_RECORDINGS))
        in_order = list(islice((recording for recording in self.recordings if recording in first), len(first)))
        question = [question, *(replace(stream, token="") for stream in streams)]
        return self._findings.of(in_order, question, kind, lambda recordings: find(self.among(recordings)))

    def stream(
        self, topic: str, clock: Clock, content: Content | None, floating: bool = False, latched: bool = False
    ) -> TopicStream:
        """Checked against the first recording: raises ValueError where none of its channels has the content.

        With `floating`, whole numbers in JSON are taken as fractions, which later messages may well hold.
        """
        cameras = (
            is_camera(one) for holder in self.recordings for one in holder.channels.values() if one.topic == topic
        )
        typed = content is not None or (clock.name == "header" and (clock.stamp is not None or not all(cameras)))
        sampled = self._json_decoders(topic, floating, clock) if typed else {}
        stream = TopicStream(topic, clock, content, latched, sampled)
        if content is not None or clock.stamp_path:
            self._check(stream)
        return stream

    def check_clock(self, stream: TopicStream) -> TopicStream:
        def check(probe: TopicProbe) -> None:
            for recording, messages in islice(probe.samples(stream.topic), 1):
                stream.check_clock(messages[:: -(-len(messages) // _FEW_MESSAGES)], recording)

        if stream.clock.name != "log":
            self.learned("clock", None, check, stream)
        return stream

    def samples(
        self, topic: str, wants_more: Callable[[Recording], bool] = lambda _: True
    ) -> Iterator[tuple[Recording, Messages]]:
        """First, chunks from the ends and the middle of some recordings. Then, if it `wants_more` of any, many more."""
        holders, left = [], _MOST_BYTES
        for recording in islice(self.holders(topic), SAMPLED_RECORDINGS):
            ids = recording.channel_ids([topic])
            numbers = _chunks(recording, ids)
            spread = numbers[np.linspace(0, len(numbers) - 1, _SPREAD_CHUNKS).round().astype(np.int64)]
            spread = np.unique(np.concatenate([spread, *(_chunks(recording, frozenset([one]))[:1] for one in ids)]))
            holders.append((recording, ids, np.setdiff1d(numbers, spread)))
            reader = self._readers.setdefault(recording, Reader(recording)) if len(holders) == 1 else Reader(recording)
            if len(messages := reader.in_chunks(ids, spread).in_time_order()):
                yield recording, messages
        for recording, ids, numbers in holders if any(wants_more(holder[0]) for holder in holders) else ():
            for at in range(0, len(numbers), _CHUNKS_PER_STEP):
                step = numbers[at : at + _CHUNKS_PER_STEP]
                if (left := left - int(recording.chunks["size"][step].sum())) < 0:
                    return
                if len(messages := Reader(recording).in_chunks(ids, step).in_time_order()):
                    yield recording, messages

    def decoded(self, stream: TopicStream) -> Iterator[DecodedMessages]:
        """A few messages of the first recording that has any."""
        recording, messages = next(self.samples(stream.topic))
        return stream.decode(self.thinned(messages), recording)

    @staticmethod
    def thinned(messages: Messages) -> Messages:
        """As many as are quick to decode."""
        return messages[:: int(messages.length.sum()) // _QUICK_BYTES + 1]

    def _check(self, stream: TopicStream) -> None:
        fault: Exception | None = None
        for recording in islice(self.holders(stream.topic), SAMPLED_RECORDINGS):
            for number in sorted(recording.channel_ids([stream.topic])):
                try:
                    stream.paths(stream.decoder(recording.channels[number], recording))
                    return
                except McapError as error:
                    fault = fault or in_file(recording, error)
                except ValueError as cause:
                    fault = fault or ValueError(f"{recording.path}: on {stream.topic}, {cause}")
        if fault is not None:
            raise fault

    def _json_decoders(self, topic: str, floating: bool, clock: Clock) -> dict[Channel, Decoder]:
        holders = [
            recording
            for recording in self.recordings
            if any(channel.topic == topic and needs_sample(channel) for channel in recording.channels.values())
        ]
        if not holders:
            return {}

        def find(recordings: Sequence[Recording]) -> list[tuple[int, int, Shape]]:
            """The types of each schema, after the numbers of a recording and a channel that have it."""
            episodes = [Episode(one, None, None, one.start_ns, one.end_ns, 0) for one in recordings]
            options = replace(self.catalog.options, settings=recordings[0].settings)
            return [
                (
                    next(at for at, own in enumerate(holders) if one.channel in own.channels.values()),
                    one.channel.id,
                    shape_of(one),
                )
                for one in find_types(topic, Catalog(episodes, None, options), _JSON_MESSAGES).sampled.values()
            ]

        findings, kind, sampled = self._findings, list[tuple[int, int, Shape]], {}
        for at, number, shape in findings.of(holders, ["types", topic], kind, find) if findings else find(holders):
            channel, limits = holders[at].channels[number], holders[at].settings.limits
            decoder = with_shape(open_decoder(channel, limits), shape)
            sampled[schema_of(channel)] = with_float_numbers(decoder, clock.stamp_path or ()) if floating else decoder
        return sampled


def has_topic(recording: Recording, topic: str) -> bool:
    """A recorder may declare a channel on which nothing comes."""
    ids = recording.channel_ids([topic])
    listed = any(held is None or not held.isdisjoint(ids) for held in recording.channel_sets)
    return bool(ids) and listed and recording.stated_count(ids) != 0


def _chunks(recording: Recording, ids: frozenset[int]) -> np.ndarray:
    return recording.chunks_with(ids, recording.start_ns, recording.end_ns)
