"""How to reach remote stores."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class StorageOptions:
    """Credentials and endpoints. Hashable and picklable; its repr shows no secret."""
