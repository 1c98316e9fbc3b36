"""`Mixture`."""

from __future__ import annotations

import hashlib
import sys
import warnings
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from copy import deepcopy
from dataclasses import astuple, dataclass, field, replace
from fractions import Fraction
from typing import Any

import numpy as np
from torch.utils.data import IterableDataset, get_worker_info

from daft_mcap.argument_checks import check_count, check_number
from daft_mcap.errors import McapError, McapWarning
from daft_mcap.torch.blocks import read_block
from daft_mcap.torch.checkpoint import from_state, to_state
from daft_mcap.torch.collation import collatable, sendable
from daft_mcap.torch.dataset import freeze_worker_heap
from daft_mcap.torch.epoch import read_epoch
from daft_mcap.torch.iterable import McapIterableDataset
from daft_mcap.torch.missing import Replacements
from daft_mcap.torch.padding import Padding
from daft_mcap.torch.sharding.mixture import FixedQuota, SourceOrder, worker_stretch
from daft_mcap.torch.sharding.partition import Quota, WorkerRank
from daft_mcap.torch.sharding.progress import Progress
from daft_mcap.torch.shared_state import SharedState
from daft_mcap.torch.source import Sample

VERSION = 1

_MOST_EXAMPLES = 64


@dataclass
class MixtureProgress:
    epoch: int
    worker: WorkerRank
    quota: Quota
    drawn: int = 0
    passes: dict[str, Progress] = field(default_factory=dict)
    """Of each source that has begun, the pass that it is in."""


