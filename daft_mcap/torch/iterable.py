"""`McapIterableDataset`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed
from torch.utils.data import IterableDataset, get_worker_info

from daft_mcap.errors import McapError
from daft_mcap.io_config import storage_options
from daft_mcap.limits import Limits, check_count
from daft_mcap.samples.fields import Field
from daft_mcap.samples.opening import MAX_GAP_S, MAX_SKEW_S, sampling
from daft_mcap.scan.arguments import TimeRange, scan_options
from daft_mcap.timeline.windows import WindowSpec
from daft_mcap.torch.checkpoint import Progress
from daft_mcap.torch.dataset import SampleDataset, Transform, settle_worker
from daft_mcap.torch.draws import draws
from daft_mcap.torch.layout import layout_of
from daft_mcap.torch.manifest import SampleManifest
from daft_mcap.torch.partition import Seat
from daft_mcap.torch.shuffles import BlockShuffle, Shuffle
from daft_mcap.torch.skips import complete

if TYPE_CHECKING:
    from daft.io import IOConfig

    from daft_mcap.scan.episodes import Paths

_BLOCK_SHUFFLE = BlockShuffle()
_UNSET = -1


class McapIterableDataset(SampleDataset, IterableDataset[Any]):
    """The rows of `read_samples`, each once an epoch, split over ranks and `DataLoader` workers.

    A sample is a dict of `path`, `time`, each field as a tensor, each `mask:<name>`, and the episode table's other
    columns. Pictures have their channels first. A sample in which a field has no real entry is skipped, with a warning.

    It also takes `index`, `window`, `clock`, `include_times`, `max_gap_s`, `max_skew_s`, `merge_splits`, `time_range`,
    `on_error`, `limits` and `io_config`, as `read_samples` does.

    Args:
        paths: A file, folder, glob or URL, or a list of them; or a table of episodes.
        fields: The name of each value, and what it holds.
        rate_hz: Samples are at the multiples of `1 / rate_hz` from the epoch.
        shuffle: `BlockShuffle()`, `SampleShuffle()` or `NoShuffle()`.
        seed: With the epoch, it decides the order. It must be the same on every rank.
        transform: Gets each sample, and returns what the dataset gives in its place.
        max_consecutive_skipped_samples: One more than this, in one worker, is an error. None is no limit.
        sample_manifest: Gives its samples, as many on every rank, and skips none. A field that it does not require may
            be None.
        rank: With `world_size`, this process's part of the data. By default, as `torch.distributed` has them.
        world_size: The number of parts.
    """

    def __init__(
        self,
        paths: Paths,
        fields: Mapping[str, Field],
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
        clock: str = "log",
        include_times: bool = False,
        max_gap_s: float | None = MAX_GAP_S,
        max_skew_s: float = MAX_SKEW_S,
        merge_splits: bool = False,
        time_range: TimeRange | None = None,
        on_error: str = "raise",
        limits: Limits | None = None,
        io_config: IOConfig | None = None,
    ) -> None:
        if not isinstance(shuffle, Shuffle):
            raise TypeError(f"shuffle must be BlockShuffle(), SampleShuffle() or NoShuffle(), not {shuffle!r}.")
        self._seed, most = check_count("seed", seed, 0), max_consecutive_skipped_samples
        self._most_skipped = None if most is None else check_count("max_consecutive_skipped_samples", most, 0)
        self._given_rank = self._parents_rank = _checked_rank(rank, world_size)
        arguments = sampling(fields, rate_hz, index, window, clock, max_gap_s, max_skew_s)
        options = scan_options(storage_options(io_config), merge_splits, time_range, on_error, None, limits)
        self._open(paths, arguments, options, include_times, transform, sample_manifest)
        self._layout, self._digest = layout_of(shuffle, self._source), self._source.digest()
        self._progress: Progress | None = None
        self._resuming = False
        # In shared memory, so that persistent workers see a new epoch, and this process sees that workers have begun.
        self._epoch = torch.tensor(_UNSET).share_memory_()
        self._in_workers = torch.tensor(False).share_memory_()

    def __len__(self) -> int:
        """This rank's samples in a whole epoch: exact on a manifest, and otherwise an even share, before any skips."""
        count, (_, ranks) = len(self._source.index), self._rank()
        return count // ranks if self._on_manifest else -(-count // ranks)

    def __iter__(self) -> Iterator[Any]:
        settle_worker()
        loaded = self._progress if self._resuming else None
        progress = self._beginning() if loaded is None else loaded.moved_to(self._seat(), self._on_manifest)
        self._progress, self._resuming = progress, False
        self._in_workers.fill_(get_worker_info() is not None)
        samples: Iterator[Any] = draws(self._source, progress)
        if not self._on_manifest:
            samples = complete(samples, self._source, self._most_skipped)
        return samples if self._transform is None else map(self._transform, samples)

    def set_epoch(self, epoch: int) -> None:
        """Sets the order of the next iteration, in persistent workers too. Call it on every rank, before iterating."""
        epoch = check_count("epoch", epoch, 0)
        self._epoch.fill_(epoch)
        self._in_workers.fill_(False)
        if self._progress is not None and self._progress.epoch != epoch:
            self._progress, self._resuming = None, False

    def state_dict(self) -> dict[str, Any]:
        """How far this process's iteration is, as plain numbers and text.

        With workers, save the state of torchdata's `StatefulDataLoader`, which gathers this from each.
        """
        if self._in_workers and get_worker_info() is None:
            raise McapError(
                "The dataset is being read by DataLoader workers, and only they know how far it is. Use "
                "torchdata.stateful_dataloader.StatefulDataLoader, and save that loader's state_dict()."
            )
        return (self._progress or self._beginning()).stored()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next iteration the rest of the saved epoch, in the saved order.

        On a manifest, the state of any one rank serves all ranks, and their number may have changed.
        """
        progress = Progress.restored(state)
        if progress.samples != self._digest:
            raise McapError(
                "The state was saved from a dataset of other samples. Resume with the same recordings in the same "
                "order, and the same rate_hz or index, window and sample_manifest."
            )
        if (progress.seed, progress.layout.kind) != (self._seed, self._layout.kind):
            raise McapError(
                f"The state was saved with seed={progress.seed} and {progress.layout.kind}, but the dataset has "
                f"seed={self._seed} and {self._layout.kind}. Resume with the same."
            )
        self._progress, self._resuming = progress, True
        self._in_workers.fill_(get_worker_info() is not None)
        if self._epoch == _UNSET:
            self._epoch.fill_(progress.epoch)

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker is in no process group.
        return super().__getstate__() | {"_parents_rank": self._rank()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._epoch.share_memory_()
        self._in_workers.share_memory_()

    @property
    def _on_manifest(self) -> bool:
        return self._source.starts is not None

    def _beginning(self) -> Progress:
        return Progress(self._digest, self._layout, self._seat(), self._seed, max(int(self._epoch), 0))

    def _rank(self) -> tuple[int, int]:
        if self._given_rank is None and torch.distributed.is_available() and torch.distributed.is_initialized():
            return torch.distributed.get_rank(), torch.distributed.get_world_size()
        return self._parents_rank or (0, 1)

    def _seat(self) -> Seat:
        worker = get_worker_info()
        return Seat(*self._rank(), *((0, 1) if worker is None else (worker.id, worker.num_workers)))


def _checked_rank(rank: int | None, world_size: int | None) -> tuple[int, int] | None:
    if rank is None and world_size is None:
        return None
    if rank is None or world_size is None:
        raise ValueError("Give both rank and world_size, or neither.")
    rank, world_size = check_count("rank", rank, 0), check_count("world_size", world_size)
    if rank >= world_size:
        raise ValueError(f"rank must be below world_size ({world_size}), not {rank}.")
    return rank, world_size
