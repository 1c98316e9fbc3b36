"""Names this process's temporary files, so that they can be removed when it ends without unwinding."""

from __future__ import annotations

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

TEMPORARY_PREFIX = f"daft-mcap-{os.urandom(6).hex()}-"


def remove_temporary_files() -> None:
    for path in Path(tempfile.gettempdir()).glob(f"{TEMPORARY_PREFIX}*"):
        with suppress(OSError):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
