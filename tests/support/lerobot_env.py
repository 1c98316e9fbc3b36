"""The real `lerobot` package, in an environment of its own: the oracle of the tests and the peer of the benchmarks.

    python -m tests.support.lerobot_env    # builds it if need be, and prints its interpreter

It needs `micromamba`: conda-forge has CPU builds of torch, torchvision and torchcodec, where PyPI's take 5 GB.
`lerobot` pins an older `av` than this package needs, so ours lies in a folder beside it, which `environment` can add.
"""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

_PROJECT = Path(__file__).parents[2]
_HOME = (_PROJECT / ".cache").resolve() / "lerobot-env"
_OUR_AV = _HOME / "daft-mcap-av"
_CONDA = ["python=3.12", "pytorch=2.10=cpu*", "torchvision=*=cpu*", "torchcodec=*=cpu*", "uv"]
_PYPI = ["lerobot[dataset]==0.7.1", "torchdata", "foxglove-schemas-protobuf"]
_BRIDGE = "import av, types; av.option = types.SimpleNamespace(Option=object)"
"""`lerobot` names this module, which `av` no longer has, in an annotation that every import of it evaluates."""


def interpreter():
    """Builds the environment on the first call, and again when its list of packages changes."""
    ours = tomllib.loads((_PROJECT / "pyproject.toml").read_text())["project"]["dependencies"]
    python = _HOME / "bin" / "python"
    install = [_HOME / "bin" / "uv", "pip", "install", "--native-tls", "--compile-bytecode", "--python", python]
    steps = {
        "conda": ["micromamba", "create", "--yes", "--quiet", "--prefix", _HOME, "-c", "conda-forge", *_CONDA],
        "pypi": [*install, *_PYPI, *(name for name in ours if not name.startswith("av>"))],
        "av": [*install, "--target", _OUR_AV, f"av=={version('av')}"],
    }
    _HOME.parent.mkdir(exist_ok=True)
    with FileLock(_HOME.with_suffix(".lock")):
        for name, command in steps.items():
            done, wanted = _HOME / f"{name}.done", json.dumps(command, default=str)
            if done.exists() and done.read_text() == wanted:
                continue
            if name == "conda":
                shutil.rmtree(_HOME, ignore_errors=True)
            subprocess.run(command, check=True, stdout=sys.stderr, cwd=_HOME.parent)
            done.write_text(wanted)
        if not (bridge := _OUR_AV / "sitecustomize.py").exists():
            bridge.write_text(_BRIDGE)
    return python


def environment(*, daft_mcap=False):
    """The variables to run the interpreter with: offline, and able to import `tests` and `benchmarking`.

    With `daft_mcap`, this package imports too, and `av` is the release that it needs. LeRobot's
    policies train beside that one, but its encoder needs its own.
    """
    return {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(map(str, [_PROJECT, _OUR_AV] if daft_mcap else [_PROJECT])),
        "HF_HOME": str(_HOME / "huggingface"),
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "DO_NOT_TRACK": "1",
        "SVT_LOG": "1",
    }


if __name__ == "__main__":
    print(interpreter())
