"""Rerun's SDK with what its training loader needs, in an environment of its own.

    python -m benchmarking.training.rerun_env    # builds it if need be, and prints its interpreter

It needs `micromamba`: conda-forge has CPU builds of torch and torchvision, where PyPI's take 5 GB. The loader
decodes with its default backend, PyAV, in the release that this package runs on.
"""

from __future__ import annotations

import json
import shlex
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from benchmarking.harness import CACHE
from tests.support.offline import NO_NETWORK

VERSION = "0.47.0"
_HOME = CACHE / "rerun-env"
_CONDA = ["python=3.12", "pytorch=*=cpu*", "torchvision=*=cpu*", "uv"]


def interpreter() -> Path:
    """Builds the environment on the first call, and again when its list of packages changes.

    The interpreter runs with the loopback interface alone, so that the SDK sends no usage data.
    """
    python, done = _HOME / "bin" / "python", _HOME / "done.json"
    install = [_HOME / "bin" / "uv", "pip", "install", "--native-tls", "--compile-bytecode", "--python", python]
    steps = [
        ["micromamba", "create", "--yes", "--quiet", "--prefix", _HOME, "-c", "conda-forge", *_CONDA],
        [*install, f"rerun-sdk[catalog]=={VERSION}", f"av=={version('av')}"],
    ]
    wanted = json.dumps(steps, default=str)
    if not done.exists() or done.read_text() != wanted:
        shutil.rmtree(_HOME, ignore_errors=True)
        CACHE.mkdir(parents=True, exist_ok=True)
        for command in steps:
            subprocess.run(command, check=True, stdout=sys.stderr, cwd=CACHE)
        done.write_text(wanted)
    launcher = _HOME / "bin" / "offline-python"
    launcher.write_text(f'#!/bin/sh\nexec {shlex.join([*NO_NETWORK, str(python)])} "$@"\n')
    launcher.chmod(0o755)
    return launcher


if __name__ == "__main__":
    print(interpreter())
