"""Finds MediaPipe's hand model in the cache, or downloads it."""

from __future__ import annotations

import hashlib
import os
import urllib.request
from http.client import HTTPException
from pathlib import Path

from daft_mcap.errors import McapError, reason_of
from daft_mcap.storage.local import LocalFolder

URL = "https://storage.googleapis.com/mediapipe-models/hand_landmarker/hand_landmarker/float16/1/hand_landmarker.task"
SHA256 = "fbc2a30080c3c557093b5ddfc334698132eb341044ccee322ccf8bcf3607cde1"

_MAX_BYTES = 64 << 20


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
