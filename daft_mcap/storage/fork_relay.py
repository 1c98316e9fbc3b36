"""Lets a forked process use obstore, through a fresh process of its own.

obstore runs every request on one set of threads, which it starts once. A fork, such as a PyTorch worker, inherits the
belief that they run but not the threads, and its first request would wait forever.
"""

from __future__ import annotations

import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from multiprocessing.connection import Connection
from typing import Any, ParamSpec, TypeVar

from daft_mcap.runtime import after_fork, per_process, start_thread
from daft_mcap.storage.base import UnavailableError

P = ParamSpec("P")
T = TypeVar("T")


def fork_safe(function: Callable[P, T]) -> Callable[P, T]:
    """For a function that uses obstore. Its arguments, result and errors must be picklable."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return relay.call(call, args, kwargs) if (relay := _relay()).needed else function(*args, **kwargs)

    return call


class _Relay:
    """The way to the other process. Each call in progress has a connection, and a thread at the far end."""

    def __init__(self) -> None:
        self.needed = False
        self._lock = threading.Lock()
        self._idle: list[Connection] = []
        self._process: subprocess.Popen[bytes] | None = None

    def call(self, function: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]) -> T:
        for _ in range(2):
            with suppress(EOFError, OSError):
                connection = self._take()
                connection.send((function, args, kwargs))
                error, result = connection.recv()
                self._idle.append(connection)
                break
            with self._lock:
                self._idle.clear()
        else:
            raise UnavailableError(
                "The process that reads buckets for this forked worker has died. Check for a lack of memory, or start "
                'workers with multiprocessing_context="spawn".'
            )
        if error is not None:
            raise error
        return result

    def _take(self) -> Connection:
        with self._lock:
            if self._idle:
                return self._idle.pop()
            if self._process is None or self._process.poll() is not None:
                self._control, far = socket.socketpair()
                with far:
                    # Not multiprocessing, which forbids a daemon to have children and would import __main__ again.
                    code = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
                    command = [sys.executable, "-c", code, *map(str, sys.path)]
                    self._process = subprocess.Popen(command, stdin=far.fileno())
            near, far = socket.socketpair()
            with far:
                socket.send_fds(self._control, [b"+"], [far.fileno()])
            near.setblocking(True)
            return Connection(near.detach())


_relay = per_process(_Relay)
after_fork(lambda: setattr(_relay(), "needed", "obstore" in sys.modules))


def serve() -> None:
    """The other process. It is handed connections over its standard input, and ends when that closes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    control = socket.socket(fileno=0)
    control.setblocking(True)
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        os.set_blocking(descriptors[0], True)
        start_thread("relay", _answer, Connection(descriptors[0]))
    os._exit(0)


def _answer(connection: Connection) -> None:
    with connection, suppress(EOFError, OSError):
        while True:
            message = connection.recv_bytes()
            answer: tuple[Exception | None, object]
            try:
                function, args, kwargs = pickle.loads(message)
                answer = (None, function(*args, **kwargs))
            except Exception as error:
                answer = (error, None)
            connection.send(answer)
