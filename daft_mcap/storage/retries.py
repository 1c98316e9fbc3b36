"""What to do when a request fails: try again, or say why not.

A store's own exceptions quote signed URLs and key ids. They end here, and are never chained to ours.
"""

from __future__ import annotations

import random
import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

from daft_mcap.errors import McapError
from daft_mcap.storage.base import FileChangedError, MissingFileError, OutageError, UnavailableError
from daft_mcap.storage.options import RetryPolicy

T = TypeVar("T")

_LONGEST_BACKOFF_S = 10.0
_LONGEST_RETRY_AFTER_S = 300.0

abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)
"""Set around a request made ahead of need. Once the event is set, the request is not tried again."""


class RequestFailure(Exception):
    """One failed request. `cause` is free of secrets; `status` is None where no whole answer came."""

    def __init__(self, cause: str, status: int | None = None, *, wait_s: float = 0.0, final: bool = False) -> None:
        super().__init__(cause)
        self.cause = cause
        self.status = status
        self.wait_s = wait_s
        self.transient = not final and (status is None or status in (408, 429) or (status >= 500 and status != 501))


def with_retries(path: str, retry_policy: RetryPolicy, request: Callable[[], T]) -> T:
    """The result of `request`, which is repeated with backoff while it raises a transient `RequestFailure`."""
    tries = 0
    while True:
        tries += 1
        try:
            return request()
        except RequestFailure as fault:
            error = _explained(path, fault, tries)
            again, asked_s = fault.transient and tries < retry_policy.tries, fault.wait_s
        backoff_s = min(retry_policy.first_backoff_s * 2 ** min(tries - 1, 30), _LONGEST_BACKOFF_S)
        # SystemRandom leaves the user's seeded generator alone, and differs between forked workers.
        backoff_s *= random.SystemRandom().uniform(0.5, 1)
        if not again or not _pause(backoff_s + min(asked_s, _LONGEST_RETRY_AFTER_S)):
            raise error


def _pause(seconds: float) -> bool:
    event = abandoned.get()
    if event is None:
        time.sleep(seconds)
        return True
    return not event.wait(seconds)


def _explained(path: str, fault: RequestFailure, tries: int) -> McapError:
    if fault.status in (404, 410):
        return MissingFileError(f"not found ({fault.cause}). Check the URL.", path=path)
    if fault.status in (401, 403):
        return UnavailableError(
            f"access was refused ({fault.cause}). Check the credentials in io_config or the environment; "
            "a signed URL needs its signature, and may have expired.",
            path=path,
        )
    if fault.status == 416:
        return FileChangedError.of(path)
    if fault.transient:
        return OutageError(
            f"gave up after {tries} {'try' if tries == 1 else 'tries'} ({fault.cause}). "
            "Check the address and the network, or raise num_tries in io_config.",
            path=path,
        )
    return UnavailableError(f"the request failed ({fault.cause}). Check the URL and io_config.", path=path)
