"""`PooledCollator`."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar
from uuid import uuid4
from weakref import WeakValueDictionary

import torch
from torch.utils.data import default_collate, get_worker_info
from torch.utils.data._utils.collate import collate, default_collate_fn_map

from daft_mcap.argument_checks import check_count
from daft_mcap.runtime.buffers import borrowed
from daft_mcap.torch.yuv import Yuv420Frame, stacked

_SMALL_BYTES = 128 << 10
_HEADER_BYTES = 64


@dataclass
class _Slot:
    """Shared memory. Its first byte is set while the training process has it, and `held` while the worker does."""

    name: tuple[str, int, int]
    """The collator, the worker, and the slot's number there."""
    memory: torch.Tensor
    held: bool = False

    def __post_init__(self) -> None:
        self.sent = self.memory.numpy()[:1]
        self.sent[0] = 0

    def fits(self, size: int) -> bool:
        return not self.held and size <= len(self.memory) - _HEADER_BYTES < 2 * size and not self.sent[0]


class _Outgoing(torch.Tensor):
    """A worker's batch with its own way to the training process. Operations on it give plain tensors."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return self.clone()


class _Inline(_Outgoing):
    """Small enough that its bytes cost less to send than a handle to shared memory."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _from_bytes, (self.detach().flatten().view(torch.uint8).numpy().tobytes(), self.dtype, self.shape)


def _from_bytes(data: bytes, dtype: torch.dtype, shape: torch.Size) -> torch.Tensor:
    return torch.frombuffer(bytearray(data), dtype=dtype).view(shape).clone()


class _Lent(_Outgoing):
    """In a slot, so that it arrives without a copy."""

    slot: _Slot

    def __reduce_ex__(self, protocol: Any) -> Any:
        memory = self.slot.memory
        if self.slot.sent[0] or not self.is_contiguous() or self.data_ptr() != memory.data_ptr() + _HEADER_BYTES:
            return torch.as_tensor, (self.clone(),)
        self.slot.sent[0] = 1
        return _received, (self.slot.name, memory, self.dtype, self.shape)


def _received(name: tuple[str, int, int], memory: torch.Tensor, dtype: torch.dtype, shape: torch.Size) -> torch.Tensor:
    # While a slot stays mapped here, PyTorch hands back the same mapping, whose pages need no faulting in.
    if memory.is_shared() and (collator := PooledCollator._instances.get(name[0])) is not None:
        collator._mapped[name] = memory
    header, process = memory.numpy()[:1], os.getpid()

    def give_back() -> None:
        # A process that was forked from this one lets go only of its own copy of the batch.
        if os.getpid() == process:
            header[0] = 0

    return _batch_in(memory, dtype, shape, give_back)


def _batch_in(
    memory: torch.Tensor, dtype: torch.dtype, shape: torch.Size, give_back: Callable[[], None]
) -> torch.Tensor:
    body = memory.numpy()[_HEADER_BYTES : _HEADER_BYTES + shape.numel() * dtype.itemsize]
    return torch.from_numpy(borrowed(body, give_back)).view(dtype).view(shape)


class PooledCollator:
    """A `collate_fn` like `Yuv420Collator`, whose workers reuse the shared memory of their large tensors.

    PyTorch's default takes fresh shared memory for every batch, which for pictures can cost as much as decoding them.
    Memory is reused only when no tensor or array in the training process refers to it, so batches may be kept.

    Args:
        max_pool_bytes: The shared memory that each worker keeps. Past it, batches take fresh memory.
    """

    _instances: ClassVar[WeakValueDictionary[str, PooledCollator]] = WeakValueDictionary()
    """By name, so that a batch finds its collator in the training process."""

    def __init__(self, max_pool_bytes: int = 512 << 20) -> None:
        self._most, self._name = check_count("max_pool_bytes", max_pool_bytes, 0), uuid4().hex
        self._slots: list[_Slot] = []
        self._mapped: dict[tuple[str, int, int], torch.Tensor] = {}
        self._instances[self._name] = self

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_slots": [], "_mapped": {}}

    def __call__(self, samples: Sequence[Any]) -> Any:
        stackers: dict[Any, Any] = {
            **default_collate_fn_map,
            torch.Tensor: lambda tensors, **_: self._stack(tensors),
            int: lambda numbers, **_: torch.tensor(numbers).as_subclass(_Inline if get_worker_info() else torch.Tensor),
            Yuv420Frame: lambda frames, **_: stacked(frames, self._stack),
        }
        return collate(samples, collate_fn_map=stackers)

    def _stack(self, tensors: Sequence[torch.Tensor]) -> torch.Tensor:
        first = tensors[0]
        plain = all(
            type(one) is torch.Tensor
            and (one.is_cpu and one.layout == torch.strided and not (one.requires_grad or one.is_nested))
            and (one.dtype, one.shape) == (first.dtype, first.shape)
            for one in tensors
        )
        worker, size = get_worker_info(), len(tensors) * first.nbytes if plain else 0
        if worker is not None and 0 < size < _SMALL_BYTES:
            return torch.stack(list(tensors)).as_subclass(_Inline)
        if worker is None or not size or (slot := self._free_slot(size, worker.id)) is None:
            batch: torch.Tensor = default_collate(list(tensors))
            return batch
        slot.held, shape = True, torch.Size((len(tensors), *first.shape))
        out = _batch_in(slot.memory, first.dtype, shape, lambda: setattr(slot, "held", False))
        lent = torch.stack(list(tensors), out=out).as_subclass(_Lent)
        lent.slot = slot
        return lent

    def _free_slot(self, size: int, worker: int) -> _Slot | None:
        # A forked worker inherits the mappings of the workers before it.
        self._mapped.clear()
        if slot := next((slot for slot in self._slots if slot.fits(size)), None):
            return slot
        if sum(len(slot.memory) for slot in self._slots) + size > self._most:
            return None
        # As `default_collate` does. `share_memory_` would first fill as much private memory, and copy it.
        memory = torch.empty(0, dtype=torch.uint8).set_(torch.UntypedStorage._new_shared(_HEADER_BYTES + size))
        self._slots.append(_Slot((self._name, worker, len(self._slots)), memory))
        return self._slots[-1]
