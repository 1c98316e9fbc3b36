"""What the two datasets have in common."""

from __future__ import annotations

import gc
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import cloudpickle
from torch.utils.data import get_worker_info

from daft_mcap.argument_checks import check_count
from daft_mcap.runtime import per_process
from daft_mcap.samples.opening import Sampling
from daft_mcap.scan.arguments import ScanOptions
from daft_mcap.scan.episodes import Paths, list_paths
from daft_mcap.torch.building import building, packed
from daft_mcap.torch.checkpoint import VERSION
from daft_mcap.torch.collation import collatable, irregular_columns, sendable
from daft_mcap.torch.manifest import SampleManifest
from daft_mcap.torch.sharding.layout import BlockLayout, choose_layout
from daft_mcap.torch.sharding.shuffles import Shuffle
from daft_mcap.torch.shared_state import SharedState
from daft_mcap.torch.source import DatasetSource, Sample
from daft_mcap.video.cache import FrameCache

Transform = Callable[[Sample], Any]


@per_process
def freeze_worker_heap() -> None:
    """Hides what a worker has imported from its garbage collector, whose full passes over PyTorch take 0.1 s each."""
    if get_worker_info() is not None:
        gc.freeze()


class SampleDataset:
    _source: DatasetSource
    _opened: DatasetSource
    """With every tick of every episode, whatever the indexes or a manifest say."""
    _transform: Transform | None
    _layout: BlockLayout
    _digest: str
    """Of what the samples' numbers mean. Only a dataset with a shuffle has these two."""

    @property
    def skipped_samples(self) -> int:
        """How many samples have turned out to lack a field so far, in this rank and all of its workers."""
        return self._shared.read().skipped

    @property
    def repeated_samples(self) -> int:
        """How many times so far this rank and its workers have given a sample again, to replace a skipped one."""
        return self._shared.read().repeated

    def _open(
        self,
        paths: Paths,
        spans: Paths | None,
        arguments: Sampling,
        options: ScanOptions,
        include_times: bool,
        transform: Transform | None,
        manifest: SampleManifest | None,
        cache: FrameCache | None,
        max_row_bytes: int,
        shuffle: Shuffle | None = None,
    ) -> None:
        if not isinstance(include_times, bool):
            raise TypeError(f"include_times must be True or False, not {include_times!r}.")
        if transform is not None and not callable(transform):
            raise TypeError(f"transform must be a function of one sample, not {transform!r}.")
        if not isinstance(manifest, SampleManifest | None):
            raise TypeError(
                f"sample_manifest must be a SampleManifest, as SampleManifest.load gives, not {manifest!r}."
            )
        if not isinstance(cache, FrameCache | None):
            raise TypeError(f"cache must be a FrameCache, such as FrameCache() or FrameCache(folder), not {cache!r}.")
        max_row_bytes = check_count("max_row_bytes", max_row_bytes)
        listing = list_paths(paths, options, spans=spans)
        with building(listing, arguments) as builder:
            source = replace(builder.bound(arguments, listing.open(), include_times, max_row_bytes), frame_cache=cache)
            opened, source = builder.numbered(source, covers=manifest is None)
            source = source if manifest is None else manifest._applied_to(opened)
            if shuffle is not None:
                decoder_bytes = partial(source.decoder_bytes, builder.findings)
                self._layout = choose_layout(shuffle, len(source.index), source.profile, decoder_bytes)
        if shuffle is not None:
            self._digest = source.digest(VERSION)
        self._opened, self._source = packed([opened, source])
        self._source.cache, self._source.reuse  # noqa: B018  Made before there are workers.
        self._transform, self._shared = transform, SharedState()
        self._irregular = irregular_columns(source.catalog.columns)

    def _finish(self, sample: Sample, processes: int | None = None) -> Any:
        """`processes` are those to which Accelerate sends the batches, where it does."""
        given = sample if self._transform is None else self._transform(sample)
        if processes is not None:
            given = sendable(given, widen=processes > 1)
        # With a cache, fresh shared memory for each batch would cost more than all the rest.
        return collatable(given, self._irregular, processes is not None, pooled=self._source.frame_cache is not None)

    def __getstate__(self) -> dict[str, Any]:
        # Spawned workers get the dataset through `pickle`, which refuses a lambda in a field or as the transform.
        state = dict(vars(self))
        own = {name: state.pop(name) for name in ("_source", "_opened", "_transform", "_loaded") if name in state}
        return state | {"_source": cloudpickle.dumps(own)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state | cloudpickle.loads(state["_source"]))
