"""One channel of a recording as a stream of pictures: finds the lead-in, and reads far enough ahead."""

from __future__ import annotations

import math
from bisect import bisect_left, insort
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, pairwise, takewhile
from operator import attrgetter
from typing import TypeVar

import numpy as np

from daft_mcap.container import Channel, Messages, Reader
from daft_mcap.messages.cameras.envelopes import unwrap
from daft_mcap.messages.cameras.packet import Packet
from daft_mcap.runtime import cache
from daft_mcap.timeline.units import SECOND
from daft_mcap.video.bitstream import Broken, Key, Parser, recognise
from daft_mcap.video.bounded_reader import BoundedReader
from daft_mcap.video.integrity.assemble import assemble, assemble_stills
from daft_mcap.video.integrity.continuity import NEIGHBOURS, find_entries
from daft_mcap.video.integrity.reorder import LOOK_AHEAD, order_for_display, ordering_of
from daft_mcap.video.stills.pictures import is_still, still_decoder
from daft_mcap.video.track import Fault, Picture

T = TypeVar("T")

_FIRST_STEP_NS = SECOND // 2
_LONGEST_STEP_NS = 4 * SECOND
_SEARCH_NS = 60 * SECOND
# Parameter sets in messages of their own come within this of their keyframe.
_TOGETHER_NS = SECOND // 50
_JITTER_NS = SECOND // 4
_HEAD_PACKETS = 64
_UNWRAPPED_TOGETHER = 8


@dataclass
class _KeyframeSearch:
    """How far back a search goes. What it finds may move that."""

    since_ns: int


def key_of(packet: Packet) -> Key:
    if packet.data is None:
        return Key.NO
    return Key.CLOSED if is_still(packet) else (recognise(bytes(packet.data)) or (None, Key.NO))[1]


