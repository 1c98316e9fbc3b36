"""Accounts for every episode and clip of the job's input."""

from __future__ import annotations

from dataclasses import dataclass

from daft_mcap.errors import McapError
from daft_mcap.export.resume.row_ids import episode_key
from daft_mcap.jobs.totals import Totals
from daft_mcap.preparation.plan import JobPlan, errors_of
from daft_mcap.preparation.summary import Summary
from daft_mcap.samples.resume import Remainder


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


def account(plan: JobPlan, left: Remainder, summary: Summary, made: int) -> Outcome:
    """`left` is what the folder lacks once the run has ended."""
    catalog, totals = plan.catalog, Totals()
    skips = catalog.options.settings.skip_errors
    failed, without_clips, dropped = [] if skips else [one.path for one in catalog.left_out], [], 0
    totals.add("skipped" if skips else "failed", recordings=len(catalog.left_out))
    unfinished = {episode_key(plan.fields.example_id(episode)) for episode in left.catalog.episodes}
    for key, episode in plan.episodes.items():
        held, path = summary.episodes.get(key), episode.recording.path
        dropped += held.dropped if held else 0
        if key in unfinished or path in summary.faults:
            totals.add("failed")
            failed.append(path)
        else:
            totals.add("out" if held and held.dropped < held.clips else "skipped")
            without_clips += [] if held else [path]
    totals.add("out", left.rows - left.pending - dropped, recordings=0)
    totals.add("skipped", dropped, recordings=catalog.repeats)
    totals.add("failed", left.pending, recordings=0)
    faults = sorted(summary.faults.items())
    errors = {path: McapError(fault.removeprefix(f"{path}: "), path=path) for path, fault in faults}
    return Outcome(totals, summary, made, without_clips, failed, ({} if skips else errors_of(catalog)) | errors)
