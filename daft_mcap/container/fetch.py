"""Brings chunks from storage and opens them."""

from __future__ import annotations

from collections.abc import Generator, Hashable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import closing
from itertools import groupby

import numpy as np

from daft_mcap.container.chunks import message_rows, open_chunk, unpack_payloads
from daft_mcap.container.messages import Messages
from daft_mcap.container.recording import Recording
from daft_mcap.container.records import MalformedRecord
from daft_mcap.container.settings import unreadable
from daft_mcap.limits import LimitError, enforce
from daft_mcap.runtime import cache, per_process
from daft_mcap.storage import Buffer
from daft_mcap.work import count

# Neighbouring tasks share the chunks at their edges: the end of a window, a lead-in. Only those are kept, and more of
# them where a second read would cross the network.
_EDGE_CHUNKS = 3
_REMOTE_EDGE_BYTES = 12 << 20
_LONGEST_WAIT_S = 60


@per_process
def _on_the_way() -> dict[Hashable, Future[Messages | None]]:
    """Neighbouring tasks also start together, before either has anything to share."""
    return {}


def fetch_chunks(recording: Recording, numbers: Sequence[int]) -> Iterator[tuple[int, Messages | None]]:
    """Each chunk's messages in file order, or None for a damaged chunk that `on_error` skips. In no set order."""
    if not numbers:
        return
    remote = recording.remote
    key, kept = (recording.key, recording.settings.limits), cache("remote_chunks" if remote else "local_chunks")
    edges = _edge_numbers(recording, numbers, _REMOTE_EDGE_BYTES if remote else 0)
    on_the_way = _on_the_way() if remote else {}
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
        with closing(_read(recording, list(mine))) as opened:
            for number, messages in opened:
                if messages is not None and number in edges:
                    weight = len(messages.chunks[number]) + messages.rows.nbytes + 1024
                    kept.put((key, number), messages, weight)
                settle(number, messages)
                yield number, messages
    finally:
        for number in list(mine):
            settle(number, None)
    # Waiting comes last, when nobody waits for this reader. What the other did not get is tried here.
    wait(theirs.values(), _LONGEST_WAIT_S)
    given = {number: claim.result() if claim.done() else None for number, claim in theirs.items()}
    yield from ((number, messages) for number, messages in given.items() if messages is not None)
    yield from _read(recording, [number for number, messages in given.items() if messages is None])


def _edge_numbers(recording: Recording, numbers: Sequence[int], edge_bytes: int) -> set[int]:
    edges = {*numbers[:_EDGE_CHUNKS], *numbers[-_EDGE_CHUNKS:]}
    if edge_bytes:
        ends = np.cumsum(recording.chunks["size"][numbers])
        edges.update(np.asarray(numbers)[(ends <= edge_bytes) | (ends > ends[-1] - edge_bytes)].tolist())
    return edges


def _read(recording: Recording, numbers: Sequence[int]) -> Generator[tuple[int, Messages | None], None, None]:
    wanted, limits = [], recording.settings.limits
    for number in numbers:
        try:
            size = max(int(recording.chunks[name][number]) for name in ("size", "length"))
            enforce(limits, "max_chunk_bytes", size, f"{_where(recording, number)}: its size in bytes")
            wanted.append(number)
        except LimitError as error:
            _give_up(recording, number, error)
            yield number, None

    for part, group in groupby(wanted, key=lambda number: recording.chunks["part"][number]):
        members = list(group)
        ranges = recording.chunks[["offset", "length"]][members].tolist()
        with closing(recording.parts[part].index.file.read_ranges(ranges)) as fetched:
            for number, data in zip(members, fetched, strict=True):
                try:
                    messages = _open(recording, number, data)
                except (MalformedRecord, LimitError) as error:
                    _give_up(recording, number, error)
                    messages = None
                yield number, messages


def _where(recording: Recording, number: int) -> str:
    return f"the chunk at offset {recording.chunks['offset'][number]}"


def _give_up(recording: Recording, number: int, error: Exception) -> None:
    chunk = recording.chunks[number]
    path = recording.parts[chunk["part"]].index.file.path
    failure = unreadable(error, _where(recording, number), path)
    outcome = f"Its messages, from log time {chunk['start']} to {chunk['last']}, are left out"
    recording.settings.skip_or_raise(path, f"chunk {chunk['offset']}", failure, outcome)


def _open(recording: Recording, number: int, data: Buffer) -> Messages:
    start, last, _, _, size, position, channel_set, part_number, loose, *_ = recording.chunks[number].item()
    part, limits, where = recording.parts[part_number], recording.settings.limits, _where(recording, number)
    count("chunks")
    content, indexes = (memoryview(data), memoryview(b"")) if loose else open_chunk(data, where, limits)
    if len(content) != size:
        raise MalformedRecord(f"it holds {len(content):,} bytes, but the index says {size:,}")
    listed = recording.channel_sets[channel_set] or ()
    own_ids = [own for own, shared in part.channel_ids.items() if shared in listed]
    rows = message_rows(content, indexes, own_ids, part.index.file.path)
    if len(rows) and not start <= rows["log_time"].min() <= rows["log_time"].max() <= last:
        raise MalformedRecord("it holds log times outside the range that the index gives it; `mcap recover` mends that")

    # One look-up table per property, indexed by the file's own channel id.
    shared_ids = np.full(int(rows["channel_id"].max(initial=0)) + 1, -1, np.int32)
    is_cdr = np.zeros(len(shared_ids), bool)
    for own, shared in part.channel_ids.items():
        if own < len(shared_ids):
            shared_ids[own], is_cdr[own] = shared, part.index.channels[own].message_encoding == "cdr"
    if (shared_ids[rows["channel_id"]] < 0).any():
        if part.index.from_summary:
            raise MalformedRecord(
                "a message uses a channel that the summary does not define; `mcap recover` mends that"
            )
        rows = rows[shared_ids[rows["channel_id"]] >= 0]
    if is_cdr.any():
        content = unpack_payloads(content, rows, is_cdr[rows["channel_id"]], where, limits)
    enforce(limits, "max_record_bytes", int(rows["length"].max(initial=0)), f"{where}: the size in bytes of a message")
    rows["channel_id"], rows["chunk"] = shared_ids[rows["channel_id"]], number
    rows["position"] += position
    return Messages(rows, {number: content})
