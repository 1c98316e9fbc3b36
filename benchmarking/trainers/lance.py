"""LeRobot's Lance storage: its packages, in a folder of their own beside LeRobot's environment, and its copies."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarking.clips.workloads import cached, paged_in
from tests.support import lerobot_env

VERSION = "0.3.1"
IN_LEROBOT = "`LeRobotDataset` on Lance"
_PACKAGES = [
    f"lerobot-lancedb=={VERSION}",
    "lancedb==0.42.1",
    "lance-namespace==0.13.0",
    "lance-namespace-urllib3-client==0.13.0",
    "deprecation==2.1.0",
]
"""What `lerobot[lancedb-convert]` adds to that environment."""


def packages() -> str:
    def fill(folder: Path) -> None:
        python = lerobot_env.interpreter()
        install = [python.with_name("uv"), "pip", "install", "--native-tls", "--compile-bytecode", "--python", python]
        subprocess.run([*install, "--no-deps", "--target", folder, *_PACKAGES], check=True, stdout=sys.stderr)

    return cached(f"lance {VERSION.replace('.', '_')}", fill)


def converted(name: str, dataset: str) -> str:
    """A LeRobot dataset, as `lerobot-lance-convert` writes it."""

    def fill(folder: Path) -> None:
        environment = lerobot_env.environment()
        environment["PYTHONPATH"] += os.pathsep + packages()
        command = [lerobot_env.interpreter(), "-m", "lerobot_lancedb.convert", "--root", dataset, "--out", folder]
        subprocess.run(command, check=True, env=environment, stdout=sys.stderr)

    return cached(f"{name} lance", fill)


def readers(name: str, dataset: str) -> dict[str, dict[str, Any]]:
    """The arguments of `in_lerobot.opener` for each way to read a dataset: as it is, and from its Lance copy."""
    copy = {"folder": paged_in(converted(name, dataset)), "packages": packages()}
    return {
        "`LeRobotDataset`": {"folder": paged_in(dataset)},
        IN_LEROBOT: copy,
        "`LanceDBDataset`": copy | {"by_lancedb": True},
    }
