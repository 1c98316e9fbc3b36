"""Keeps what a few messages showed, such as a field's names or a camera's size, so that a later run opens no file."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any, TypeVar, cast

from daft_mcap.container import Recording, Settings
from daft_mcap.container.facts import load_facts, save_facts
from daft_mcap.errors import NotingWarner

T = TypeVar("T")

VERSION = 1
"""Of the stored findings, and of the rules that make them."""

_LONGEST_PREFIX = 32


class Findings:
    """Of one call, for one thread. They go into the plan cache, so none may hold a message's values or pixels."""

    def __init__(self, settings: Settings) -> None:
        self._warner = NotingWarner(settings.warner.call)
        self._limits = settings.limits
        noting = replace(settings, warner=self._warner)
        self._noting = cache(lambda recording: replace(recording, settings=noting))
        self.facts: list[tuple[Recording, str]] = []

    def of(self, recordings: Sequence[Recording], question: object, kind: Any, find: Callable[[Any], T]) -> T:
        """What `find` gives for a sequence of the recordings, for as long as those that it looked at stay the same.

        The `repr` of `question` must cover all else that it depends on. `kind` is its type, for pydantic.
        """
        if not recordings or not recordings[0].stamp:
            return find(recordings)
        asked = repr([VERSION, question, self._limits]).encode()
        # One more than all of them stands for having seen that there is no other.
        stamps, whole = [*(one.stamp for one in recordings), b"end"], len(recordings) + 1
        facts = {
            count: (recordings[0], f"finding {hashlib.sha256(asked + b''.join(stamps[:count])).hexdigest()}")
            for count in (*range(1, min(whole, _LONGEST_PREFIX)), whole)
            if all(stamps[:count])
        }
        for fact, data in zip(facts.values(), load_facts(list(facts.values())), strict=True):
            if data is not None:
                with suppress(ValueError):
                    kept = _adapter(kind).validate_json(data)
                    self.facts.append(fact)
                    return cast(T, kept)
        found = find(watched := _WatchedRecordings(recordings, self._noting))
        own = facts.get(max(watched.reached, 1) if watched.reached < _LONGEST_PREFIX else whole)
        # A warning must come again. Readers give each only once, so after any, nothing more is kept.
        if own is not None and not self._warner.paths:
            with suppress(ValueError):
                save_facts([(*own, _adapter(kind).dump_json(found))])
                self.facts.append(own)
        return found


class _WatchedRecordings(Sequence[Recording]):
    """Notes how far it has been read."""

    def __init__(self, recordings: Sequence[Recording], noting: Callable[[Recording], Recording]) -> None:
        self._recordings, self._noting, self.reached = recordings, noting, 0

    def __len__(self) -> int:
        self.reached = len(self._recordings) + 1
        return len(self._recordings)

    def __getitem__(self, number: Any) -> Any:
        self.reached = max(self.reached, number + 1)
        return self._noting(self._recordings[number])


@cache
def _adapter(kind: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)
