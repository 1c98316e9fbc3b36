"""Brings whole chunks from storage, and shares those that neighbouring tasks need."""

from __future__ import annotations

from collections.abc import Collection, Generator, Hashable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import closing
from itertools import chain, groupby
from operator import attrgetter

import numpy as np

from daft_mcap.container.messages import Messages
from daft_mcap.container.opener import ChunkOpener, ChunkRow
from daft_mcap.container.recording import Recording
from daft_mcap.container.records import MalformedRecord
from daft_mcap.container.settings import unreadable
from daft_mcap.limits import LimitError, enforce
from daft_mcap.runtime import cache, per_process, split_by_weight
from daft_mcap.runtime.caches import Cache
from daft_mcap.storage import Buffer

# Neighbouring tasks share the chunks at their edges: the end of a window, a lead-in. Only those are kept, and more of
# them where a second read would cross the network.
_EDGE_CHUNKS = 3
_REMOTE_EDGE_BYTES = 12 << 20
_LONGEST_WAIT_S = 60
_TOGETHER_BYTES = 5 << 20


@per_process
def _on_the_way() -> dict[Hashable, Future[Messages | None]]:
    """Neighbouring tasks also start together, before either has anything to share."""
    return {}


def chunk_cache(recording: Recording) -> tuple[Cache, Hashable]:
    """Where the recording's opened chunks are kept for other readers, and what their keys begin with."""
    return cache("remote_chunks" if recording.remote else "local_chunks"), (recording.key, recording.settings.limits)


def fetch_chunks(recording: Recording, numbers: Sequence[int]) -> Iterator[tuple[int, Messages | None]]:
    """Each chunk's messages in file order, or None for a damaged chunk that `on_error` skips. In no set order."""
    if not numbers:
        return iter(())
    if recording.remote:
        return _fetch_shared(recording, numbers)
    kept, key = chunk_cache(recording)
    held = {number: messages for number in numbers if (messages := kept.get((key, number))) is not None}
    missing = [number for number in numbers if number not in held]
    return chain(held.items(), _read(recording, missing, _edge_numbers(recording, numbers, 0)))


def _fetch_shared(recording: Recording, numbers: Sequence[int]) -> Iterator[tuple[int, Messages | None]]:
    """Of the readers that want a chunk at the same time, one fetches it."""
    (kept, key), on_the_way = chunk_cache(recording), _on_the_way()
    held: dict[int, Messages] = {}
    mine: dict[int, Future[Messages | None]] = {}
    theirs: dict[int, Future[Messages | None]] = {}

    def settle(number: int, messages: Messages | None) -> None:
        del on_the_way[key, number]
        mine.pop(number).set_result(messages)

    try:
        for number in numbers:
            own: Future[Messages | None] = Future()
            claim = on_the_way.setdefault((key, number), own)
            (mine if claim is own else theirs)[number] = claim
            if claim is own and (messages := kept.get((key, number))) is not None:
                held[number] = messages
                settle(number, messages)
        yield from held.items()
        with closing(_read(recording, list(mine), _edge_numbers(recording, numbers, _REMOTE_EDGE_BYTES))) as opened:
            for number, messages in opened:
                settle(number, messages)
                yield number, messages
    finally:
        for number in list(mine):
            settle(number, None)
    # Waiting comes last, when nobody waits for this reader. What the other did not get is tried here.
    wait(theirs.values(), _LONGEST_WAIT_S)
    given = {number: claim.result() if claim.done() else None for number, claim in theirs.items()}
    yield from ((number, messages) for number, messages in given.items() if messages is not None)
    yield from _read(recording, [number for number, messages in given.items() if messages is None], ())


def _edge_numbers(recording: Recording, numbers: Sequence[int], edge_bytes: int) -> set[int]:
    edges = {*numbers[:_EDGE_CHUNKS], *numbers[-_EDGE_CHUNKS:]}
    if edge_bytes:
        ends = np.cumsum(recording.chunks["size"][numbers])
        edges.update(np.asarray(numbers)[(ends <= edge_bytes) | (ends > ends[-1] - edge_bytes)].tolist())
    return edges


def _read(
    recording: Recording, numbers: Sequence[int], edges: Collection[int]
) -> Generator[tuple[int, Messages | None], None, None]:
    """Those among `edges` are also kept for other readers."""
    if not numbers:
        return
    wanted, limits, (kept, key) = [], recording.settings.limits, chunk_cache(recording)
    for number in numbers:
        chunk = ChunkRow.of(recording, number)
        try:
            enforce(limits, "max_chunk_bytes", max(chunk.size, chunk.length), f"{chunk.where}: its size in bytes")
            wanted.append(chunk)
        except LimitError as error:
            _give_up(recording, chunk, error)
            yield number, None

    for part, group in groupby(wanted, key=attrgetter("part")):
        members, opener = list(group), ChunkOpener(recording, part)
        with closing(opener.file.read_ranges([(chunk.offset, chunk.length) for chunk in members])) as fetched:
            for some in split_by_weight([chunk.size for chunk in members], _TOGETHER_BYTES):
                for number, messages in _open_together(recording, opener, members[some], fetched):
                    if messages is not None and number in edges:
                        kept.put((key, number), messages, messages.held_bytes + 1024)
                    yield number, messages


def _open_together(
    recording: Recording, opener: ChunkOpener, chunks: Sequence[ChunkRow], fetched: Iterator[Buffer]
) -> list[tuple[int, Messages | None]]:
    """Decompressing a chunk empties the CPU's caches, after which listing its messages takes three times as long."""
    unpacked = []
    opened: dict[int, Messages] = {}
    for chunk in chunks:
        data = next(fetched)
        try:
            unpacked.append((chunk, *opener.unpack(chunk, data)))
        except (MalformedRecord, LimitError) as error:
            _give_up(recording, chunk, error)
    for chunk, content, indexes in unpacked:
        try:
            opened[chunk.number] = opener.open(chunk, content, indexes)
        except (MalformedRecord, LimitError) as error:
            _give_up(recording, chunk, error)
    return [(chunk.number, opened.get(chunk.number)) for chunk in chunks]


def _give_up(recording: Recording, chunk: ChunkRow, error: Exception) -> None:
    path = recording.parts[chunk.part].index.file.path
    outcome = f"Its messages, from log time {chunk.start} to {chunk.last}, are left out"
    recording.settings.skip_or_raise(path, f"chunk {chunk.offset}", unreadable(error, chunk.where, path), outcome)
