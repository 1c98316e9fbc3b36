"""Lends landmarkers to threads. Daft's threads keep no thread-local state between calls."""

from __future__ import annotations

import threading
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from daft_mcap.annotate.hand_tracking.landmarker import Landmarker
from daft_mcap.annotate.hand_tracking.model import default_model
from daft_mcap.errors import McapError

_idle: defaultdict[str | None, list[Landmarker]] = defaultdict(list)
_lock = threading.Lock()


@contextmanager
def borrow_landmarker(model_path: str | None) -> Iterator[Landmarker]:
    with _lock:
        landmarker = _idle[model_path].pop() if _idle[model_path] else load_landmarker(model_path)
    yield landmarker
    _idle[model_path].append(landmarker)


def load_landmarker(model_path: str | None) -> Landmarker:
    try:
        task = default_model() if model_path is None else Path(model_path).read_bytes()
    except OSError as error:
        raise McapError(f"{error.strerror}. Every worker needs the hand model there.", path=error.filename) from error
    try:
        return Landmarker(task)
    except (zipfile.BadZipFile, zlib.error, KeyError, RuntimeError, ValueError) as error:
        raise McapError(
            f"this is no hand model ({error}). Pass a hand_landmarker.task as model_path.", path=model_path
        ) from error
