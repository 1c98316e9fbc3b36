"""The `mcap` package's reader, feeding the tuned decode step."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from mcap.reader import NonSeekingReader

from benchmarking.clips.by_hand import Tally, files_of
from benchmarking.peers.step import Message, cores, decode


def messages_of(folder: str) -> Iterator[Message]:
    for path in files_of(folder):
        with open(path, "rb") as stream:
            # In file order, the seeking reader opens every chunk before it gives a message.
            for _, channel, message in NonSeekingReader(stream).iter_messages(log_time_order=False):
                yield channel.topic, message.log_time, message.data


def clips(folder: str, codec: str) -> Callable[[], Tally]:
    return lambda: decode(messages_of(folder), codec, cores())
