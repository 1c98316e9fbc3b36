"""Works out, from summaries and the ledger, which clips a run still has to make."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from daft_mcap.errors import McapError
from daft_mcap.export.resume.row_ids import episode_key
from daft_mcap.export.resume.writer import Output
from daft_mcap.jobs.totals import with_path
from daft_mcap.preparation.config import Config
from daft_mcap.preparation.fields import JobFields, choose_fields
from daft_mcap.samples.planning import Unfinished
from daft_mcap.samples.resume import Finished, Remainder, remainder
from daft_mcap.samples.sampler import Sampler
from daft_mcap.scan.episodes import Catalog, Episode, LeftOut
from daft_mcap.scan.ids import INCOMPLETE
from daft_mcap.timeline.units import FOREVER

_PRESUMED_GAP_NS = 120 * 10**9


@dataclass(frozen=True)
class JobPlan:
    fields: JobFields
    catalog: Catalog
    """The distinct episodes. Its `repeats` include the copies."""
    episodes: Mapping[str, Episode]
    tasks: Mapping[str, str | None]
    """Like `episodes`, by `episode_key`."""
    left: Remainder


def make_plan(catalog: Catalog, config: Config, output: Output) -> JobPlan:
    """Planning reads a few messages. A recording in which that fails joins the catalog's `left_out`."""
    while catalog.episodes:
        try:
            return _plan(catalog, config, output)
        except McapError as error:
            if not (bad := [one for one in catalog.episodes if _is_about(error, one)]):
                raise
            left_out = (LeftOut(one.recording.path, error, one.row) for one in bad)
            good = [one for one in catalog.episodes if not _is_about(error, one)]
            catalog = replace(catalog, episodes=good, left_out=(*catalog.left_out, *left_out))
    raise _refusal("None of the recordings can be read.", catalog)


def errors_of(catalog: Catalog) -> dict[str, McapError]:
    """By the path of each recording that is left out."""
    return {one.path: with_path(one.error, one.path) for one in catalog.left_out}


def _refusal(message: str, catalog: Catalog) -> McapError:
    return McapError("\n".join([message, *dict.fromkeys(map(str, errors_of(catalog).values()))]))


def _is_about(error: McapError, episode: Episode) -> bool:
    recording = episode.recording
    return error.path == recording.path or any(error.path == part.index.file.path for part in recording.parts)


def _plan(catalog: Catalog, config: Config, output: Output) -> JobPlan:
    begun = {(episode.name, episode.fingerprint) for episode, _ in output.history.stored}
    fields = choose_fields(catalog, config, output.earlier.found if output.earlier else {}, begun)
    table = catalog.columns
    texts = table["task"].to_pylist() if table is not None and "task" in table.column_names else None
    listed = catalog.episodes
    examples = [(fields.example_id(episode), episode.recording.path) for episode in listed]
    settled = output.recognize(examples, config.scan.settings.storage)
    episodes: dict[str, Episode] = {}
    for episode, (row_id, _) in zip(listed, examples, strict=True):
        # A copy of a recording has the same key. The first stays, so no run can pick the other.
        episodes.setdefault(episode_key(row_id), episode)
    catalog = replace(catalog, episodes=[*episodes.values()], repeats=catalog.repeats + len(listed) - len(episodes))
    left = _clips_left(fields.sampler, catalog, settled.has if len(settled) else None, exact=False)
    if not left.rows:
        advice = "Under [clips] in a config, set a shorter length_s, or drop_partial = false."
        message = f"Of the recordings that can be read, no episode holds a whole clip of {config.window.length_s} s."
        raise _refusal(f"{message} {advice}", catalog)
    tasks = {key: texts[one.row] if texts else None for key, one in episodes.items()}
    return JobPlan(fields, catalog, episodes, tasks, left)


def clips_missing(plan: JobPlan, output: Output) -> Remainder:
    """What the folder lacks at the end of a run. A clip that is masked where its recording is damaged is there."""

    def is_there(row_ids: list[str]) -> np.ndarray:
        found = output.settled.has(row_ids)
        absent = np.flatnonzero(~found)
        found[absent] = output.settled.has(row_ids[index] + INCOMPLETE for index in absent.tolist())
        return found

    return _clips_left(plan.fields.sampler, plan.catalog, is_there, exact=True) if plan.left.pending else plan.left


def _clips_left(sampler: Sampler, catalog: Catalog, finished: Finished | None, exact: bool) -> Remainder:
    """Unless `exact`, the counts may include windows in short silences of episodes that are not begun.

    Where chunks span several seconds, only opening them rules out a silence of `max_gap_s`, and planning would read
    every recording. So it presumes that there is none, and looks only where a begun episode has clips missing.
    """
    timetable = replace(sampler.timetable, max_gap_ns=max(sampler.timetable.max_gap_ns, _PRESUMED_GAP_NS))
    left = remainder(replace(sampler, timetable=timetable), catalog, finished)
    episodes, silent = [], 0
    for episode in left.catalog.episodes:
        whole = [[-FOREVER, FOREVER]] if exact else []
        if spans := episode.spans.tolist() if isinstance(episode, Unfinished) else whole:
            # Where looking fails the clips count as missing, and making them tells why.
            with suppress(McapError):
                real = sum(len(sampler.rows(episode, *span)) for span in spans)
                silent += sum(len(timetable.rows(episode, span[0], span[1], None)) for span in spans) - real
                if not real:
                    continue
        episodes.append(episode)
    return Remainder(replace(catalog, episodes=episodes), left.rows - silent, left.pending - silent)
