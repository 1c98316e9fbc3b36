"""Messages by channel and time."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np

from daft_mcap.container.fetch import fetch_chunks
from daft_mcap.container.messages import Messages
from daft_mcap.container.partial import read_in_part
from daft_mcap.container.recording import Recording
from daft_mcap.container.splits import split_number
from daft_mcap.runtime import cache

# With more than this across one instant, time order and file order have little to do with each other.
_OVERLAPPING_CHUNKS = 16
_OVERLAPPING_BYTES = 16 << 20


class Reader:
    """Keeps every chunk that it has opened, so one task fetches each once. Make one per task, for one thread.

    Messages come in log-time order, with ties in file order. With `only`, it keeps copies of those channels' messages
    in place of whole chunks, and so can hold a long stretch. Of an uncompressed chunk, it may read a small topic alone.
    """

    def __init__(self, recording: Recording, only: Collection[int] | None = None) -> None:
        self.recording, self.only = recording, only
        self._chunks: dict[int, Messages | None] = {}
        self._in_part: dict[int, tuple[frozenset[int], Messages]] = {}
        self._expected = frozenset[int]()

    def fresh(self, only: Collection[int] | None = None) -> Reader:
        """Another of its kind, which holds nothing yet."""
        return Reader(self.recording, only)

    def expect(self, channel_ids: Collection[int]) -> None:
        """Says that these channels will be asked for too, so that no chunk is read for one topic after another."""
        self._expected = self._expected.union(channel_ids)

    def load(self, numbers: np.ndarray) -> list[Messages]:
        """The readable ones of these chunks, whole. Those not yet held are fetched together."""
        wanted = numbers.tolist()
        if self.only is not None and (missing := [one for one in wanted if one not in self._chunks]):
            self._chunks.update(read_in_part(self.recording, missing, frozenset(self.only)))
        for number, messages in fetch_chunks(self.recording, [one for one in wanted if one not in self._chunks]):
            self._in_part.pop(number, None)
            self._chunks[number] = (
                messages if messages is None or self.only is None else messages.on(self.only).detached()
            )
        return [messages for number in wanted if (messages := self._chunks[number]) is not None]

    def in_chunks(self, channel_ids: Collection[int], numbers: np.ndarray) -> Messages:
        """These channels' messages in some chunks, chunk by chunk, and in file order within each."""
        return Messages.join(self._open(numbers, channel_ids)).on(channel_ids)

    def between(self, channel_ids: Collection[int], start_ns: int, end_ns: int) -> Messages:
        """The messages in `[start_ns, end_ns)`."""
        return self._select(self.recording.chunks_with(channel_ids, start_ns, end_ns), channel_ids, start_ns, end_ns)

    def log_times(self, channel_ids: Collection[int], start_ns: int, end_ns: int) -> np.ndarray:
        """Of the messages in `[start_ns, end_ns)`, by their own records, in any order."""
        return self.between(channel_ids, start_ns, end_ns).log_time

    def before(self, channel_ids: Collection[int], time_ns: int, count: int = 1, since_ns: int = 0) -> Messages:
        """The last `count` messages in `[since_ns, time_ns)`. Only the chunks that could hold them are opened."""
        numbers = self.recording.chunks_with(channel_ids, since_ns, time_ns)
        lasts = self.recording.chunks["last"][numbers]
        found = Messages.join([])
        for opened, unopened in _growing(numbers[np.argsort(-lasts, kind="stable")]):
            found = self._select(opened, channel_ids, since_ns, time_ns)[-count:]
            if len(found) == count and found.log_time[0] > self.recording.chunks["last"][unopened].max(initial=-1):
                break
        return found

    def after(self, channel_ids: Collection[int], time_ns: int, count: int = 1, until_ns: int = 1 << 63) -> Messages:
        """The first `count` messages in `[time_ns, until_ns)`. Only the chunks that could hold them are opened."""
        numbers = self.recording.chunks_with(channel_ids, time_ns, until_ns)
        starts = self.recording.chunks["start"]
        found = Messages.join([])
        for opened, unopened in _growing(numbers[np.argsort(starts[numbers], kind="stable")]):
            found = self._select(opened, channel_ids, time_ns, until_ns)[:count]
            if len(found) == count and (starts[unopened] > found.log_time[-1]).all():
                break
        return found

    def in_file(self, channel_ids: Collection[int], first: int, last: int) -> Messages:
        """The messages from one position to another, in file order; none where that would open many more chunks."""
        numbers = self._chunks_among(channel_ids, first, last, self._chunks.keys() | self._in_part.keys())
        messages = Messages.join(self._open(numbers, channel_ids))
        return messages.where((messages.position >= first) & (messages.position <= last) & messages.mask(channel_ids))

    def _chunks_among(self, channel_ids: Collection[int], first: int, last: int, opened: Collection[int]) -> np.ndarray:
        """Those from one position to another; none where too many of them are not `opened` yet."""
        chunks, recording = self.recording.chunks, self.recording
        numbers = recording.chunks_with(channel_ids, recording.start_ns, recording.end_ns)
        positions = chunks["position"][numbers]
        numbers = numbers[(positions <= last) & (positions + chunks["size"][numbers] > first)]
        unopened = [number for number in numbers.tolist() if number not in opened]
        return numbers[:0] if chunks["size"][unopened].sum() > _OVERLAPPING_BYTES else numbers

    def lost(self, channel_ids: Collection[int], start_ns: int, end_ns: int) -> list[tuple[int, int]]:
        """The first and last log time of each hole in a span: a missing split, a sidecar's end, or a skipped chunk."""
        cuts = (since for ids, since in self.recording.sidecar_losses if not ids.isdisjoint(channel_ids))
        known = [*self._between_splits, *((since, self.recording.end_ns) for since in cuts)]
        holes = [(first, last) for first, last in known if first < end_ns and last >= start_ns]
        if not self.recording.settings.skip_errors:
            return holes
        numbers = self.recording.chunks_with(channel_ids, start_ns, end_ns).tolist()
        damaged = [number for number in numbers if self._chunks.get(number, True) is None]
        return holes + list(self.recording.chunks[["start", "last"]][damaged].tolist())

    @cached_property
    def _between_splits(self) -> list[tuple[int, int]]:
        """Where a split is cut short, or the next one's number does not follow."""
        chunks, splits, holes = self.recording.chunks, self.recording.splits, []
        for number, (part, following) in enumerate(pairwise(splits)):
            skips_one = 0 <= split_number(part.index.file) < split_number(following.index.file) - 1
            if skips_one or part.index.ends_early or part.index.cut_at is not None:
                chunks = chunks[chunks["part"] < len(splits)]
                earlier = chunks["part"] <= number
                if earlier.any() and not earlier.all():
                    first = int(chunks["last"][earlier].max()) + 1
                    holes.append((first, max(int(chunks["start"][~earlier].min()) - 1, first)))
        return holes

    @property
    def held_bytes(self) -> int:
        held = [*self._chunks.values(), *(messages for _, messages in self._in_part.values())]
        return sum(messages.held_bytes for messages in held if messages is not None)

    def keep_only(self, start_ns: int, end_ns: int) -> None:
        """Lets go of the chunks outside a span, for a caller that moves through a long recording."""
        starts, lasts = self.recording.chunks["start"], self.recording.chunks["last"]
        inside = {
            one for one in [*self._chunks, *self._in_part] if int(lasts[one]) >= start_ns and int(starts[one]) < end_ns
        }
        self._chunks = {number: held for number, held in self._chunks.items() if number in inside}
        self._in_part = {number: held for number, held in self._in_part.items() if number in inside}

    def _open(self, numbers: np.ndarray, channel_ids: Collection[int]) -> list[Messages]:
        """As `load`, but a chunk may come with these channels' messages and few others."""
        wanted, in_part = numbers.tolist(), self._in_part
        missing = [
            number
            for number in wanted
            if number not in self._chunks and not (number in in_part and in_part[number][0].issuperset(channel_ids))
        ]
        if missing and self.only is None:
            ids = self._expected.union(channel_ids, *(in_part.pop(one)[0] for one in missing if one in in_part))
            in_part.update((one, (ids, found)) for one, found in read_in_part(self.recording, missing, ids).items())
        if not in_part:
            return self.load(numbers)
        self.load(np.array([number for number in wanted if number not in in_part], np.intp))
        held = (in_part[number][1] if number in in_part else self._chunks[number] for number in wanted)
        return [messages for messages in held if messages is not None]

    def _select(self, numbers: np.ndarray, channel_ids: Collection[int], start_ns: int, end_ns: int) -> Messages:
        if not len(numbers):
            return Messages.join([])
        numbers, start_ns, end_ns = np.sort(numbers), max(start_ns, 0), min(end_ns, self.recording.end_ns)
        if (reaches_out := self._overlapping(numbers, start_ns, end_ns)) is None:
            return _within(
                Messages.join(self._open(numbers, channel_ids)), channel_ids, start_ns, end_ns
            ).in_time_order()
        parts = self._open(numbers[~reaches_out], channel_ids)
        parts += self._scan_overlapping(numbers[reaches_out], channel_ids, start_ns, end_ns)
        messages = _within(Messages.join(parts), channel_ids, start_ns, end_ns)
        return messages[np.lexsort((messages.position, messages.log_time))]

    def _overlapping(self, numbers: np.ndarray, start_ns: int, end_ns: int) -> np.ndarray | None:
        """Marks the chunks that reach out of a span, where they are too many to hold."""
        if len(numbers) <= _OVERLAPPING_CHUNKS:
            return None
        chunks = self.recording.chunks
        reaches_out = (chunks["start"][numbers] < start_ns) | (chunks["last"][numbers] >= end_ns)
        few = (
            reaches_out.sum() <= _OVERLAPPING_CHUNKS or chunks["size"][numbers[reaches_out]].sum() <= _OVERLAPPING_BYTES
        )
        return None if few else reaches_out

    def _scan_overlapping(
        self, numbers: np.ndarray, channel_ids: Collection[int], start_ns: int, end_ns: int
    ) -> list[Messages]:
        """Passes through chunks that overlap too much to be held, and notes when each really has messages."""
        key = self.recording.key
        wanted = [
            number
            for number in numbers.tolist()
            if (spans := cache("chunk_spans").get((key, number))) is None
            or any(a < end_ns and b >= start_ns for a, b in spans)
        ]
        in_part = read_in_part(self.recording, wanted, frozenset(channel_ids))
        parts = [_within(messages, channel_ids, start_ns, end_ns) for messages in in_part.values()]
        for number, messages in fetch_chunks(self.recording, [number for number in wanted if number not in in_part]):
            if messages is None:
                self._chunks[number] = None
            elif len(messages):
                times = np.sort(messages.log_time)
                breaks = np.sort(np.argsort(np.diff(times))[-4:])
                busy = zip(times[np.r_[0, breaks + 1]].tolist(), times[np.r_[breaks, -1]].tolist(), strict=True)
                cache("chunk_spans").put((key, number), list(busy))
                parts.append(_within(messages, channel_ids, start_ns, end_ns).detached())
        return parts


def _within(messages: Messages, channel_ids: Collection[int], start_ns: int, end_ns: int) -> Messages:
    times = messages.log_time
    return messages.where((times >= start_ns) & (times < end_ns) & messages.mask(channel_ids))


def _growing(numbers: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    taken = 0
    while taken < len(numbers):
        taken += 1 + taken // 2
        yield numbers[:taken], numbers[taken:]
