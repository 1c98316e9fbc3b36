"""Carries samples through Accelerate's dispatcher, which joins, sends and slices nothing but tensors in mappings."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils.collate import default_collate_fn_map

_KEY = "utf-8"
_WIDTH = 4096
"""Batches are joined end to end, so all have one width."""
_PADDING = b"\xff"
# Gloo and NCCL know none of these.
_WIDER = {torch.uint16: torch.int32, torch.int16: torch.int32, torch.uint32: torch.int64}


class _Text(str):
    """Plain text to any collator but PyTorch's, which makes a `TextBatch` of it."""

    __slots__ = ()


@Mapping.register
class TextBatch(Sequence[str]):
    """A sequence of strings to its user, and a mapping of one tensor to Accelerate."""

    def __init__(self, parts: Mapping[str, Any]) -> None:
        self._parts = parts

    def keys(self) -> Any:
        return self._parts.keys()

    def items(self) -> Any:
        return self._parts.items()

    def __len__(self) -> int:
        return int(self._parts[_KEY].shape[0])

    def __iter__(self) -> Iterator[str]:
        return (
            row.tobytes().rstrip(_PADDING).decode(errors="surrogatepass") for row in self._parts[_KEY].cpu().numpy()
        )

    def __getitem__(self, which: Any) -> Any:
        return self._parts[which] if isinstance(which, str) else list(self)[which]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | TextBatch) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"TextBatch({self._parts[_KEY] if not torch.is_tensor(self._parts[_KEY]) else list(self)})"


def sendable(value: Any, widen: bool) -> Any:
    """A sample whose text collates to `TextBatch`es. With `widen`, its tensors can pass between processes."""
    if isinstance(value, torch.Tensor) and widen:
        return value.to(_WIDER.get(value.dtype, value.dtype))
    if isinstance(value, str):
        return _Text(value)
    if type(value) is dict:
        return {name: sendable(part, widen) for name, part in value.items()}
    return type(value)(sendable(part, widen) for part in value) if type(value) in (list, tuple) else value


def _collate(texts: Sequence[str], **_: Any) -> TextBatch:
    encoded = [text.encode(errors="surrogatepass") for text in texts]
    if len(longest := max(encoded, key=len)) > _WIDTH:
        raise ValueError(
            f"A sample has text of {len(longest):,} bytes, and at most {_WIDTH:,} pass between Accelerate's processes. "
            "Leave the loader out of accelerator.prepare: the dataset splits itself."
        )
    padded = bytearray().join(text.ljust(_WIDTH, _PADDING) for text in encoded)
    return TextBatch({_KEY: torch.from_numpy(np.frombuffer(padded, np.uint8).reshape(len(texts), _WIDTH))})


default_collate_fn_map[_Text] = _collate
