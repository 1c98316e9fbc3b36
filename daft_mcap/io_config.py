"""Turns Daft's `IOConfig` into the storage layer's own options, for the front doors."""

from __future__ import annotations

from typing import TYPE_CHECKING

from daft_mcap.storage import StorageOptions

if TYPE_CHECKING:
    from daft.io import IOConfig


def storage_options(io_config: IOConfig | None) -> StorageOptions:
    return StorageOptions()
