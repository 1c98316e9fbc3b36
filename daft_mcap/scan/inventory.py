"""A recording's topics, from its summary."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from daft_mcap.container import Channel, Recording, message_counts
from daft_mcap.messages.cameras.envelopes import is_camera


@dataclass(frozen=True)
class Topic:
    """Where its channels differ in schema or encoding, each is named, with commas between."""

    topic: str
    schema_name: str
    message_encoding: str
    message_count: int
    is_video: bool


def topics_of(recording: Recording) -> list[Topic]:
    counts = message_counts(recording)
    by_topic: dict[str, list[Channel]] = defaultdict(list)
    for channel in recording.channels.values():
        by_topic[channel.topic].append(channel)
    return [
        Topic(
            topic,
            ", ".join(dict.fromkeys(channel.schema_name for channel in channels)),
            ", ".join(dict.fromkeys(channel.message_encoding for channel in channels)),
            sum(counts[channel.id] for channel in channels),
            any(map(is_camera, channels)),
        )
        for topic, channels in sorted(by_topic.items())
    ]
