"""What is a process's own: the threads, locks, caches and connections that a forked child must not inherit."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

Maker = TypeVar("Maker", bound=Callable[..., Any])

# The last is this process's. A child leaves those of its ancestors untouched, not even freed.
_made: list[dict[tuple[Any, ...], Any]] = [{}]


def after_fork(hook: Callable[[], object]) -> None:
    """Has `hook` called in every forked child, before it runs anything else."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=hook)


after_fork(lambda: _made.append({}))


def per_process(make: Maker) -> Maker:
    """As `functools.cache`, but a forked child starts afresh, and threads that race all get the same value."""

    @wraps(make, updated=())
    def get(*arguments: Any) -> Any:
        made, key = _made[-1], (get, *arguments)
        return made[key] if key in made else made.setdefault(key, make(*arguments))

    return cast(Maker, get)


@per_process
def lock(name: str) -> threading.Lock:
    """The process's lock of that name. A forked child finds it free."""
    return threading.Lock()
