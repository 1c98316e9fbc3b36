"""The room that a cache takes on disk: one count for all processes, a limit, and what goes when that is reached."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from daft_mcap.runtime import lock, per_process

VERSION = 1
ABOUT = "about.json"
UNUSED_S = 3600
"""Only what has not been used for this long is evicted. To evict more would thrash under a permutation."""

_PREFIX = "daft-mcap-cache-v"
_MOST_CREDIT = 32 << 20
_LEFT_FREE = 1 << 30
_RETRY_S = 60


@dataclass(frozen=True)
class GroupUsage:
    """A folder of entries that are used, and evicted, together."""

    path: Path
    size: int
    last_used: float


@dataclass
class _Credit:
    """Bytes that this process has counted and not yet written, so that it seldom needs the shared count.

    What is left when it ends stays counted, so it takes only a small share of what it has `spent`.
    """

    left: int = 0
    spent: int = 0
    full_until: float = 0


@per_process
def _credit(token: str) -> _Credit:
    return _Credit()


@contextmanager
def locked(path: Path, timeout_s: float) -> Iterator[bool]:
    """Whether the lock was had. A stopped job or a full disk must not hold training up, so the block runs anyway."""
    with ExitStack() as stack:
        held = False
        with suppress(OSError, NotImplementedError):
            stack.enter_context(FileLock(path).acquire(timeout_s, poll_interval=0.005))
            held = True
        yield held


class DiskSpace:
    """Bytes are counted before they are written, so a kill leaves the count too high, until the next recount."""

    def __init__(self, folder: Path, max_bytes: int | None, share: float = 1) -> None:
        self.root, self._max_bytes, self._share = folder / f"{_PREFIX}{VERSION}", max_bytes, share
        self._token = os.urandom(8).hex()

    def create(self) -> None:
        for path in (self.root.parent, self.root):
            path.mkdir(0o700, parents=True, exist_ok=True)

    def used(self) -> int:
        try:
            return int((self.root / "used").read_bytes())
        except (OSError, ValueError):
            return sum(group.size for group in self.groups())

    def limit(self, used: int) -> int:
        return (self._disk()[1] + used) // 2 if self._max_bytes is None else self._max_bytes

    def groups(self) -> list[GroupUsage]:
        """Those of all versions, the longest unused first."""
        found = []
        for path in self.root.parent.glob(f"{_PREFIX}*/entries/*"):
            with suppress(OSError), os.scandir(path) as files:
                found.append(GroupUsage(path, sum(file.stat().st_size for file in files), path.stat().st_mtime))
        return sorted(found, key=lambda group: group.last_used)

    def clear(self) -> None:
        for root in self.root.parent.glob(f"{_PREFIX}*"):
            shutil.rmtree(root, ignore_errors=True)

    @property
    def is_full(self) -> bool:
        """Whether this process was lately refused."""
        return time.monotonic() < _credit(self._token).full_until

    def refuse(self, seconds: float = _RETRY_S) -> None:
        _credit(self._token).full_until = time.monotonic() + seconds

    def reserve(self, size: int) -> bool:
        credit = _credit(self._token)
        with lock("cache credit"):
            if credit.left < size and not self.is_full:
                try:
                    wish = min(credit.spent // 32, _MOST_CREDIT)
                    credit.left += self._take(size, wish) or (self._take(size, wish) if self._make_room() else 0)
                except OSError:
                    self.refuse()
            if credit.left < size:
                return False
            credit.left, credit.spent = credit.left - size, credit.spent + size
            return True

    def _take(self, least: int, wish: int) -> int:
        """Counts at least so many bytes, or none."""
        self.create()
        with locked(self.root / "used.lock", 10) as held:
            used, (total, free) = self.used(), self._disk()
            limit = self.limit(used)
            room = min(int(self._share * limit) - used, free - min(_LEFT_FREE, total // 20))
            if not held or room < least:
                return 0
            taken = max(least, min(wish, room))
            self._count(used + taken)
            return taken

    def _make_room(self) -> bool:
        """Evicts what is long unused, and counts again. False, and full for a while, where that gains nothing."""
        began = time.monotonic()
        with locked(self.root / "eviction.lock", 1) as held:
            if not held:
                self.refuse(1)
                return False
            before, groups = self.used(), self.groups()
            limit, found, freed = self.limit(before), sum(group.size for group in groups), 0
            for group in groups:
                if group.last_used > time.time() - UNUSED_S or (freed and found - freed < 7 / 8 * limit):
                    break
                shutil.rmtree(group.path, ignore_errors=True)
                freed += group.size
            # A small difference is the credit of other processes.
            miscounted = before - found if abs(before - found) > limit // 16 else 0
            with locked(self.root / "used.lock", 10):
                self._count(max(self.used() - freed - miscounted, 0))
        if freed + miscounted <= 0:
            self.refuse(max(_RETRY_S, 100 * (time.monotonic() - began)))
        return freed + miscounted > 0

    def _count(self, used: int) -> None:
        # In place, since replacing a file makes ext4 wait for the disk.
        with open(os.open(self.root / "used", os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
            file.write(b"%20d" % used)
            file.truncate()

    def _disk(self) -> tuple[int, int]:
        """Its size, and the free bytes."""
        usage = shutil.disk_usage(next(path for path in self.root.parents if path.exists()))
        return usage.total, usage.free
