"""Has one of a job's ranks open the files, and the others build the same dataset from what it put in the plan cache.

No step is collective: whoever comes first plans, and waits for nobody. The others wait only while it shows signs of
life. Each rank then runs the same code, and checks every plan against its file, so all this changes only the cost.
"""

from __future__ import annotations

import os
import struct
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from itertools import count
from pathlib import Path
from uuid import uuid4

import torch.distributed
import zstandard
from filelock import FileLock, Timeout

from daft_mcap.container import plan_store
from daft_mcap.runtime import start_thread

PATIENCE_S = 30.0
"""The longest wait without a sign of life."""

_BEAT_S = 1.0
_POLL_S = 0.05
_PIECE_BYTES = 4 << 20
"""PyTorch's TCPStore refuses a value over 8 MiB."""
_LENGTHS = struct.Struct("<II")

Entries = Mapping[bytes, bytes]
Share = Callable[[Iterable[Entries]], None]
"""Takes the plan cache's entries for a dataset, in batches. It does not iterate them where nobody needs them."""


@contextmanager
def planning_turn(key: str) -> Iterator[Share]:
    """`key` is the same for ranks that build the same dataset."""
    with ExitStack() as turn:
        store = _job_store(key) if _take_on_machine(key, turn) else None
        if store is not None and not _take_in_job(store, turn):
            # The plans have come from another machine, and this one's other ranks need wait no longer.
            store = None
            turn.close()
        yield lambda batches: None if store is None else _publish(store, batches)


def _take_on_machine(key: str, turn: ExitStack) -> bool:
    """Whether this process is to plan. It then holds a lock, which ends with it, and keeps rewriting a file."""
    if (folder := plan_store.plan_folder()) is None:
        return False
    sign, lock = folder / f"{key}.planning", FileLock(folder / f"{key}.lock")
    # Where a disk has no locks or no room, each rank plans for itself. The file goes once a rank has planned.
    with suppress(OSError, NotImplementedError):
        sign.touch()
        for _ in _while_changing(sign.read_bytes):
            with suppress(Timeout):
                turn.enter_context(lock.acquire(blocking=False))
                turn.callback(_remove, Path(lock.lock_file))
                if sign.exists():
                    turn.callback(_remove, sign)
                    turn.enter_context(_beating(lambda: sign.write_text(uuid4().hex)))
                    return True
                turn.close()
                break
    return False


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def _job_store(key: str) -> torch.distributed.Store | None:
    """A connection of its own to the store of a job on several machines: its process group's, or else torchrun's."""
    distributed, variables = torch.distributed, os.environ
    if not distributed.is_available() or variables.get("LOCAL_WORLD_SIZE", "") == variables.get("WORLD_SIZE"):
        return None
    prefix = f"daft_mcap/{variables.get('TORCHELASTIC_RESTART_COUNT', 0)}/{key}"
    # The default store has no public name. Where a release of PyTorch has moved it, each machine plans for itself.
    with suppress(RuntimeError, AttributeError):
        if distributed.is_initialized():
            store = distributed.distributed_c10d._get_default_store()
            while isinstance(store, distributed.PrefixStore):
                store = store.underlying_store
            if distributed.get_world_size() == 1:
                return None
            if not isinstance(store, distributed.TCPStore):
                return distributed.PrefixStore(prefix, store)
            host, port = store.host, store.port
        elif variables.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
            host, port = variables["MASTER_ADDR"], int(variables["MASTER_PORT"])
        else:
            return None
        return distributed.PrefixStore(prefix, distributed.TCPStore(host, port, timeout=timedelta(seconds=PATIENCE_S)))
    return None


def _take_in_job(store: torch.distributed.Store, turn: ExitStack) -> bool:
    """Whether this machine is to plan. Otherwise its plan cache now has what another has planned."""
    with suppress(RuntimeError, zstandard.ZstdError):
        for term in count():
            if store.add(f"claims {term}", 1) == 1:
                turn.callback(_finish, store)
                turn.enter_context(_beating(lambda: store.add("beats", 1)))
                return True
            for _ in _while_changing(lambda: store.add("beats", 0)):
                if store.add("finished", 0):
                    _take_over(store)
                    return False
    return True


def _finish(store: torch.distributed.Store) -> None:
    """Also after an error, which the others then meet for themselves."""
    with suppress(RuntimeError):
        store.add("finished", 1)


def _publish(store: torch.distributed.Store, batches: Iterable[Entries]) -> None:
    with suppress(RuntimeError):
        for entries in batches:
            parts = (_LENGTHS.pack(len(key), len(value)) + key + value for key, value in entries.items())
            data, name = zstandard.compress(b"".join(parts), 1), f"batch {store.add('batches', 1)}"
            for number, start in enumerate(starts := range(0, len(data), _PIECE_BYTES)):
                store.set(f"{name} {number}", data[start : start + _PIECE_BYTES])  # type: ignore[arg-type]
            store.add(name, len(starts))


def _take_over(store: torch.distributed.Store) -> None:
    for name in (f"batch {number + 1}" for number in range(store.add("batches", 0))):
        # A batch has no pieces where its rank died before it had sent them all.
        pieces = b"".join(store.get(f"{name} {number}") for number in range(store.add(name, 0)))
        data, at, entries = pieces and zstandard.decompress(pieces), 0, {}
        while at < len(data):
            key_bytes, value_bytes = _LENGTHS.unpack_from(data, at)
            value_at = at + _LENGTHS.size + key_bytes
            entries[data[value_at - key_bytes : value_at]] = data[value_at : (at := value_at + value_bytes)]
        plan_store.put_many(entries)


def _while_changing(read: Callable[[], object]) -> Iterator[None]:
    """Yields at once, and then now and again until what is read has been the same for `PATIENCE_S`."""
    seen, since = None, time.monotonic()
    while time.monotonic() - since < PATIENCE_S:
        yield
        time.sleep(_POLL_S)
        if (now := read()) != seen:
            seen, since = now, time.monotonic()


@contextmanager
def _beating(beat: Callable[[], object]) -> Iterator[None]:
    ended = threading.Event()

    def run() -> None:
        while not ended.wait(_BEAT_S):
            with suppress(OSError, RuntimeError):
                beat()

    thread = start_thread("planning", run)
    try:
        yield
    finally:
        ended.set()
        thread.join()
