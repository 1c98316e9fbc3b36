"""Accounts for every episode and clip of a job's input."""

from __future__ import annotations

from dataclasses import dataclass

from daft_mcap.export.row_ids import episode_key
from daft_mcap.preparation.plan import JobPlan
from daft_mcap.preparation.summary import Summary
from daft_mcap.samples.resume import Remainder


@dataclass(frozen=True)
class Totals:
    """What became of the `total` that went in. `written` includes the work of earlier runs."""

    total: int
    written: int
    skipped: int
    failed: int

    def __str__(self) -> str:
        return f"{self.total:,} in: {self.written:,} written, {self.skipped:,} skipped, {self.failed:,} failed"


@dataclass(frozen=True)
class Outcome:
    """An episode has failed where it cannot be opened, or any of its clips is missing. One not opened has no clips."""

    episodes: Totals
    clips: Totals
    without_clips: list[str]
    failed: list[str]
    """Like `without_clips`, the paths of recordings."""


def account(plan: JobPlan, left: Remainder, summary: Summary) -> Outcome:
    """`left` is what the folder lacks once the run has ended."""
    catalog = plan.catalog
    unread = [one.path for one in catalog.left_out]
    skipped_unread, failed = (unread, []) if catalog.options.settings.skip_errors else ([], [*unread])
    unfinished = {episode_key(plan.fields.example_id(episode)) for episode in left.catalog.episodes}
    without_clips, written, dropped_whole, dropped = [], 0, 0, 0
    for key, listed in plan.episodes.items():
        held = summary.episodes.get(key)
        dropped += held.dropped if held else 0
        if key in unfinished or listed.episode.recording.path in summary.faults:
            failed.append(listed.episode.recording.path)
        elif held is None:
            without_clips.append(listed.episode.recording.path)
        elif held.dropped == held.clips:
            dropped_whole += 1
        else:
            written += 1
    skipped = catalog.repeats + len(skipped_unread) + len(without_clips) + dropped_whole
    return Outcome(
        Totals(len(catalog.episodes) + len(unread) + catalog.repeats, written, skipped, len(failed)),
        Totals(left.rows, left.rows - left.pending - dropped, dropped, left.pending),
        without_clips,
        failed,
    )
