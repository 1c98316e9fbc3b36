"""Keeps a second job out of an output folder."""

from __future__ import annotations

import json
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import count

from filelock import FileLock, Timeout

from daft_mcap.errors import McapError
from daft_mcap.jobs.state import STATE
from daft_mcap.runtime import start_thread
from daft_mcap.storage import Folder

LEASE_S = 30.0
_RENEWALS_PER_LEASE = 10
_LEASES = f"{STATE}/lease"


class FolderBusyError(McapError):
    """Another job is writing to the folder."""


def exclusive(folder: Folder) -> AbstractContextManager[Callable[[], None]]:
    """Holds `folder` for one job. Gives a check to call before publishing, which raises if the hold was lost."""
    return _leased(folder) if folder.remote else _locked(folder)


def _busy(folder: Folder) -> FolderBusyError:
    return FolderBusyError(
        "another job is writing here. Wait for it to end, or choose another folder.", path=folder.path
    )


@contextmanager
def _locked(folder: Folder) -> Iterator[Callable[[], None]]:
    lock = FileLock(os.path.join(folder.path, STATE, "lock"), blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise _busy(folder) from None
    except OSError as error:
        raise McapError(f"cannot write here: {error.strerror}. Choose another folder.", path=folder.path) from error
    try:
        folder.sweep(deep=False)
        folder.sweep(STATE, deep=True)
        yield lambda: None
    finally:
        lock.release()


@contextmanager
def _leased(folder: Folder) -> Iterator[Callable[[], None]]:
    """Leases are numbered, and the highest holds. Only one job can create a number, so a takeover has one winner."""
    earlier = _leases(folder)
    if earlier and _is_renewed(folder, earlier[-1]):
        raise _busy(folder)
    name = f"{_LEASES}/{int(earlier[-1].rpartition('/')[2]) + 1 if earlier else 0:09d}"

    def check() -> None:
        if _leases(folder)[-1:] != [name]:
            raise _busy(folder)

    def renew() -> None:
        for beat in count(1):
            if ended.wait(LEASE_S / _RENEWALS_PER_LEASE):
                return
            with suppress(McapError):
                folder.put(name, _lease(LEASE_S, beat))

    if not folder.put_new(name, _lease(LEASE_S, 0)):
        raise _busy(folder)
    check()
    ended = threading.Event()
    renewer = start_thread("lease", renew)
    try:
        folder.delete(earlier)
        yield check
    finally:
        ended.set()
        renewer.join()
        with suppress(McapError):
            folder.put(name, _lease(0, 0))


def _lease(lasts_s: float, beat: int) -> bytes:
    return json.dumps({"lasts_s": lasts_s, "beat": beat}).encode()


def _leases(folder: Folder) -> list[str]:
    return sorted(name for name, _ in folder.list(_LEASES))


def _is_renewed(folder: Folder, name: str) -> bool:
    """Watches the lease for as long as it lasts, so that two machines' clocks are never compared."""
    first = folder.get(name)
    if first is None:
        return True
    lasts_s = json.loads(first)["lasts_s"]
    deadline = time.monotonic() + lasts_s
    while time.monotonic() < deadline:
        time.sleep(lasts_s / _RENEWALS_PER_LEASE / 3)
        if (now := folder.get(name)) != first:
            return now is None or json.loads(now)["lasts_s"] > 0
    return False
