"""Tells this code from any other, whatever its version number says."""

from __future__ import annotations

import hashlib
from pathlib import Path

import daft_mcap


def release_of(package: Path) -> str:
    """The version and a hash of the source files. It is the same wherever they are installed."""
    digest = hashlib.sha256()
    for file in sorted(package.rglob("[!.]*.py")):
        digest.update(hashlib.sha256(file.read_bytes()).digest())
    return f"{daft_mcap.__version__}+{digest.hexdigest()[:32]}"


# At import, and not at first use: a process that outlives an upgrade must not pass its results off as the new code's.
RELEASE = release_of(Path(daft_mcap.__file__).parent)
