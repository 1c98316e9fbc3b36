"""Follows one worker's plan: takes samples from its open blocks, and reads the next blocks ahead."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from concurrent.futures import Executor
from itertools import chain, count, islice

import numpy as np

from daft_mcap.container import Reader
from daft_mcap.runtime import ReadAhead, thread_pool
from daft_mcap.timeline.units import FOREVER
from daft_mcap.torch.blocks import Block, read_block
from daft_mcap.torch.look_ahead import LookAhead
from daft_mcap.torch.sharding.plan import EpochPlan, PlannedBlock, plan_epoch
from daft_mcap.torch.sharding.progress import Progress
from daft_mcap.torch.source import DatasetSource, Sample

# Local reads are bound by the interpreter, so more threads would gain nothing there.
_REMOTE_THREADS = 32
_LOCAL_SAMPLES_AHEAD = 2


def interleaved(source: DatasetSource, progress: Progress) -> Generator[tuple[int, Sample], None, None]:
    """Samples with their numbers. Whenever one is given, `progress` already counts it."""
    plan = plan_epoch(source.index.bounds, source.block_starts, progress)
    interleave, remote = plan.interleave, source.remote
    if source.on_manifest or not progress.consumed:
        progress.cycle, progress.step, progress.queue_offsets = interleave.after(progress.consumed)
        progress.block_offsets = [0] * len(progress.queue_offsets)
    # Among many queues, a few samples of one are time enough to read the disk.
    lead = 1 / 2 if remote or len(interleave.queues) == 1 else 1 / 8
    # The later a single sample is read, the likelier that another's pass has decoded it.
    in_turn = not remote and progress.layout.kind == "SampleShuffle"
    look_ahead = _look_ahead(source, plan, progress)
    with thread_pool(_REMOTE_THREADS if remote else 1) as pool:
        read = _BlockReader(source, plan, progress, look_ahead)
        queues = [_BlockQueue(read, plan, progress, number, pool) for number in range(len(interleave.queues))]
        joined = 0
        while not all(queue.finished for queue in queues):
            cycle = [queues[number] for number in interleave.cycle(progress.cycle)]
            for queue in cycle[progress.step :] + cycle[: progress.step] if len(cycle) > joined and not in_turn else ():
                queue.begin()
            joined = len(cycle)
            for queue in cycle[progress.step :]:
                for coming in cycle[progress.step : progress.step + 1 + _LOCAL_SAMPLES_AHEAD] if in_turn else ():
                    coming.begin()
                numbered = queue.take(None if in_turn else lead)
                progress.step += 1
                if numbered is not None:
                    progress.consumed += 1
                    if look_ahead is not None:
                        look_ahead.advance()
                    yield numbered
            progress.cycle, progress.step = progress.cycle + 1, 0


def _look_ahead(source: DatasetSource, plan: EpochPlan, progress: Progress) -> LookAhead | None:
    if progress.layout.kind != "SampleShuffle" or source.reuse.kept is None:
        return None
    order = _single_samples(plan, progress.cycle, progress.step, list(progress.queue_offsets))
    look_ahead = LookAhead(source, source.reuse.kept, progress.worker, order)
    return look_ahead if look_ahead.open() else None


def _single_samples(plan: EpochPlan, cycle: int, step: int, offsets: list[int]) -> Iterator[int]:
    """The numbers that `interleaved` is yet to give, where each block has one."""
    queues = [plan.blocks(number, offset, 0) for number, offset in enumerate(offsets)]
    turns = islice(chain.from_iterable(map(plan.interleave.cycle, count(cycle))), step, None)
    blocks = (block for number in turns if (block := next(queues[number], None)) is not None)
    return (block.first for block in islice(blocks, sum(map(len, plan.interleave.queues)) - sum(offsets)))


class _BlockQueue:
    """One of its blocks is open at a time."""

    def __init__(self, read: _BlockReader, plan: EpochPlan, progress: Progress, number: int, pool: Executor) -> None:
        self._progress, self._number, self._length = progress, number, len(plan.interleave.queues[number])
        blocks = plan.blocks(number, progress.queue_offsets[number], progress.block_offsets[number])
        self._ahead = ReadAhead(read, blocks, pool)
        self._block: Block | None = None
        self._size = self._left = self._end = 0

    @property
    def finished(self) -> bool:
        return self._progress.queue_offsets[self._number] == self._length

    def begin(self) -> None:
        if self._block is None:
            self._ahead.fill(1)

    def take(self, lead: float | None) -> tuple[int, Sample] | None:
        """None where the queue has ended.

        The next block is read once only `lead` of the open one is left or, with None, at `begin`.
        """
        while self._block is None and self._ahead:
            self._block, self._size, self._end = self._ahead.pop().result()
            self._left = self._size
            if not self._left:
                self._close()
                self._ahead.fill(1)
        if self._block is None:
            return None
        numbered, self._left = next(self._block), self._left - 1
        self._progress.block_offsets[self._number] += 1
        if not self._left:
            self._close()
        if lead is not None and self._left <= lead * self._size:
            self._ahead.fill(1)
        return numbered

    def _close(self) -> None:
        self._block = None
        self._progress.queue_offsets[self._number], self._progress.block_offsets[self._number] = self._end, 0


class _BlockReader:
    def __init__(
        self, source: DatasetSource, plan: EpochPlan, progress: Progress, look_ahead: LookAhead | None
    ) -> None:
        self._source, self._plan, self._look_ahead = source, plan, look_ahead
        # In order, a block shares chunks only with the next, so its pictures need not go through the scratch file.
        self._in_order = progress.layout.kind == "NoShuffle" and bool(source.sampler.cameras)
        self._latest: tuple[int, Reader] | None = None

    def __call__(self, block: PlannedBlock) -> tuple[Block, int, int]:
        """The block, its size, and the queue's offset after it."""
        source, index, fixed = self._source, self._source.index, self._plan.fixed_bounds
        episode, keyframes = int(index.episodes(block.first)), self._plan.to_keyframes and source.keyframes
        reader = self._reader(episode)

        def moved(bound: int) -> int:
            # Each end alone decides where it goes, so neighbours still meet, and nobody must find every keyframe first.
            floor = -1 if fixed is None else int(fixed[np.searchsorted(fixed, bound, "right") - 1])
            if not keyframes or bound == floor or bound in index.bounds[episode : episode + 2]:
                return bound
            time = keyframes.latest(reader, index.time(episode, bound))
            return bound if time is None else max(index.first_from(episode, time), floor)

        numbers = np.arange(moved(block.first) + block.skip, moved(block.stop))
        samples = read_block(source, episode, numbers, reader, len(numbers) > 1, self._look_ahead)
        if self._in_order and len(numbers):
            reader.keep_only(index.time(episode, int(numbers[-1])) - source.gap_ns, FOREVER)
        return samples, len(numbers), block.queue_offset

    def _reader(self, episode: int) -> Reader:
        recording = self._source.catalog.episodes[episode].recording
        if not self._in_order:
            return self._source.reuse.reader(recording)
        if self._latest is None or self._latest[0] != episode:
            self._latest = episode, Reader(recording)
            self._latest[1].expect(recording.channel_ids(self._source.sampler.topics))
        return self._latest[1]
