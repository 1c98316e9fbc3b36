"""Loads MediaPipe's hand model: from the user's file, the cache or its makers."""

from __future__ import annotations

import hashlib
import os
import urllib.request
import zipfile
import zlib
from http.client import HTTPException
from pathlib import Path

from daft_mcap.annotate.hand_tracking.landmarker import Landmarker
from daft_mcap.errors import McapError, reason_of
from daft_mcap.runtime import lock
from daft_mcap.storage.local import LocalFolder

URL = "https://storage.googleapis.com/mediapipe-models/hand_landmarker/hand_landmarker/float16/1/hand_landmarker.task"
SHA256 = "fbc2a30080c3c557093b5ddfc334698132eb341044ccee322ccf8bcf3607cde1"

_MAX_BYTES = 64 << 20


def load_landmarker(model_path: str | None) -> Landmarker:
    try:
        with lock("hand_model"):  # One thread downloads, and the others find its copy.
            task = default_model() if model_path is None else Path(model_path).read_bytes()
    except OSError as error:
        raise McapError(f"{error.strerror}. Every worker needs the hand model there.", path=error.filename) from error
    try:
        return Landmarker(task)
    except (zipfile.BadZipFile, zlib.error, KeyError, RuntimeError, ValueError) as error:
        raise McapError(
            f"this is no hand model ({error}). Pass a hand_landmarker.task as model_path.", path=model_path
        ) from error


def default_model(url: str = URL, sha256: str = SHA256) -> bytes:
    """The model's bytes. The cached copy is checked as a download is, and replaced if it is damaged."""
    cached = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "daft-mcap" / "hand_landmarker.task"
    if cached.is_file() and hashlib.sha256(model := cached.read_bytes()).hexdigest() == sha256:
        return model
    way_out = f"Download it yourself, and pass it as model_path or save it as {cached}."
    try:
        with urllib.request.urlopen(url, timeout=60) as response:
            model = response.read(_MAX_BYTES)
    except (OSError, HTTPException) as error:
        raise McapError(f"The hand model cannot be downloaded from {url} ({error}). {way_out}") from error
    if (found := hashlib.sha256(model).hexdigest()) != sha256:
        raise McapError(f"The hand model from {url} has SHA-256 {found}, not {sha256}, so it was not used. {way_out}")
    try:
        LocalFolder(str(cached.parent)).put(cached.name, model)
    except McapError as error:
        raise McapError(
            f"the hand model cannot be saved there ({reason_of(error)}). Set XDG_CACHE_HOME, or pass model_path.",
            path=cached,
        ) from error
    return model
