"""Counts the work that this process has done, so that tests and benchmarks can hold it to a budget."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from threading import get_ident

# A counter per thread needs no lock, which a fork could leave held.
_by_thread: defaultdict[int, defaultdict[str, int]] = defaultdict(lambda: defaultdict(int))


def count(kind: str, amount: int = 1) -> None:
    """Kinds: "summaries", "chunks" and "chunks in part" read; decoded "packets", "frames" converted, and "seeks"."""
    _by_thread[get_ident()][kind] += amount


def _total() -> Counter[str]:
    return sum((Counter(dict(counter)) for counter in list(_by_thread.values())), Counter())


@contextmanager
def measure() -> Iterator[Counter[str]]:
    """Yields a counter, which holds the block's work once the block has ended."""
    before, done = _total(), Counter[str]()
    yield done
    done.update(_total() - before)
