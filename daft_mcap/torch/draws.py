"""Draws one worker's samples from its open blocks, and reads the next blocks ahead."""

from __future__ import annotations

from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor

from daft_mcap.torch.checkpoint import Progress
from daft_mcap.torch.sharding.partition import Share
from daft_mcap.torch.shares import EpochPlan, plan_of
from daft_mcap.torch.source import Block, Sample, SampleReader

# Local reads are bound by the interpreter, so more threads would gain nothing there.
_REMOTE_THREADS = 32


def draws(source: SampleReader, progress: Progress) -> Generator[tuple[int, Sample], None, None]:
    """Samples with their numbers. Whenever one is given, `progress` already counts it."""
    plan = plan_of(source, progress)
    rounds = plan.rounds
    if source.starts is not None or not progress.draws:
        progress.round, progress.turn, progress.places = rounds.after(progress.draws)
        progress.taken = [0] * len(progress.places)
    remote = source.remote
    threads = ThreadPoolExecutor(_REMOTE_THREADS if remote else 1, thread_name_prefix="daft-mcap-block")
    # Among many strands, a few samples of one are time enough to read the disk.
    lead = 1 / 2 if remote or len(rounds.strands) == 1 else 1 / 8
    strands = [
        _BlockQueue(source, plan, share, progress, number, threads) for number, share in enumerate(rounds.strands)
    ]
    painters, joined = source.painters(), 0
    try:
        while not all(strand.finished for strand in strands):
            turns = rounds.turns(progress.round)
            for number in turns[progress.turn :] + turns[: progress.turn] if len(turns) > joined else ():
                strands[number].begin()
            joined = len(turns)
            for number in turns[progress.turn :]:
                block = strands[number].open_block()
                drawn = None if block is None else (block.next_number, block.take(painters))
                progress.turn += 1
                if drawn is not None:
                    strands[number].advance(lead)
                    progress.draws += 1
                    yield drawn
            progress.round, progress.turn = progress.round + 1, 0
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


class _BlockQueue:
    def __init__(
        self,
        source: SampleReader,
        plan: EpochPlan,
        share: Share,
        progress: Progress,
        number: int,
        threads: ThreadPoolExecutor,
    ) -> None:
        self._source, self._plan, self._share, self._threads = source, plan, share, threads
        self._progress, self._number, self._length = progress, number, len(share)
        self._block: Block | None = None
        self._ahead: Future[Block] | None = None
        # Where the blocks end in the strand: the open one, and the last that has been asked for.
        self._end = self._asked = progress.places[number]

    @property
    def finished(self) -> bool:
        return self._progress.places[self._number] == self._length

    def begin(self) -> None:
        if self._block is None:
            self._read_ahead(self._progress.taken[self._number])

    def open_block(self) -> Block | None:
        while self._block is None and self._ahead is not None:
            self._block, self._ahead, self._end = self._ahead.result(), None, self._asked
            if not self._block.left:
                self._close()
        return self._block

    def advance(self, lead: float) -> None:
        """Counts a sample of the open block. The next is read once only `lead` of it is left."""
        assert self._block is not None
        self._progress.taken[self._number] += 1
        if not self._block.left:
            self._close()
        elif self._block.left <= lead * self._block.size:
            self._read_ahead()

    def _close(self) -> None:
        self._block, self._progress.places[self._number], self._progress.taken[self._number] = None, self._end, 0
        self._read_ahead()

    def _read_ahead(self, skip: int = 0) -> None:
        if self._ahead is None and self._asked < self._length:
            position, room = self._share.at(self._asked)
            first, size = self._plan.order.block(position)
            size, at_keyframes = min(size, room), self._progress.layout.finds_keyframes(self._source)
            self._ahead = self._threads.submit(
                self._source.block, first, first + size, at_keyframes, skip, self._plan.cuts
            )
            self._asked += size