class Mixture(IterableDataset[Any]):
    """The samples of several datasets, mixed in set shares, split over ranks and `DataLoader` workers.

    A sample has its dataset's name as `source`. Vectors are padded with zeros to the widest, and `width:<name>` gives
    the true width. A field that a source lacks is zeros, or empty text, with a false mask; a column of an episode
    table that it lacks is None. Each dataset's `transform` runs before that.

    Each dataset keeps its own shuffle, and gives all of its samples before it repeats one, across epochs too. Every
    rank gives as many batches. The ranks are those of the datasets: as `torch.distributed` has them, by default.

    Args:
        datasets: `McapIterableDataset`s, by name.
        weights: Each one's share of the samples, by name, on any scale. By default the datasets' sizes.
        samples_per_epoch: Of all ranks together. By default the sum of the datasets' sizes.
        seed: With the epoch and the datasets' own seeds, it decides the order. It must be the same on every rank.
    """

    def __init__(
        self,
        datasets: Mapping[str, McapIterableDataset],
        weights: Mapping[str, float] | None = None,
        *,
        samples_per_epoch: int | None = None,
        seed: int = 0,
    ) -> None:
        self._datasets = _checked_datasets(datasets)
        sizes = {name: len(dataset._source.index) for name, dataset in self._datasets.items()}
        self._weights = _checked_weights(sizes if weights is None else weights, sizes)
        total = sum(sizes.values()) if samples_per_epoch is None else samples_per_epoch
        self._total, self._seed = check_count("samples_per_epoch", total), check_count("seed", seed, 0)
        fields = [item for dataset in datasets.values() for item in dataset._source.sampler.fields.items()]
        _warn_of_joint_order(self._datasets)
        varying = {name for name, bound in fields if bound.shape is None}
        self._padding = Padding.of({name: _example(dataset) for name, dataset in self._datasets.items()}, varying)
        self._irregular = self._padding.irregular.union(*(dataset._irregular for dataset in datasets.values()))
        sources = [(name, one._digest, one._seed, one._layout.kind) for name, one in self._datasets.items()]
        identity = sources, [weight.as_integer_ratio() for weight in self._weights], self._total, self._seed
        self._digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:16]
        self._shared = SharedState()
        self._progress: MixtureProgress | None = None
        self._loaded: MixtureProgress | None = None
        self._loaded_in_worker = False

    def __len__(self) -> int:
        """This rank's samples in a whole epoch."""
        begun = self._beginning(0)
        return self._total // (begun.worker.world_size * begun.quota.processes) * begun.quota.processes

    def __iter__(self) -> Iterator[Any]:
        freeze_worker_heap()
        trainer, progress = self._any_dataset._trainer(), self._begin()
        self._progress = progress
        if trainer.dispatches and trainer.accelerate and trainer.accelerate[0]:
            return iter(())
        samples = self._read(progress)
        if trainer.dispatches:
            samples = (sendable(sample, widen=progress.quota.processes > 1) for sample in samples)
        pooled = any(dataset._source.frame_cache is not None for dataset in self._datasets.values())
        return (collatable(sample, self._irregular, trainer.dispatches, pooled) for sample in samples)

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
        self._shared.check_knows_progress("mixture")
        progress = self._progress or self._beginning(self._shared.read().epoch)
        return {
            "version": VERSION,
            "mixture": self._digest,
            "epoch": progress.epoch,
            "worker": list(astuple(progress.worker)),
            "quota": list(astuple(progress.quota)),
            "drawn": progress.drawn,
            "passes": {name: to_state(replace(own, quota=None)) for name, own in progress.passes.items()},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next iteration the rest of the saved epoch, in the saved order. Each rank loads its own."""
        try:
            if (digest := state["mixture"]) and state["version"] > VERSION:
                raise McapError(
                    f"The mixture's state has format {state['version']}, and this release reads up to {VERSION}. "
                    "Upgrade daft-mcap."
                )
            passes = {name: from_state(own) for name, own in state["passes"].items()}
            worker, quota = WorkerRank(*state["worker"]), Quota(*state["quota"])
            progress = MixtureProgress(state["epoch"], worker, quota, state["drawn"], passes)
        except (KeyError, TypeError):
            raise ValueError(
                "This is not what Mixture.state_dict gives. A loader's state goes to the loader."
            ) from None
        if digest != self._digest:
            raise McapError(
                "The state was saved from another mixture. Resume with the same datasets, shuffles, weights, "
                "samples_per_epoch and seeds."
            )
        self._progress = self._loaded = progress
        self._loaded_in_worker = get_worker_info() is not None
        if not self._loaded_in_worker:
            self._shared.resume_next_pass()

    @property
    def _any_dataset(self) -> McapIterableDataset:
        """All know the same of the rank and the trainer, also in a spawned worker."""
        return next(iter(self._datasets.values()))

    def _beginning(self, epoch: int) -> MixtureProgress:
        trainer = self._any_dataset._trainer()
        quota = self._any_dataset._quota(trainer) or Quota(trainer.batch_size)
        return MixtureProgress(epoch, self._any_dataset._worker(trainer), quota)

    def _begin(self) -> MixtureProgress:
        (epoch, resumes), loaded, self._loaded = self._shared.begin(), self._loaded, None
        if loaded is None or not (resumes or self._loaded_in_worker):
            return self._beginning(epoch)
        self._shared.go_on_after(loaded.epoch)
        fresh = self._beginning(loaded.epoch)
        if loaded.worker == fresh.worker:
            return deepcopy(loaded)
        if loaded.drawn or loaded.worker.num_workers > 1:
            raise McapError(
                f"The state is that of {_named(loaded.worker)}, but this is {_named(fresh.worker)}. Give each rank its "
                "own state, through torchdata's StatefulDataLoader, with the same world_size and num_workers."
            )
        return fresh

    def _read(self, progress: MixtureProgress) -> Iterator[Sample]:
        """Whenever a sample is given, `progress` already counts it."""
        stretch = worker_stretch(self._total, progress.quota, progress.worker, progress.epoch)
        order, names = SourceOrder(self._weights, stretch, self._seed), list(self._datasets)
        positions = zip(names, order.positions_after(0), order.positions_after(progress.drawn), strict=True)
        with ExitStack() as stack:
            streams = [stack.enter_context(closing(self._passes(*own, progress))) for own in positions]
            for number in order.after(progress.drawn):
                sample = _transformed(self._datasets[names[number]], next(streams[number]))
                progress.drawn += 1
                yield self._padding(names[number], sample)

    def _passes(self, name: str, own: range, left: range, progress: MixtureProgress) -> Generator[Sample, None, None]:
        """The samples at the positions that are `left` of a worker's `own`, on the line of one source's passes."""
        dataset = self._datasets[name]
        size, seed = len(dataset._source.index), (self._seed << 32) + dataset._seed
        for number in range(left.start // size, -(-left.stop // size)):
            begun = progress.passes.get(name)
            if begun is None or begun.epoch != number:
                begun = Progress(dataset._digest, dataset._layout, progress.worker, seed, number)
            first, stop = max(own.start - number * size, 0), min(own.stop - number * size, size)
            progress.passes[name] = replace(begun, quota=FixedQuota(1, filled_alone=True, first=first, stop=stop))
            yield from read_epoch(dataset._source, progress.passes[name], dataset._most_skipped, dataset._shared)


def _transformed(dataset: McapIterableDataset, sample: Sample) -> Any:
    return sample if dataset._transform is None else dataset._transform(sample)


def _example(dataset: McapIterableDataset) -> Any:
    """A sample with as many of the fields as can be found. Only a sample shows what the transform makes of it."""
    source = dataset._source
    example: Sample = {}
    for number in dict.fromkeys(np.linspace(0, len(source.index) - 1, _MOST_EXAMPLES, dtype=np.int64).tolist()):
        _, sample = next(read_block(source, int(source.index.episodes(number)), np.array([number])))
        example = sample | {key: value for key, value in example.items() if value is not None}
        if all(example[name] is not None for name in source.sampler.fields):
            break
    return _transformed(dataset, Replacements(SharedState()).whole(source, number, example))


def _warn_of_joint_order(datasets: Mapping[str, McapIterableDataset]) -> None:
    """A recording's order is its driver's, so robots of one kind may differ. A transform may well set that right."""
    first: dict[tuple[str, frozenset[str]], tuple[str, tuple[str, ...]]] = {}
    for source, dataset in datasets.items():
        for name, bound in dataset._source.sampler.fields.items():
            if bound.names and dataset._transform is None:
                other, names = first.setdefault((name, frozenset(bound.names)), (source, bound.names))
                if names != bound.names:
                    warnings.warn(
                        f"{name!r} has the same joints in {other!r} and {source!r}, but in another order, and a "
                        f"Mixture goes by position. Give both fields names={list(names)}.",
                        McapWarning,
                        stacklevel=3,
                    )


def _named(worker: WorkerRank) -> str:
    return f"worker {worker.id} of {worker.num_workers} in rank {worker.rank} of {worker.world_size}"


def _checked_datasets(datasets: object) -> dict[str, McapIterableDataset]:
    rule = "datasets must be a dict of names and McapIterableDatasets"
    if not isinstance(datasets, Mapping):
        raise TypeError(f"{rule}, not a {type(datasets).__name__}.")
    if not datasets:
        raise ValueError(f"{rule}, but it is empty.")
    for name, dataset in datasets.items():
        if not isinstance(name, str) or not isinstance(dataset, McapIterableDataset):
            raise TypeError(f"{rule}, but {name!r} is a {type(dataset).__name__}.")
        if not len(dataset._source.index):
            raise ValueError(f"The dataset {name!r} has no sample. Leave it out.")
    if len({dataset._given_rank for dataset in datasets.values()}) > 1:
        raise ValueError("The datasets differ in rank or world_size. Give all the same, or none.")
    # Ranks must agree on the order, however each built its dict.
    return dict(sorted(datasets.items()))


def _checked_weights(weights: object, sizes: Mapping[str, int]) -> list[Fraction]:
    if not isinstance(weights, Mapping):
        raise TypeError(f"weights must be a dict with a number for each of {list(sizes)}, not {weights!r}.")
    if weights.keys() != sizes.keys():
        raise ValueError(f"weights has {list(weights)}, but the datasets are {list(sizes)}. Give each a weight.")
    exact = [Fraction(check_number(f"The weight of {name!r}", weights[name], 0, sys.float_info.max)) for name in sizes]
    if not any(exact):
        raise ValueError("Every weight is 0. At least one dataset must give samples.")
    return exact
