"""The grid of `1/rate` slots, counted from the epoch. Slot `k` begins at `floor(k / rate)`, as tick `k` does."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from daft_mcap.timeline.units import FOREVER, SECOND, exact


@dataclass(frozen=True)
class Rate:
    """Exactly `count` slots in every `span` nanoseconds."""

    count: int
    span: int

    @staticmethod
    def of(name: str, per_second: object) -> Rate:
        # 30000 / 1001 arrives as a rounded float. The bound on the denominator finds the fraction again.
        rate = exact(name, per_second).limit_denominator(1_000_000)
        if not 0 < rate <= SECOND:
            raise ValueError(f"{name} must be over zero and at most a billion, not {per_second!r}.")
        per_nanosecond = rate / SECOND
        return Rate(per_nanosecond.numerator, per_nanosecond.denominator)

    def slots(self, times: np.ndarray) -> np.ndarray:
        """The slot of each time. Whole spans are split off first, since epoch nanoseconds times a rate overflow."""
        whole, rest = np.divmod(times, self.span)
        if self.count * self.span > FOREVER:
            rest = rest.astype(object)
        return whole * self.count + (((rest + 1) * self.count - 1) // self.span).astype(np.int64)

    def slot_start(self, time_ns: int) -> int:
        """The first nanosecond of the slot that holds a time."""
        return self._slot(time_ns) * self.span // self.count

    def slot_end(self, time_ns: int) -> int:
        return (self._slot(time_ns) + 1) * self.span // self.count

    def _slot(self, time_ns: int) -> int:
        return ((time_ns + 1) * self.count - 1) // self.span

    def firsts(self, times: np.ndarray) -> np.ndarray:
        """The indexes of the first of the ascending `times` in each slot."""
        slots = self.slots(times)
        return np.flatnonzero(np.diff(slots, prepend=slots[:1] - 1))
