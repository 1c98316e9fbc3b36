"""A file's plan as bytes. It is a stored format: any change needs a new `plan_store.FORMAT`."""

from __future__ import annotations

import hashlib
import json
import struct
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
import zstandard

from daft_mcap.container.file_plan import CHUNK, ChannelSets, FilePlan
from daft_mcap.container.index import FileIndex, Span
from daft_mcap.container.records import Channel
from daft_mcap.storage import File

KEY_BYTES = 16

# The stamp, the key of the channels, digest, fingerprint, span, cut_at, from_summary, and the lengths of what follows.
_HEAD = struct.Struct("<16s16s32s32sqqq?iiiII")
_PAIR = struct.Struct("<QQ")
_CHUNK, _LENGTH = CHUNK.newbyteorder("<"), np.dtype("<i8")
_PACKED_FROM = 16
"""Chunks."""


def key_of(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=KEY_BYTES).digest()


def encode_plan(plan: FilePlan, channels_key: bytes) -> bytes:
    index = plan.summary
    lists = [None if index.counts is None else list(index.counts.items()), index.metadata, index.attachments]
    sets = _encode_sets(plan.channel_sets)
    chunks = np.asarray(plan.chunks, _CHUNK).tobytes() + np.asarray(plan.index_lengths, _LENGTH).tobytes()
    head = _HEAD.pack(
        *(plan.stamp, channels_key, index.digest, index.fingerprint, *plan.span),
        *(-1 if index.cut_at is None else index.cut_at, index.from_summary),
        *(-1 if pairs is None else len(pairs) for pairs in lists),
        *(len(sets), len(plan.chunks)),
    )
    pairs = b"".join(_PAIR.pack(*pair) for some in lists for pair in some or ())
    return b"".join([head, pairs, sets, zstandard.compress(chunks, 1) if len(plan.chunks) >= _PACKED_FROM else chunks])


def stamp_in(data: bytes) -> bytes:
    return data[:KEY_BYTES]


def channels_key_in(data: bytes) -> bytes:
    return data[KEY_BYTES : 2 * KEY_BYTES]


def decode_plan(data: bytes, file: File, channels: Mapping[int, Channel]) -> FilePlan:
    stamp, _, digest, fingerprint, start, end, cut_at, from_summary, *lengths, set_bytes, count = _HEAD.unpack_from(
        data
    )
    at, lists = _HEAD.size, list[Sequence[Span] | None]()
    for length in lengths:
        if length > 0:
            lists.append(tuple(_PAIR.iter_unpack(data[at : (at := at + length * _PAIR.size)])))
        else:
            lists.append(None if length else ())
    counts = None if lists[0] is None else dict(lists[0]) if from_summary else Counter(dict(lists[0]))
    sets, chunks = _decode_sets(data[at : at + set_bytes]), data[at + set_bytes :]
    if count >= _PACKED_FROM:
        chunks = zstandard.decompress(chunks)
    cut = None if cut_at < 0 else cut_at
    index = FileIndex(file, digest, channels, (), counts, lists[1], lists[2], from_summary, cut, fingerprint)
    index_lengths = np.frombuffer(chunks, _LENGTH, count, count * _CHUNK.itemsize)
    return FilePlan(index, np.frombuffer(chunks, _CHUNK, count), sets, index_lengths, (start, end), stamp)


@lru_cache(maxsize=1024)
def _encode_sets(sets: ChannelSets) -> bytes:
    return json.dumps([None if ids is None else sorted(ids) for ids in sets], separators=(",", ":")).encode()


@lru_cache(maxsize=1024)
def _decode_sets(data: bytes) -> ChannelSets:
    return tuple(None if ids is None else frozenset(ids) for ids in json.loads(data))


@lru_cache(maxsize=256)
def encode_channels(channels: tuple[Channel, ...]) -> tuple[bytes, dict[bytes, bytes]]:
    """The key of the list, and the entries of it and its schemas. Each is stored once, under the hash of its bytes."""
    entries, rows = {}, []
    for one in channels:
        entries[key := key_of(one.schema_data)] = one.schema_data
        rows.append([key.hex(), one.id, one.topic, one.message_encoding, one.schema_name, one.schema_encoding])
        rows[-1].append(one.metadata)
    listed = json.dumps(rows, separators=(",", ":")).encode()
    return key_of(listed), entries | {key_of(listed): listed}


def schema_keys_in(listed: bytes) -> list[bytes]:
    return [bytes.fromhex(row[0]) for row in json.loads(listed)]


def decode_channels(listed: bytes, schemas: Mapping[bytes, bytes]) -> dict[int, Channel]:
    """Raises KeyError where a schema is gone."""
    return {
        number: _shared(Channel(number, topic, encoding, name, language, schemas[bytes.fromhex(key)], metadata))
        for key, number, topic, encoding, name, language, pairs in json.loads(listed)
        for metadata in [tuple(map(tuple, pairs))]
    }


@lru_cache(maxsize=4096)
def _shared(channel: Channel) -> Channel:
    return channel
