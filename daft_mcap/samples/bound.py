"""A field, once it has been checked against the recordings of a call."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod

from daft_mcap.container import Recording
from daft_mcap.samples.clock import Clock
from daft_mcap.samples.entries import Entries
from daft_mcap.samples.fields import Field, offsets_ns, stale_by_cadence, staleness_ns
from daft_mcap.samples.staleness import topic_cadence
from daft_mcap.samples.wanted import RowRequest
from daft_mcap.timeline.cadence import stale_after
from daft_mcap.timeline.units import FOREVER

_BOOKKEEPING_BYTES = 64
_GUESSED_BYTES = 16 << 10


class Bound(ABC):
    """Picklable, small, and shared by threads."""

    field: Field
    topics: frozenset[str]
    identity: dict[str, object]
    """All that changes the values, for `row_id`. It is a stored format: leave out a new option at its default."""
    dtype: str
    """NumPy's name for the type of the values."""
    shape: tuple[int, ...] | None = None
    """Of one entry, in the call's first recording. None where that is not known, or is not the same for all."""
    names: tuple[str, ...] | None = None
    """For each number of a vector: its joint, or else its place in the message."""

    @property
    def axes(self) -> tuple[int, ...]:
        """The axis of offsets, if there is one."""
        offsets = self.field.offsets or self.field.offsets_s
        return () if offsets is None else (len(offsets),)

    @property
    def entry_bytes(self) -> int:
        """Roughly, while an entry is resolved."""
        return _BOOKKEEPING_BYTES + (_GUESSED_BYTES if self.shape is None else 8 * math.prod(self.shape))

    @property
    def parts(self) -> tuple[Bound, ...]:
        """An entry is real where those of all parts are."""
        return (self,)

    def staleness_ns(self, recording: Recording) -> int:
        """How long a message of a part's topic counts at least. By default that takes a look at the topic's indexes."""
        if not stale_by_cadence(self.field):
            return staleness_ns(self.field)
        cadence = topic_cadence(recording, self.timed_topic)
        return FOREVER if cadence.held else stale_after(cadence.period_ns)

    @property
    def timed_topic(self) -> str:
        return min(self.topics)

    @abstractmethod
    def resolve(self, request: RowRequest, axes: tuple[int, ...]) -> Entries:
        """`axes` are those of the mask."""


def timing_identity(field: Field, clock: Clock) -> dict[str, object]:
    staleness = staleness_ns(field)
    return {
        "offsets": field.offsets,
        "offsets_ns": offsets_ns(field),
        "match": field.match,
        "max_staleness_ns": None if staleness == FOREVER else staleness,
        "clock": [clock.name, clock.skew_ns],
    }
