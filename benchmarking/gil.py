"""The share of a process's CPU time that holds the GIL.

Samples are taken by CPU time, in every thread, Python's or not. So a thread that holds the GIL while it waits for a
core is not counted, as it is by a profiler that looks from outside, and the share is the same on a busy machine.
"""

from __future__ import annotations

import ctypes
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_PERIOD_S = 0.001
"""The kernel rounds it up to its own tick."""


class GilSampler:
    """Making one compiles its signal handler, with `cc`."""

    def __init__(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            source, library = Path(__file__).with_suffix(".c"), f"{folder}/gil.so"
            subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", library, source], check=True)
            self._library = ctypes.CDLL(library)

    @contextmanager
    def sampling(self) -> Iterator[None]:
        self._library.count_ticks(ctypes.pythonapi.PyGILState_Check)
        signal.setitimer(signal.ITIMER_PROF, _PERIOD_S, _PERIOD_S)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)

    def ticks(self) -> dict[str, float]:
        """Of the last sampling."""
        held, free = (ctypes.c_long.in_dll(self._library, f"ticks_{how}_gil").value for how in ("with", "without"))
        return {"gil_ticks": held, "ticks": held + free, "gil_share": held / max(1, held + free)}
