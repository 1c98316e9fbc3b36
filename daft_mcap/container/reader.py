"""Messages by channel and time."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np

from daft_mcap.container.fetch import fetch_chunks
from daft_mcap.container.messages import Messages
from daft_mcap.container.recording import Recording
from daft_mcap.container.splits import split_number
from daft_mcap.runtime import cache

# With more than this across one instant, time order and file order have little to do with each other.
_OVERLAPPING_CHUNKS = 16
_OVERLAPPING_BYTES = 16 << 20


class Reader:
    """Keeps every chunk that it has opened, so one task fetches each once. Make one per task, for one thread.

    Messages come in log-time order, with ties in file order. With `only`, it keeps copies of those channels' messages
    in place of whole chunks, and so can hold a long stretch.
    """

    def __init__(self, recording: Recording, only: Collection[int] | None = None) -> None:
        self.recording, self.only = recording, only
        self._chunks: dict[int, Messages | None] = {}

    def load(self, numbers: np.ndarray) -> list[Messages]:
        """The readable ones of these chunks, whole. Those not yet held are fetched together."""
        wanted = numbers.tolist()
        for number, messages in fetch_chunks(self.recording, [one for one in wanted if one not in self._chunks]):
            self._chunks[number] = (
                messages if messages is None or self.only is None else messages.on(self.only).detached()
            )
        return [messages for number in wanted if (messages := self._chunks[number]) is not None]

    def between(self, channel_ids: Collection[int], start_ns: int, end_ns: int) -> Messages:
        """The messages in `[start_ns, end_ns)`."""
        return self._select(self.recording.chunks_with(channel_ids, start_ns, end_ns), channel_ids, start_ns, end_ns)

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
        chunks, recording = self.recording.chunks, self.recording
        numbers = recording.chunks_with(channel_ids, recording.start_ns, recording.end_ns)
        positions = chunks["position"][numbers]
        numbers = numbers[(positions <= last) & (positions + chunks["size"][numbers] > first)]
        unopened = [number for number in numbers.tolist() if number not in self._chunks]
        if chunks["size"][unopened].sum() > _OVERLAPPING_BYTES:
            return Messages.join([])
        messages = Messages.join(self.load(numbers))
        return messages.where((messages.position >= first) & (messages.position <= last) & messages.mask(channel_ids))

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
        return sum(messages.held_bytes for messages in self._chunks.values() if messages is not None)

    def keep_only(self, start_ns: int, end_ns: int) -> None:
        """Lets go of the chunks outside a span, for a caller that moves through a long recording."""
        starts, lasts = self.recording.chunks["start"], self.recording.chunks["last"]
        self._chunks = {
            number: held
            for number, held in self._chunks.items()
            if int(lasts[number]) >= start_ns and int(starts[number]) < end_ns
        }

    def _select(self, numbers: np.ndarray, channel_ids: Collection[int], start_ns: int, end_ns: int) -> Messages:
        if not len(numbers):
            return Messages.join([])
        numbers, start_ns, end_ns = np.sort(numbers), max(start_ns, 0), min(end_ns, self.recording.end_ns)
        chunks = self.recording.chunks[numbers]
        reaches_out = (chunks["start"] < start_ns) | (chunks["last"] >= end_ns)
        if reaches_out.sum() <= _OVERLAPPING_CHUNKS or chunks["size"][reaches_out].sum() <= _OVERLAPPING_BYTES:
            return _within(Messages.join(self.load(numbers)), channel_ids, start_ns, end_ns).in_time_order()
        parts = self.load(numbers[~reaches_out])
        parts += self._scan_overlapping(numbers[reaches_out], channel_ids, start_ns, end_ns)
        messages = _within(Messages.join(parts), channel_ids, start_ns, end_ns)
        return messages[np.lexsort((messages.position, messages.log_time))]

    def _scan_overlapping(
        self, numbers: np.ndarray, channel_ids: Collection[int], start_ns: int, end_ns: int
    ) -> list[Messages]:
        """Passes through chunks that overlap too much to be held, and notes when each really has messages."""
        key, parts = self.recording.key, []
        wanted = [
            number
            for number in numbers.tolist()
            if (spans := cache("chunk_spans").get((key, number))) is None
            or any(a < end_ns and b >= start_ns for a, b in spans)
        ]
        for number, messages in fetch_chunks(self.recording, wanted):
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
