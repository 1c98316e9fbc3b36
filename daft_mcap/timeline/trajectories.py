"""The position of one joint under a series of trajectories, each of which replaces the one before."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from daft_mcap.timeline.units import FOREVER

_NEGLIGIBLE = 1e-6
_KNOWN_SHARE = 0.99


@dataclass(frozen=True)
class Commanded:
    """For each wanted time. `needs_earlier` says that trajectories before the first given one could change it."""

    positions: np.ndarray
    known: np.ndarray
    trajectories: np.ndarray
    needs_earlier: np.ndarray


@dataclass(frozen=True)
class Trajectories:
    """In order of arrival. Trajectory `i` takes over at `starts[i]`, and has the points `bounds[i]:bounds[i + 1]`.

    Up to its first point, it moves in a line from what was commanded when it took over. A first point at FOREVER is
    therefore a stop. A position of NaN is unknown, and so is what came before a trajectory that `follows_loss`.
    """

    starts: np.ndarray
    follows_loss: np.ndarray
    bounds: np.ndarray
    times: np.ndarray
    positions: np.ndarray

    def at(self, wanted: np.ndarray) -> Commanded:
        # One that is due later than a newer one never runs.
        due = np.minimum.accumulate(self.starts[::-1])[::-1]
        run = np.flatnonzero(self.starts < np.r_[due[1:], FOREVER])
        indexes = np.searchsorted(self.starts[run], wanted, "right") - 1
        origins, open_ended = self._origins(run)
        share, own = self._blend(run[indexes], wanted)
        total, weight = own + share * origins[:, indexes]
        known = (indexes >= 0) & (weight >= _KNOWN_SHARE)
        needs_earlier = (indexes < 0) | ((share > 0) & open_ended[indexes])
        return Commanded(total / np.where(known, weight, 1), known, run[indexes], needs_earlier)

    def _origins(self, run: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where each trajectory sets out from, as in `_blend`, and whether that depends on the first one's origin.

        Streamed goals are each replaced on the way, so an origin is a fading mix of all before it. The mix is summed by
        doubling, from each trajectory backwards, so that it comes out the same however far back the series begins.
        """
        share, sums = self._blend(np.roll(run, 1), self.starts[run])
        open_ended = np.arange(len(run)) == 0
        restarts = open_ended | (np.diff(np.cumsum(self.follows_loss)[run], prepend=0) > 0)
        share[restarts], sums[:, restarts] = 0, 0
        step = 1
        while len(later := np.flatnonzero(share > _NEGLIGIBLE)):
            earlier = later - step
            # Where an earlier sum has ended, so does this one.
            rest = np.where(share[earlier] > _NEGLIGIBLE, share[earlier], 0)
            sums[:, later] += share[later] * sums[:, earlier]
            open_ended[later] |= open_ended[earlier]
            share[later] *= rest
            step *= 2
        return sums, open_ended

    def _blend(self, which: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The share of the trajectory's origin; and of its known points, the weighted sum and the weight."""
        distinct, ranks = np.unique(self.times, return_inverse=True)
        width, owners = len(distinct) + 1, np.repeat(np.arange(len(self.starts)), np.diff(self.bounds))
        reached = which * width + np.searchsorted(distinct, wanted, "right")
        after = np.searchsorted(owners * width + ranks, reached)
        leading = after == self.bounds[which]
        before, after = after - 1, np.minimum(after, self.bounds[which + 1] - 1)
        since, until = np.where(leading, self.starts[which], self.times[before]), self.times[after]
        moving = (until > since) & (until < FOREVER) & (wanted > since)
        progress = np.divide(wanted - since, until - since, out=np.zeros(len(wanted)), where=moving)
        known = np.isfinite(self.positions)
        points = np.stack([np.where(known, self.positions, 0), known])
        start = np.where(leading, 0, points[:, before])
        return np.where(leading, 1 - progress, 0), start + (points[:, after] - start) * progress
