"""Finds out which loader and which trainer are reading a dataset.

A loader tells its dataset nothing, and Accelerate and Lightning wrap it without a word. They are on the call stack,
though, whenever they measure the dataset, iterate it, fork its workers or pickle it for them.
"""

from __future__ import annotations

import inspect
from dataclasses import dataclass

from torch.utils.data import DataLoader

_LOADERS = ("torch.utils.data.dataloader", "torchdata.stateful_dataloader.stateful_dataloader")
_ACCELERATE = "accelerate.data_loader"
_LIGHTNING = ("lightning.", "pytorch_lightning.", "lightning_fabric.")
_LIGHTNING_LOOPS = {"fit_loop": True, "training_epoch_loop": True, "evaluation_loop": False}
"""Whether each trains."""


@dataclass(frozen=True)
class Trainer:
    batch_size: int = 1
    accelerate: tuple[int, int] | None = None
    """The process and their number, where Accelerate splits what the dataset gives."""
    dispatches: bool = False
    """Whether it reads in its first process alone, and sends the others their batches."""
    trusts_length: bool = False
    """Lightning ends an epoch after `len(loader)` batches."""
    needs_length: bool = False
    """It validates after the last of those, and so not at all where training gives fewer."""


def find_trainer() -> Trainer | None:
    """None where no loader is calling."""
    batch_size, wrappers, lightning, validates = None, set(), False, None
    frame = inspect.currentframe()
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if module == _ACCELERATE:
            wrappers.add(type(frame.f_locals.get("self")).__name__)
        elif module in _LOADERS and batch_size is None and isinstance(loader := frame.f_locals.get("self"), DataLoader):
            batch_size = loader.batch_size or 1
        elif module.startswith(_LIGHTNING):
            lightning, loop = True, module.partition(".loops.")[2]
            if validates is None and loop in _LIGHTNING_LOOPS and "self" in frame.f_locals:
                validates = _LIGHTNING_LOOPS[loop] and frame.f_locals["self"].trainer.enable_validation
        frame = frame.f_back
    if not wrappers & {"DataLoaderDispatcher", "DataLoaderShard", "IterableDatasetShard"}:
        return (
            None if batch_size is None else Trainer(batch_size, trusts_length=lightning, needs_length=bool(validates))
        )
    from accelerate import PartialState

    state = PartialState()
    return Trainer(batch_size or 1, (state.process_index, state.num_processes), "DataLoaderDispatcher" in wrappers)
