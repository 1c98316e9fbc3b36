"""A hand model for tests and benchmarks, made from the two networks in its makers' own wheel on PyPI."""

from __future__ import annotations

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from benchmarking.harness import ROOT

_NETWORKS = {
    "hand_detector.tflite": "mediapipe/modules/palm_detection/palm_detection_full.tflite",
    "hand_landmarks_detector.tflite": "mediapipe/modules/hand_landmark/hand_landmark_full.tflite",
}


def hand_model() -> Path:
    model = ROOT / ".cache" / "models" / "hand_landmarker.task"
    if not model.exists():
        model.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=model.parent) as folder:
            download = ["download", "--quiet", "--no-deps", "--only-binary=:all:", "--python-version=3.11"]
            subprocess.run([sys.executable, "-m", "pip", *download, "-d", folder, "mediapipe==0.10.21"], check=True)
            (wheel,) = Path(folder).glob("*.whl")
            with zipfile.ZipFile(wheel) as source, zipfile.ZipFile(Path(folder, "task"), "w") as bundle:
                for name, member in _NETWORKS.items():
                    bundle.writestr(name, source.read(member))
            Path(folder, "task").replace(model)
    return model
