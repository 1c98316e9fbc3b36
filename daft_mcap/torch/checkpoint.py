"""How far a worker is in its epoch, and the stored form of that."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from daft_mcap.errors import McapError
from daft_mcap.torch.layout import BlockLayout
from daft_mcap.torch.sharding.partition import Quota, WorkerRank

VERSION = 2


@dataclass
class Progress:
    """`draws` include skipped samples. For each strand, `places` is where its open block begins, and `taken` how many
    samples have come from that. On a manifest, those and the round follow from `draws`, which is the same on all ranks.
    """

    samples: str
    """The digest of what the numbers mean."""
    layout: BlockLayout
    seat: WorkerRank
    seed: int
    epoch: int
    quota: Quota | None = None
    earlier: list[list[int]] = field(default_factory=list)
    draws: int = 0
    round: int = 0
    turn: int = 0
    places: list[int] = field(default_factory=list)
    taken: list[int] = field(default_factory=list)
    stage: int = 0
    """Past 0, the worker has read its own share, and the draws are of what fills its quota."""
    given: int = 0
    """The samples of all stages that were not skipped."""

    def next_stage(self) -> None:
        self.stage, self.draws = self.stage + 1, 0

    def stored(self) -> dict[str, Any]:
        return {"version": VERSION, **asdict(self)}

    @staticmethod
    def restored(state: Mapping[str, Any]) -> Progress:
        try:
            if state["version"] > VERSION:
                raise McapError(
                    f"The dataset's state has format {state['version']}, and this release reads up to {VERSION}. "
                    "Upgrade daft-mcap."
                )
            parts = {name: value for name, value in state.items() if name != "version"}
            parts["quota"] = parts.get("quota") and Quota(**parts["quota"])
            return Progress(layout=BlockLayout(**parts.pop("layout")), seat=WorkerRank(**parts.pop("seat")), **parts)
        except (KeyError, TypeError):
            raise ValueError(
                "This is not what McapIterableDataset.state_dict gives. A loader's state goes to the loader."
            ) from None

    def moved_to(self, seat: WorkerRank, on_manifest: bool) -> Progress | None:
        """A copy that goes on in a seat, which may be of another job. None where the epoch can simply begin there."""
        old = self.seat
        if not (self.draws or self.stage or self.earlier):
            if (old.ranks, old.workers) == (seat.ranks, seat.workers):
                return replace(self, seat=seat)
            # The rank's other workers may have begun, and this one must then split what is left as they do.
            if not (on_manifest and old.workers == seat.workers > 1):
                return None
        if (old.worker, old.workers) != (seat.worker, seat.workers):
            raise McapError(
                f"The state is that of worker {old.worker} of {old.workers}, but this is worker {seat.worker} of "
                f"{seat.workers}. Resume through torchdata's StatefulDataLoader, with the same num_workers."
            )
        if old != seat and not on_manifest:
            raise McapError(
                f"The state is that of rank {old.rank} of {old.ranks}, but this is rank {seat.rank} of {seat.ranks}. "
                "Give each rank its own state. Only a dataset with a sample_manifest can resume on other ranks."
            )
        if old.ranks != seat.ranks:
            earlier = [*self.earlier, [old.ranks, self.draws]]
            return Progress(self.samples, self.layout, seat, self.seed, self.epoch, self.quota, earlier)
        return replace(self, seat=seat, places=list(self.places), taken=list(self.taken))
