"""The types of one topic across the recordings of a call."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from daft_mcap.container import Channel, Reader, Recording
from daft_mcap.errors import McapError
from daft_mcap.messages import Decoder, needs_sample, open_decoder, refine, schema_of, unite
from daft_mcap.scan.episodes import Catalog, Episode

_SAMPLED_CHUNKS = 3
_SAMPLED_BYTES_PER_MESSAGE = 4096
_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class TopicTypes:
    """Both look-ups are by `schema_of` a channel. `unusable` holds the schemas that `on_error` skips."""

    schema: pa.Schema
    sampled: Mapping[Channel, Decoder]
    unusable: frozenset[Channel]

    def decoder(self, channel: Channel, recording: Recording) -> Decoder:
        return self.sampled.get(schema_of(channel)) or open_decoder(channel, recording.settings.limits)


def in_file(recording: Recording, error: McapError) -> McapError:
    return type(error)(str(error), path=recording.path)


def find_types(topic: str, catalog: Catalog, sample_messages: int | None) -> TopicTypes:
    """The union of the topic's schemas. Where none is usable, that is an error under any `on_error`."""
    users: dict[Channel, list[tuple[Episode, Channel]]] = {}
    for episode in catalog.episodes:
        for channel in episode.recording.channels.values():
            if channel.topic == topic:
                users.setdefault(schema_of(channel), []).append((episode, channel))

    settings = catalog.options.settings
    schemas, sampled, unusable, faults = [], {}, set(), []
    for key, found in users.items():
        episode, channel = found[0]
        try:
            decoder = open_decoder(channel, settings.limits)
        except McapError as error:
            unusable.add(key)
            faults += [(episode.recording, error) for episode, channel in found if len(_chunks(episode, channel))]
            continue
        if needs_sample(channel):
            for recording, sample in _samples(found, sample_messages):
                try:
                    sampled[key] = decoder = refine(decoder, sample)
                except McapError as error:
                    raise in_file(recording, error) from None
        schemas.append((episode.recording.path, decoder.schema))
    for recording, fault in faults:
        if not schemas:
            raise in_file(recording, fault)
        settings.skip_or_raise(recording.path, "schema", in_file(recording, fault), "That channel is left out")
    return TopicTypes(unite(topic, schemas), sampled, frozenset(unusable))


def _chunks(episode: Episode, channel: Channel) -> np.ndarray:
    return episode.recording.chunks_with([channel.id], episode.start_ns, episode.end_ns)


def _samples(
    users: Sequence[tuple[Episode, Channel]], wanted: int | None
) -> Iterator[tuple[Recording, pa.LargeBinaryArray]]:
    """The payloads of one chunk after another, until there are enough."""
    chunks: dict[tuple[Recording, int], set[int]] = {}
    for episode, channel in users:
        for number in _chunks(episode, channel).tolist():
            chunks.setdefault((episode.recording, number), set()).add(channel.id)
    listed, count, size = list(chunks), 0, 0
    for opened, index in enumerate(range(len(listed)) if wanted is None else _scattered(len(listed))):
        if wanted and count and opened >= _SAMPLED_CHUNKS and max(count, size // _SAMPLED_BYTES_PER_MESSAGE) >= wanted:
            return
        recording, number = listed[index]
        size += int(recording.chunks["size"][number])
        messages = Reader(recording).in_chunks(chunks[recording, number], np.array([number]))
        if wanted and len(messages) > wanted:
            messages = messages[np.linspace(0, len(messages) - 1, wanted).astype(np.int64)]
        if len(messages):
            count += len(messages)
            yield recording, messages.payloads()


def _scattered(count: int) -> list[int]:
    """The first and the last, and then an order of which every beginning is spread evenly."""
    spread = np.argsort(np.argsort(np.arange(count) * _GOLDEN_RATIO % 1))
    return list(dict.fromkeys([0, count - 1, *spread.tolist()])) if count else []
