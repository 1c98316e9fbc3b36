"""Finds the hands in pictures, with MediaPipe's HandLandmarker."""

from __future__ import annotations

import atexit
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from daft_mcap.annotate.hand_model import default_model
from daft_mcap.dataframe.footage import Footage, rgb_frames
from daft_mcap.errors import McapError, MissingExtraError, import_extra

_SYSTEM_LIBRARIES = "On Debian or Ubuntu, run: apt-get install libegl1 libgles2 libgl1 libglib2.0-0 libxcb1"


@dataclass(frozen=True)
class HandOptions:
    model_path: str | None = None
    max_hands: int = 2
    min_confidence: float = 0.5


@dataclass(frozen=True)
class Hand:
    handedness: str
    confidence: float
    kp2d: list[tuple[float, float]]
    kp3d: list[tuple[float, float, float]]


def find_hands(footage: Footage, options: HandOptions) -> list[list[Hand]]:
    """The hands in each frame. Every frame is searched afresh, so that no result depends on what came before it."""
    frames = rgb_frames(footage)
    if not frames.size:
        return [[] for _ in frames]
    with _borrowed(options) as landmarker:
        return [_detect(landmarker, frame) for frame in frames]


def _detect(landmarker: Any, frame: np.ndarray) -> list[Hand]:
    import mediapipe

    found = landmarker.detect(mediapipe.Image(mediapipe.ImageFormat.SRGB, np.ascontiguousarray(frame)))
    height, width = frame.shape[:2]
    return [
        Hand(
            side.category_name.lower(),
            side.score,
            [(point.x * width, point.y * height) for point in picture],
            [(point.x, point.y, point.z) for point in world],
        )
        for (side, *_), picture, world in zip(
            found.handedness, found.hand_landmarks, found.hand_world_landmarks, strict=True
        )
    ]


# A landmarker serves one call at a time. Daft's threads keep no thread-local state between calls, hence a pool.
_idle: defaultdict[HandOptions, list[Any]] = defaultdict(list)
_lock = threading.Lock()


@contextmanager
def _borrowed(options: HandOptions) -> Iterator[Any]:
    with _lock:
        landmarker = _idle[options].pop() if _idle[options] else load_landmarker(options)
    yield landmarker
    _idle[options].append(landmarker)


@atexit.register
def _close_idle() -> None:
    # Left to the interpreter's last collection, a landmarker prints a traceback.
    for landmarkers in _idle.values():
        while landmarkers:
            landmarkers.pop().close()


def import_mediapipe() -> ModuleType:
    try:
        return import_extra("mediapipe", "hands")
    except MissingExtraError:
        raise
    except ImportError as error:
        raise McapError(f"MediaPipe cannot be imported ({error}). {_SYSTEM_LIBRARIES}") from error


def load_landmarker(options: HandOptions) -> Any:
    tasks = import_mediapipe().tasks
    try:
        model = default_model() if options.model_path is None else Path(options.model_path).read_bytes()
    except OSError as error:
        raise McapError(f"{error.strerror}. Every worker needs the hand model there.", path=error.filename) from error
    try:
        return tasks.vision.HandLandmarker.create_from_options(
            tasks.vision.HandLandmarkerOptions(
                tasks.BaseOptions(model_asset_buffer=model),
                running_mode=tasks.vision.RunningMode.IMAGE,
                num_hands=options.max_hands,
                min_hand_detection_confidence=options.min_confidence,
                min_hand_presence_confidence=options.min_confidence,
            )
        )
    except OSError as error:
        raise McapError(f"MediaPipe cannot start ({error}). {_SYSTEM_LIBRARIES}") from error
    except (RuntimeError, ValueError) as error:
        raise McapError(
            f"MediaPipe cannot load it ({error}). Pass a hand_landmarker.task as model_path.", path=options.model_path
        ) from error
