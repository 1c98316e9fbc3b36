"""Works out, from summaries and the ledger, which clips a run still has to make."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daft_mcap.cli.job.config import Config, Signal
from daft_mcap.cli.job.summary import episode_key
from daft_mcap.cli.job.topics import find_cameras, find_signals, joint_selects
from daft_mcap.dataframe.manifest import load_manifest
from daft_mcap.errors import McapError
from daft_mcap.export.keys import KeySet
from daft_mcap.samples.fields import NumericField, VideoField
from daft_mcap.samples.opening import open_sampler, sampling
from daft_mcap.samples.planning import Unfinished
from daft_mcap.samples.resume import Remainder, remainder
from daft_mcap.samples.sampler import Sampler
from daft_mcap.scan.episodes import Catalog, Episode, open_catalog
from daft_mcap.storage import open_file

EXTRAS = "manifest:extras"
"""The column that holds a manifest's other columns, where no camera's name can clash with them."""

_PRESUMED_HEARD_NS = 120 * 10**9
_MANIFESTS = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt", ".parquet", ".xlsx", ".xls")


@dataclass(frozen=True, slots=True)
class Listed:
    episode: Episode
    task: str | None


@dataclass(frozen=True)
class Plan:
    sampler: Sampler
    cameras: tuple[str, ...]
    signals: tuple[str, ...]
    found: Mapping[str, Any]
    """The topics and joints that the recordings decided. Later runs keep them, whatever episodes are added."""
    episodes: Mapping[str, Listed]
    """By `episode_key`."""
    left: Remainder


def open_episodes(inputs: Sequence[str], config: Config) -> Catalog:
    files = [open_file(location, config.scan.settings.storage) for location in inputs]
    manifests = [file for file in files if file.path.lower().endswith(_MANIFESTS) and not os.path.isdir(file.path)]
    if not manifests:
        return open_catalog(inputs, config.scan)
    if len(inputs) > 1:
        raise McapError("a manifest must be the only input. List the other recordings in it.", path=manifests[0].path)
    table = load_manifest(manifests[0])
    if extras := [name for name in table.column_names if name not in ("path", "task", "start_time", "end_time")]:
        table = table.append_column(EXTRAS, table.select(extras).to_struct_array()).drop_columns(extras)
    return open_catalog(table, config.scan)


def make_plan(catalog: Catalog, config: Config, earlier: Mapping[str, Any], settled: KeySet) -> Plan:
    """`earlier` is the `found` of the run that began the folder."""
    if not catalog.episodes:
        raise McapError("None of the recordings can be read. Check them with `daft-mcap info`.")
    found: dict[str, Any] = {}
    cameras, signals = config.cameras, config.signals
    if cameras is None:
        found["cameras"] = earlier["cameras"] if earlier else find_cameras(catalog.recordings, signals or ())
        cameras = {name: replace(config.any_camera, topic=topic) for name, topic in found["cameras"].items()}
    if signals is None:
        found["signals"] = earlier["signals"] if earlier else find_signals(catalog.recordings, cameras)
        selects = joint_selects(catalog.recordings)
        signals = {
            name: NumericField(topic, selects.get(topic, "position")) for name, topic in found["signals"].items()
        }
    sampler = _bind(catalog, config, cameras, signals)
    if moved := [name for name, names in earlier.get("names", {}).items() if _names(sampler, name) != names]:
        # The first recording decides the joints' order, and the input now begins with another.
        pinned = {name: _with_names(signals[name], earlier["names"][name]) for name in moved}
        sampler = _bind(catalog, config, cameras, {**signals, **pinned})
    found["names"] = {name: _names(sampler, name) for name in signals}
    for name, names in earlier.get("names", {}).items():
        if found["names"][name] != names:
            raise McapError(
                f"signals.{name} would be {found['names'][name]}, but the "
                f"shards so far hold {names}. List one of the earlier recordings first, or choose another folder.",
                path=catalog.episodes[0].recording.path,
            )

    table = catalog.columns
    tasks = table["task"].to_pylist() if table is not None and "task" in table.column_names else None
    episodes: dict[str, Listed] = {}
    for episode in catalog.episodes:
        # A copy of a recording has the same key. The first stays, so no run can pick the other.
        key = episode_key(sampler.row_ids(episode, np.zeros(1, np.int64), slice(1))[0])
        episodes.setdefault(key, Listed(episode, tasks[episode.row] if tasks else None))
    distinct = replace(catalog, episodes=[listed.episode for listed in episodes.values()])
    left = _clips_left(sampler, distinct, settled)
    if not left.rows:
        raise McapError(
            f"no episode holds a whole clip of {config.window.length_s} s. "
            "Under [clips] in a config, set a shorter length_s, or drop_partial = false.",
            path=catalog.episodes[0].recording.path,
        )
    return Plan(sampler, tuple(cameras), tuple(signals), found, episodes, left)


def _clips_left(sampler: Sampler, catalog: Catalog, settled: KeySet) -> Remainder:
    """The counts may include windows in short silences of episodes that are not begun.

    Where chunks span several seconds, only opening them rules out a silence of `max_gap_s`, and planning would read
    every recording. So it presumes that there is none, and looks only where a begun episode has clips missing.
    """
    timetable = replace(sampler.timetable, max_gap_ns=max(sampler.timetable.max_gap_ns, _PRESUMED_HEARD_NS))
    left = remainder(replace(sampler, timetable=timetable), catalog, settled.has if len(settled) else None)
    episodes, silent = [], 0
    for episode in left.catalog.episodes:
        if isinstance(episode, Unfinished):
            spans = episode.spans.tolist()
            real = sum(len(sampler.rows(episode, *span)) for span in spans)
            silent += sum(len(timetable.rows(episode, span[0], span[1], None)) for span in spans) - real
            if not real:
                continue
        episodes.append(episode)
    return Remainder(replace(catalog, episodes=episodes), left.rows - silent, left.pending - silent)


def _bind(
    catalog: Catalog, config: Config, cameras: Mapping[str, VideoField], signals: Mapping[str, Signal]
) -> Sampler:
    if not cameras and not signals:
        raise McapError(
            "there is no camera and no joint topic to take. Name topics under "
            "[cameras] or [signals] in a config; `daft-mcap info` lists them.",
            path=catalog.episodes[0].recording.path,
        )
    if both := sorted({*cameras} & {*signals}):
        raise McapError(f"{both[0]!r} names both a camera and a signal. Rename one.", path=config.path)
    for table, step in (("caption", config.caption), ("hands", config.hands)):
        if step and (not cameras or not {*(step.cameras or ())} <= {*cameras}):
            raise McapError(f"[{table}]: cameras must be among the job's, which are {list(cameras)}.", path=config.path)
    arguments = sampling({**cameras, **signals}, config.mp4.fps, None, config.window, config.clock, config.max_gap_s)
    sampler = open_sampler(arguments, catalog)
    if depth := [name for name in cameras if sampler.fields[name].dtype != "uint8"]:
        raise McapError(f"[cameras]: {depth[0]} is depth, which an mp4 cannot hold. Leave it out.", path=config.path)
    return sampler


def _names(sampler: Sampler, signal: str) -> list[str]:
    return list(sampler.fields[signal].names or ())


def _with_names(signal: Signal, names: Sequence[str]) -> Signal:
    return replace(signal, names=names) if names and isinstance(signal, NumericField) else signal
