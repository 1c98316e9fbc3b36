"""A command line as a contender."""

from __future__ import annotations

import subprocess
from collections.abc import Callable


def command(words: list[str]) -> Callable[[], int]:
    return lambda: subprocess.run(words, check=True, stdout=subprocess.DEVNULL).returncode
