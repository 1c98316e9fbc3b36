"""`McapIterableDataset`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed
from torch.utils.data import IterableDataset, get_worker_info

from daft_mcap.argument_checks import check_count
from daft_mcap.errors import McapError
from daft_mcap.io_config import storage_options
from daft_mcap.limits import Limits
from daft_mcap.samples.opening import MAX_GAP_S, MAX_SKEW_S, sampling
from daft_mcap.samples.spec import Fields
from daft_mcap.scan.arguments import TimeRange, scan_options
from daft_mcap.scan.episodes import Paths
from daft_mcap.scan.reading import MAX_ROW_BYTES
from daft_mcap.timeline.windows import WindowSpec
from daft_mcap.torch.checkpoint import from_state, resumed, to_state
from daft_mcap.torch.dataset import SampleDataset, Transform, freeze_worker_heap
from daft_mcap.torch.epoch import read_epoch
from daft_mcap.torch.manifest import SampleManifest
from daft_mcap.torch.migrations import numberings
from daft_mcap.torch.sharding.partition import Quota, WorkerRank
from daft_mcap.torch.sharding.progress import Progress
from daft_mcap.torch.sharding.shuffles import BlockShuffle, Shuffle
from daft_mcap.torch.source import DatasetSource, Sample
from daft_mcap.torch.trainers import Trainer, find_trainer
from daft_mcap.video.cache import FrameCache

if TYPE_CHECKING:
    from daft.io import IOConfig

_BLOCK_SHUFFLE = BlockShuffle()


class McapIterableDataset(SampleDataset, IterableDataset[Any]):
    """The rows of `read_samples`, each once an epoch, split over ranks and `DataLoader` workers.

    A sample is a dict of `path`, `time`, `row_id`, each field as a tensor or text, each `mask:<name>`, and the episode
    table's other columns. Pictures have their channels first. A sample in which a field has no real entry is left
    out.

    Each pass has a new order, unless `set_epoch` fixes it. Every rank gives as many batches: one that skips samples
    makes up for them with others, and counts those in `repeated_samples`. Under Accelerate's `prepare`, it leaves the
    splitting to Accelerate.

    It also takes `index`, `window`, `clock`, `spans`, `include_times`, `max_gap_s`, `max_skew_s`, `sidecars`,
    `merge_splits`, `time_range`, `on_error`, `limits`, `max_row_bytes` and `io_config`, as `read_samples` does.

    Args:
        paths: A file, folder, glob or URL, or a list of them; or a table of episodes.
        fields: The name of each value, and what it holds; or a `SampleSpec`, which no argument may contradict.
        rate_hz: Samples are at the multiples of `1 / rate_hz` from the epoch.
        shuffle: `BlockShuffle()`, `SampleShuffle()` or `NoShuffle()`.
        seed: With the epoch, it decides the order. It must be the same on every rank.
        transform: Gets each sample, and returns what the dataset gives instead.
        max_consecutive_skipped_samples: One more than this, in one worker, is an error. None is no limit.
        sample_manifest: Gives its samples, and skips none. A field that it does not require may be None.
        cache: Keeps decoded frames and resolved numbers on disk, for all workers and later runs.
        rank: With `world_size`, this process's part of the data. By default, as `torch.distributed` has them.
        world_size: The number of parts.
    """

    def __init__(
        self,
        paths: Paths,
        fields: Fields,
        rate_hz: float | None = None,
        *,
        index: str | None = None,
        window: WindowSpec | None = None,
        shuffle: Shuffle = _BLOCK_SHUFFLE,
        seed: int = 0,
        transform: Transform | None = None,
        max_consecutive_skipped_samples: int | None = 100,
        sample_manifest: SampleManifest | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        cache: FrameCache | None = None,
        clock: str | None = None,
        spans: Paths | None = None,
        include_times: bool = False,
        max_gap_s: float | None = MAX_GAP_S,
        max_skew_s: float = MAX_SKEW_S,
        sidecars: Sequence[str] | None = None,
        merge_splits: bool = False,
        time_range: TimeRange | None = None,
        on_error: str = "raise",
        limits: Limits | None = None,
        io_config: IOConfig | None = None,
        max_row_bytes: int = MAX_ROW_BYTES,
    ) -> None:
        if not isinstance(shuffle, Shuffle):
            raise TypeError(f"shuffle must be BlockShuffle(), SampleShuffle() or NoShuffle(), not {shuffle!r}.")
        self._seed, most = check_count("seed", seed, 0), max_consecutive_skipped_samples
        self._most_skipped = None if most is None else check_count("max_consecutive_skipped_samples", most, 0)
        self._given_rank = self._parents_rank = _checked_rank(rank, world_size)
        arguments = sampling(fields, rate_hz, index, window, clock, max_gap_s, max_skew_s, sidecars)
        storage = storage_options(io_config)
        options = scan_options(storage, merge_splits, time_range, on_error, None, limits, arguments.sidecars)
        self._open(
            paths, spans, arguments, options, include_times, transform, sample_manifest, cache, max_row_bytes, shuffle
        )
        self._progress: Progress | None = None
        self._loaded: tuple[Progress, DatasetSource] | None = None
        self._loaded_in_worker = False
        self._parents_trainer: Trainer | None = None

    def __len__(self) -> int:
        """This rank's samples in a whole epoch. A lone rank gives fewer by as many as it skips."""
        trainer = self._trainer()
        ranks, quota = self._worker(trainer).world_size, self._quota(trainer)
        count, processes = len(self._source.index), 1 if quota is None else quota.processes
        return count // (ranks * processes) * processes

    def __iter__(self) -> Iterator[Any]:
        freeze_worker_heap()
        trainer = self._trainer()
        source, progress = self._begin(trainer)
        self._progress = progress
        if trainer.dispatches and trainer.accelerate and trainer.accelerate[0]:
            return iter(())
        # A state of version 1 also counts the ticks that the indexes show to lack a field.
        most_skipped = self._most_skipped if progress.digest == self._digest else None
        samples = read_epoch(source, progress, most_skipped, self._shared)
        processes = 1 if progress.quota is None else progress.quota.processes
        if processes > 1 and (progress.worker.num_workers == 1 or trainer.batch_size % processes == 0):
            # Accelerate repeats or drops samples of a batch that does not divide among its processes.
            samples = _whole_groups(samples, processes)
        return map(partial(self._finish, processes=processes if trainer.dispatches else None), samples)

    def set_epoch(self, epoch: int) -> None:
        """Fixes the order of the passes to come, in persistent workers too. Call it on every rank, before iterating.

        Until it is called, the passes are epochs 0, 1, 2 and so on.
        """
        epoch = check_count("epoch", epoch, 0)
        if self._progress is not None and self._progress.epoch != epoch:
            self._progress = self._loaded = None
        self._shared.fix_epoch(epoch, self._loaded is not None)

    def state_dict(self) -> dict[str, Any]:
        """How far this process's iteration is, as plain numbers and text.

        With workers, save the state of torchdata's `StatefulDataLoader`, which gathers this from each.
        """
        self._shared.check_knows_progress("dataset")
        return to_state(self._progress or self._beginning(self._trainer(), self._shared.read().epoch))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next iteration the rest of the saved epoch, in the saved order.

        On a manifest, the state of any one rank serves all ranks, and their number may have changed.
        """
        progress = from_state(state)
        source = self._source if progress.digest == self._digest else self._numbered_as(progress.digest)
        if (progress.seed, progress.layout.kind) != (self._seed, self._layout.kind):
            raise McapError(
                f"The state was saved with seed={progress.seed} and {progress.layout.kind}, but the dataset has "
                f"seed={self._seed} and {self._layout.kind}. Resume with the same."
            )
        self._progress, self._loaded = progress, (progress, source)
        self._loaded_in_worker = get_worker_info() is not None
        if not self._loaded_in_worker:
            self._shared.resume_next_pass()

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker is in no process group, and its loader is not on its stack.
        return super().__getstate__() | {"_parents_rank": self._rank(), "_parents_trainer": find_trainer()}

    def _begin(self, trainer: Trainer) -> tuple[DatasetSource, Progress]:
        (epoch, resumes), loaded, self._loaded = self._shared.begin(), self._loaded, None
        if loaded is None or not (resumes or self._loaded_in_worker):
            return self._source, self._beginning(trainer, epoch)
        progress, source = loaded
        self._shared.go_on_after(progress.epoch)
        if (moved := resumed(progress, self._worker(trainer), source.on_manifest)) is None:
            return self._source, self._beginning(trainer, progress.epoch)
        return source, moved

    def _numbered_as(self, digest: str) -> DatasetSource:
        source = self._source
        for older in [source, *source.other_numberings] if source.on_manifest else numberings(source):
            if older.digest(1) == digest:
                return older
        raise McapError(
            "The state was saved from a dataset of other samples. Resume with the same recordings in the same "
            "order, and the same fields, rate_hz or index, window and sample_manifest."
        )

    def _beginning(self, trainer: Trainer, epoch: int) -> Progress:
        return Progress(self._digest, self._layout, self._worker(trainer), self._seed, epoch, self._quota(trainer))

    def _trainer(self) -> Trainer:
        return self._parents_trainer or find_trainer() or Trainer()

    def _quota(self, trainer: Trainer) -> Quota | None:
        """None where nobody counts on the number of batches. Workers then share out whole GOPs."""
        if trainer.dispatches and trainer.accelerate:
            return Quota(trainer.batch_size, trainer.accelerate[1])
        if trainer.trusts_length or self._worker(trainer).world_size > 1:
            return Quota(trainer.batch_size, filled_alone=trainer.needs_length)
        return None

    def _rank(self) -> tuple[int, int]:
        if self._given_rank is None and torch.distributed.is_available() and torch.distributed.is_initialized():
            return torch.distributed.get_rank(), torch.distributed.get_world_size()
        return self._parents_rank or (0, 1)

    def _worker(self, trainer: Trainer) -> WorkerRank:
        worker, rank = get_worker_info(), self._rank()
        if trainer.accelerate is not None and self._given_rank in (None, trainer.accelerate):
            rank = 0, 1
        return WorkerRank(*rank, *((0, 1) if worker is None else (worker.id, worker.num_workers)))


def _whole_groups(samples: Iterator[Sample], size: int) -> Iterator[Sample]:
    """Without the last few, where the samples do not divide by `size`."""
    while len(group := list(islice(samples, size))) == size:
        yield from group


def _checked_rank(rank: int | None, world_size: int | None) -> tuple[int, int] | None:
    if rank is None and world_size is None:
        return None
    if rank is None or world_size is None:
        raise ValueError("Give both rank and world_size, or neither.")
    rank, world_size = check_count("rank", rank, 0), check_count("world_size", world_size)
    if rank >= world_size:
        raise ValueError(f"rank must be below world_size ({world_size}), not {rank}.")
    return rank, world_size
