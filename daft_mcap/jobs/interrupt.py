"""Makes Ctrl-C end the process promptly, whatever its threads are doing.

Daft's engine takes SIGINT for itself, which can end a query as if it were complete or leave the main thread asleep.
And Python's exit waits for every worker thread. So one thread alone receives the signal. It gives the main thread a
moment to release its output folder, and then ends the process. Every job is safe against a kill.
"""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from daft_mcap.runtime import start_thread
from daft_mcap.temporary import remove_temporary_files

INTERRUPTED = 130
_GRACE_S = 0.7


@contextmanager
def exit_on_interrupt() -> Iterator[None]:
    """For a process's main thread, before any other has started: each inherits the blocked signal."""
    interrupted, exiting = threading.Event(), threading.Lock()

    def end() -> NoReturn:
        with exiting:
            try:
                _kill_children()
                remove_temporary_files()
                os.write(2, b"\ndaft-mcap: interrupted\n")
            finally:
                os._exit(INTERRUPTED)

    def watch() -> None:
        signal.sigwait({signal.SIGINT})
        interrupted.set()
        sys.setswitchinterval(1e-5)  # Or each system call on the way out would queue behind the busy threads.
        signal.pthread_kill(main_thread, signal.SIGUSR2)
        time.sleep(_GRACE_S)
        end()

    if os.name == "posix":
        main_thread = threading.get_ident()
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        # A shell starts its background jobs with the signal ignored.
        if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
            signal.signal(signal.SIGUSR2, signal.default_int_handler)
            start_thread("interrupt", watch)
    try:
        yield
    except KeyboardInterrupt:
        interrupted.set()
    finally:
        if interrupted.is_set():
            end()


def _kill_children() -> None:
    """Such as a model's workers. Listing all processes is slow, so the system is first asked whether there are any."""
    if os.name == "posix":
        try:
            os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return
    import psutil

    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()
