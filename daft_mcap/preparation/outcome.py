"""Accounts for every episode and clip of the job's input."""

from __future__ import annotations

from dataclasses import dataclass

from daft_mcap.errors import McapError
from daft_mcap.jobs.totals import Totals
from daft_mcap.preparation.plan import JobPlan
from daft_mcap.preparation.summary import Summary


@dataclass(frozen=True)
class Outcome:
    """An episode has failed where it cannot be opened, or any of its clips is missing. One not opened has no clips."""

    totals: Totals
    summary: Summary
    made: int
    """The clips of this run."""
    without_clips: list[str]
    failed: list[str]
    """Like `without_clips`, the paths of recordings."""
    errors: dict[str, McapError]
    """For those of `failed` that could not be read."""

    def failure(self) -> McapError:
        causes = self.summary.errors.most_common(1)
        reason = (
            f"clips got no caption, most often for this cause: {causes[0][0]!r}." if causes else "clips are missing."
        )
        errors = [self.errors.get(path) or McapError(f"some of its {reason}", path=path) for path in self.failed]
        return self.totals.failure(errors, "Repair or remove what is named, and run the job again.")


def account(plan: JobPlan, summary: Summary, made: int, skips: bool) -> Outcome:
    """It comes after the last round. With `skips`, a recording that cannot be opened is no failure."""
    totals = Totals()
    failed, without_clips, dropped = [] if skips else [one.path for one in plan.left_out], [], 0
    totals.add("skipped" if skips else "failed", recordings=len(plan.left_out))
    for key, episode in plan.episodes.items():
        held, path = summary.episodes.get(key), episode.path
        dropped += held.dropped if held else 0
        if episode.unfinished or path in summary.faults:
            totals.add("failed")
            failed.append(path)
        else:
            totals.add("out" if held and held.dropped < held.clips else "skipped")
            without_clips += [] if held else [path]
    totals.add("out", plan.rows - plan.missing - dropped, recordings=0)
    totals.add("skipped", dropped, recordings=plan.repeats)
    totals.add("failed", plan.missing, recordings=0)
    faults = sorted(summary.faults.items())
    errors = {path: McapError(fault.removeprefix(f"{path}: "), path=path) for path, fault in faults}
    return Outcome(totals, summary, made, without_clips, failed, ({} if skips else plan.errors) | errors)