class PacketStream:
    def __init__(self, reader: Reader, channel: Channel) -> None:
        self._reader, self._channel, self._ids = reader, channel, (channel.id,)
        self._recording = reader.recording
        self._holes: list[tuple[int, int]] = []
        self._out_of_step: set[int] = set()

    def pictures(self, start_ns: int, end_ns: int, max_lead_in_ns: int) -> list[Picture]:
        """In decode order: those in the span, and the ones around it that they depend on."""
        packets = self.packets(start_ns, end_ns)
        if len(decoders := list(takewhile(bool, map(still_decoder, packets)))) == len(packets):
            return self._check(packets, max_lead_in_ns, decoders)
        packets = self._lead_in(start_ns, packets, max_lead_in_ns) + packets
        # Counted in messages at first, which is too few only for B-frames or pictures sent in parts.
        wanted = NEIGHBOURS
        while True:
            more = self._unwrap(self._reader.after(self._ids, end_ns, wanted, end_ns + _SEARCH_NS))
            pictures = self._in_decode_order(packets + more, range(start_ns, end_ns), max_lead_in_ns)
            reorders = any(picture.header and picture.header.order is not None for picture in pictures[-wanted:])
            needed = LOOK_AHEAD if reorders else NEIGHBOURS
            beyond = sum(picture.packet.log_time >= end_ns for picture in pictures)
            if beyond >= needed or len(more) < wanted or wanted > 1024:
                return pictures
            wanted = max(2 * wanted, math.ceil(wanted * (needed + 1) / max(beyond, 1)))

    def packets(self, start_ns: int, end_ns: int) -> list[Packet]:
        return self._unwrap(self._reader.between(self._ids, start_ns, end_ns))

    def _unwrap(self, messages: Messages, reader: Reader | None = None) -> list[Packet]:
        """`reader` is the one that gave them, where that is not the stream's own."""
        if not len(messages):
            return []
        if isinstance(reader := reader or self._reader, BoundedReader):
            return reader.packets(self._channel, messages)
        return unwrap(self._channel, messages, self._recording.settings.limits)

    def _backward(self, before_ns: int, search: _KeyframeSearch, keep: bool = True) -> Iterator[Packet]:
        """Latest first. Unless `keep`, chunks are let go once passed, so that a long search holds little."""
        step = _FIRST_STEP_NS
        while len(numbers := self._recording.chunks_with(self._ids, search.since_ns, before_ns)):
            before_ns = min(before_ns, int(self._recording.chunks["last"][numbers].max()) + 1)
            since, reader = max(before_ns - step, search.since_ns), self._reader if keep else self._reader.fresh()
            messages = reader.between(self._ids, since, before_ns)
            if not len(messages):
                if not len(messages := reader.before(self._ids, since, 1, search.since_ns)):
                    return
                since = int(messages.log_time[0])
                messages = reader.between(self._ids, since, since + 1)
            for stop in range(len(messages), 0, -_UNWRAPPED_TOGETHER):
                for packet in reversed(self._unwrap(messages[max(stop - _UNWRAPPED_TOGETHER, 0) : stop], reader)):
                    if packet.log_time < search.since_ns:
                        return
                    yield packet
            before_ns, step = since, min(2 * step, _LONGEST_STEP_NS)

    def forward(self, until_ns: int | None = None, since_ns: int = 0) -> Iterator[Packet]:
        """From the first message at `since_ns`, for a minute unless `until_ns` is given. It holds little."""
        step = _FIRST_STEP_NS // 4
        while len(first := self._reader.after(self._ids, since_ns, 1, until_ns or self._recording.end_ns)):
            since_ns = int(first.log_time[0])
            until_ns = until_ns or since_ns + _SEARCH_NS
            reader = self._reader if step <= _FIRST_STEP_NS else self._reader.fresh()
            yield from self._unwrap(reader.between(self._ids, since_ns, min(since_ns + step, until_ns)), reader)
            since_ns, step = since_ns + step, min(2 * step, _LONGEST_STEP_NS)

    def _lead_in(self, start_ns: int, span: Sequence[Packet], max_lead_in_ns: int) -> list[Packet]:
        """Back to a closed keyframe, or to the second open one, since its GOP vouches for the first.

        A span that begins with a closed keyframe needs no GOP before it, unless that keyframe may be a repeat.
        """
        packets: list[Packet] = []
        search, open_keys, settled = _KeyframeSearch(start_ns - max_lead_in_ns), 0, False
        first, first_position = span[0], min(packet.position for packet in span)
        begins_closed = first.position == first_position and key_of(first) == Key.CLOSED
        for packet in self._backward(start_ns, search):
            key = Key.NO if settled or packet.position > first_position else key_of(packet)
            begins_closed &= not key and packet.position < first_position
            if begins_closed and packet.log_time < first.log_time - _TOGETHER_NS:
                break
            packets.append(packet)
            open_keys += key == Key.OPEN
            if key == Key.CLOSED or (key == Key.OPEN and open_keys == 2):
                search.since_ns, settled = packet.log_time - _TOGETHER_NS, True
            elif key:
                search.since_ns = max(packet.log_time, start_ns - max_lead_in_ns) - max_lead_in_ns
        return packets[::-1]

    def _in_decode_order(self, packets: list[Packet], span: range, max_lead_in_ns: int) -> list[Picture]:
        """File order where log times are display times or step back; time order where chunks were shuffled."""
        self._holes = self._reader.lost(self._ids, packets[0].log_time, packets[-1].log_time + 1)
        positions = [packet.position for packet in packets]
        # Where the clock stepped back, a span of time leaves out packets that lie among its own in the file.
        among = self._reader.in_file(self._ids, min(positions), max(positions))
        if among.position.tolist() == positions:
            return self._check(packets, max_lead_in_ns)
        in_file = self._unwrap(among) if len(among) >= len(packets) else sorted(packets, key=attrgetter("position"))
        ranks = {packet.position: rank for rank, packet in enumerate(in_file)}

        def check(ordered: list[Packet]) -> tuple[int, list[Picture]]:
            self._out_of_step = {
                packet.position
                for previous, packet in pairwise(ordered)
                if ranks.get(packet.position, 0) != ranks.get(previous.position, 0) + 1
                or packet.log_time < previous.log_time - _JITTER_NS
            }
            pictures = self._check(ordered, max_lead_in_ns)
            self._out_of_step = set()
            return sum(not one.fault and one.packet.log_time in span for one in pictures), pictures

        (exact_by_time, by_time), (exact_by_file, by_file) = check(packets), check(in_file)
        reorders = any(picture.header and picture.header.order is not None for picture in by_file)
        return by_file if exact_by_file + reorders > exact_by_time else by_time

    def is_out_of_step(self, packet: Packet) -> bool:
        return packet.position in self._out_of_step and not self.is_numbered()

    def _check(self, packets: list[Packet], max_lead_in_ns: int, stills: Sequence[str | None] = ()) -> list[Picture]:
        """`stills` are the packets' decoders, where all have one."""
        if stills:
            return assemble_stills(packets, stills)
        pictures = assemble(packets, self)
        find_entries(pictures, self)
        logged = [picture.packet.log_time for picture in pictures]
        order_for_display(pictures, max_lead_in_ns, lambda: self.remember("ordering", self._find_ordering))
        for index, picture in enumerate(pictures):
            if (
                not picture.fault
                and picture.entry != index
                and picture.packet.log_time - logged[picture.entry] > max_lead_in_ns
            ):
                picture.fault = Fault.TOO_FAR
        return pictures

    def remember(self, name: object, find: Callable[[], T]) -> T:
        """A property of the whole stream."""
        known, key = cache("stream_properties"), (self._recording.key, self._channel.id, name)
        found: T = (known.get(key) or known.put(key, (find(),)))[0]
        return found

    def lost_between(self, previous: Packet, packet: Packet) -> bool:
        if self._holes and any(previous.log_time <= last and packet.log_time >= start for start, last in self._holes):
            return True
        step = (packet.sequence - previous.sequence) % (1 << 32)
        # Numbers begin again in each split of a bag.
        restarts = packet.sequence <= 1 < previous.sequence
        if step <= 1 or restarts or not self.is_numbered():
            return False
        # A writer that numbers all channels together leaves gaps, which the other channels' messages fill.
        others = self._reader.between(
            self._recording.channels, previous.log_time - SECOND // 10, packet.log_time + SECOND // 10
        )
        others = others[(others.position > previous.position) & (others.position < packet.position)]
        return len(others) != step - 1 or not (np.sort(others.sequence) == previous.sequence + np.arange(1, step)).all()

    def skips_a_pts(self, previous: Packet, packet: Packet) -> bool:
        if packet.pts is None or previous.pts is None or packet.pts - previous.pts <= 1:
            return False
        return self.remember("counts in pts", self._find_counts_in_pts)

    def _find_counts_in_pts(self) -> bool:
        head = [packet.pts for packet in islice(self.forward(), _HEAD_PACKETS) if packet.pts is not None]
        return 2 * sum(later == earlier + 1 for earlier, later in pairwise(head)) > len(head)

    def is_numbered(self) -> bool:
        return self.remember("numbered", self._find_numbered)

    def _find_numbered(self) -> bool:
        head = self._reader.after(self._ids, 0, _HEAD_PACKETS)
        in_file = np.argsort(head.position)
        # Numbers that follow only the times of reordered B-frames are not the order of the packets.
        shuffled = np.abs(in_file - np.arange(len(head))).max(initial=0) > LOOK_AHEAD
        steps = np.diff((head.sequence if shuffled else head.sequence[in_file]).astype(np.int64))
        return 2 * int((steps == 1).sum()) > int((steps != 0).sum())

    def _find_ordering(self) -> tuple[int, bool]:
        packets = self.forward()
        head = list(islice(packets, _HEAD_PACKETS))
        # A recording may start between keyframes.
        while not any(map(key_of, head[: -_HEAD_PACKETS // 2])) and (more := list(islice(packets, _HEAD_PACKETS))):
            head = head[-_HEAD_PACKETS:] + more
        pictures = assemble(sorted(head, key=lambda packet: packet.position), self)
        find_entries(pictures, self)
        return ordering_of(pictures)

    def usual_gop_ns(self) -> int | None:
        return self.remember("gop", self._find_usual_gop)

    def _find_usual_gop(self) -> int | None:
        keys: list[int] = []
        for packet in self.forward():
            last = packet.log_time
            if key_of(packet) and (not keys or last > keys[-1] + SECOND // 1000):
                keys.append(last)
            if len(keys) == 4:
                break
        spans = [later - earlier for earlier, later in pairwise(keys)]
        return min(spans) if len(spans) > 1 and max(spans) < 1.25 * min(spans) else None

    def earlier_setup(self, codec: type[Parser], packet: Packet) -> bytes:
        """Sets may change at any time, so the search goes back to the latest, or to where an earlier search began."""
        known: list[tuple[int, bytes]] = self.remember(("setup", codec), list)
        index = bisect_left(known, (packet.log_time + 1,))
        since_ns, setup = known[index - 1] if index else (0, b"")
        parser, search = codec(), _KeyframeSearch(since_ns)
        for earlier in self._backward(packet.log_time + 1, search, keep=False):
            if earlier.data is not None and (earlier.log_time, earlier.position) < (packet.log_time, packet.position):
                with suppress(Broken):
                    if codec.recognise(data := bytes(earlier.data)) is not None:
                        parser.learn(data)
                if parser.is_set_up:
                    search.since_ns = max(search.since_ns, earlier.log_time - _TOGETHER_NS)
        if setup:
            parser.learn(setup)
        insort(known, (packet.log_time, parser.setup))
        return parser.setup

    def has_packets_before(self, time_ns: int) -> bool:
        return len(self._reader.before(self._ids, time_ns)) > 0

    def lead_in_needed_ns(self, time_ns: int) -> int | None:
        """Enough for the whole GOP around a time; None where no keyframe precedes it."""
        earliest = time_ns - _SEARCH_NS
        keys = filter(key_of, self._backward(time_ns + 1, _KeyframeSearch(earliest), keep=False))
        begin, end = next((packet.log_time for packet in keys), None), time_ns
        if begin is None:
            if not self.has_packets_before(earliest):
                return None
            begin = int(self._reader.after(self._ids, 0).log_time[0])
        for packet in self.forward(since_ns=time_ns + 1):
            if key_of(packet):
                return packet.log_time - begin
            end = packet.log_time
        return (self._recording.end_ns if end > time_ns + _SEARCH_NS - SECOND else end) - begin
