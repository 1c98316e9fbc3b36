"""Settles a job's cameras and signals: from its config, its folder's first run and its recordings, in that order."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daft_mcap.container import Recording
from daft_mcap.errors import McapError
from daft_mcap.preparation.config import Config
from daft_mcap.samples.fields import Field
from daft_mcap.samples.fields.numeric import NumericField
from daft_mcap.samples.fields.trajectory import TrajectoryField
from daft_mcap.samples.fields.video import VideoField
from daft_mcap.samples.findings import Findings
from daft_mcap.samples.frame_times import runs_at
from daft_mcap.samples.opening import open_sampler, sampling
from daft_mcap.samples.probe import TopicProbe
from daft_mcap.samples.proposal import find_cameras, find_signals, joint_selects, trajectory_topics
from daft_mcap.samples.sampler import Sampler
from daft_mcap.scan.episodes import Catalog, Episode
from daft_mcap.video.camera import camera_kind

_Begun = Collection[tuple[str, str]]
"""The name and fingerprint of each recording that the folder has clips of, as row ids spell them."""


@dataclass(frozen=True)
class JobFields:
    sampler: Sampler
    cameras: tuple[str, ...]
    signals: tuple[str, ...]
    labels: Mapping[str, str]
    """By its key in a sample's `json`, the name of each such field in the sampler."""
    found: Mapping[str, Any]
    """The topics, joints and matching that the recordings decided. Later runs keep them, whatever is added."""

    def example_id(self, episode: Episode) -> str:
        """The id that a clip at time 0 would have."""
        return self.sampler.row_ids(episode, np.zeros(1, np.int64), slice(1))[0]


def choose_fields(
    catalog: Catalog, config: Config, earlier: Mapping[str, Any], begun: _Begun, every: Iterable[Recording]
) -> JobFields:
    """`earlier` is the `found` of the run that began the folder. `every` is as for `find_cameras`."""
    recordings, cameras, signals = catalog.recordings, config.cameras, config.signals
    found: dict[str, Any] = {}
    if cameras is None:
        found["cameras"] = earlier["cameras"] if earlier else find_cameras(recordings, signals or (), every)
        cameras = {name: replace(config.any_camera, topic=topic) for name, topic in found["cameras"].items()}
    if signals is None:
        found["signals"] = earlier["signals"] if earlier else find_signals(recordings, cameras)
        selects, trajectories = joint_selects(recordings), trajectory_topics(recordings)
        signals = {
            name: TrajectoryField(topic)
            if topic in trajectories
            else NumericField(topic, selects.get(topic, "position"))
            for name, topic in found["signals"].items()
        }
    _check(config, cameras, signals)
    found["match"] = {name: _match(name, camera, recordings, config, earlier) for name, camera in cameras.items()}
    cameras = {name: replace(camera, match=found["match"][name]) for name, camera in cameras.items()}

    labels = {key: f"label:{key}" for key in config.labels}
    fields: dict[str, Field] = {**cameras, **signals, **{labels[key]: one for key, one in config.labels.items()}}
    joints = earlier.get("names", {})
    sampler = _bind_to_new(catalog, config, fields, joints, begun) if "match" in earlier else None
    sampler = sampler or _bind(catalog, config, fields)
    # The first recording decides the joints, and the input may now begin with another.
    fixed = [name for name in joints if _names(sampler, name) != joints[name]]
    if "match" not in earlier:
        # A folder begun in format 1 has left out the joints that only later recordings have, and goes on so.
        fixed += [name for name in joints if sampler.fields[name].joints]
    if fixed:
        pinned = {name: signals[name].with_joints(joints[name]) for name in fixed if joints[name]}
        sampler = _bind(catalog, config, fields | pinned)
    found["names"] = {name: _names(sampler, name) for name in signals}
    for name, names in joints.items():
        if found["names"][name] != names:
            raise McapError(
                f"signals.{name} would be {found['names'][name]}, but the shards so far hold {names}. "
                "List one of the earlier recordings first, or choose another folder."
            )
    if not earlier and (depth := [name for name, one in sampler.cameras.items() if not one.kind.is_visible]):
        raise McapError(f"[cameras]: {depth[0]} is depth, which an mp4 cannot hold. Leave it out.", path=config.path)
    return JobFields(sampler, tuple(cameras), tuple(signals), labels, found)


def _check(config: Config, cameras: Mapping[str, VideoField], signals: Mapping[str, Field]) -> None:
    if not cameras and not signals:
        raise McapError(
            "There is no camera and no joint topic to take. Name topics under [cameras] or [signals] in a config; "
            "`daft-mcap info` lists them."
        )
    if both := sorted({*cameras} & {*signals}):
        raise McapError(f"{both[0]!r} names both a camera and a signal. Rename one.", path=config.path)
    for table, step in (("caption", config.caption), ("hands", config.hands)):
        if step and (not cameras or not {*(step.cameras or ())} <= {*cameras}):
            raise McapError(f"[{table}]: cameras must be among the job's, which are {list(cameras)}.", path=config.path)


def _match(
    name: str, camera: VideoField, recordings: Sequence[Recording], config: Config, earlier: Mapping[str, Any]
) -> str:
    is_given = config.matched is None or name in config.matched
    if not earlier:
        return "dejitter" if not is_given and runs_at(recordings, camera.topic, config.mp4.fps) else camera.match
    before: str = earlier.get("match", {}).get(name, camera.match)
    if is_given and before != camera.match:
        raise McapError(
            f'the shards so far match {name} by "{before}", not "{camera.match}". '
            "Remove that line, or choose another folder.",
            path=config.path,
        )
    return before


def _bind(catalog: Catalog, config: Config, fields: Mapping[str, Field]) -> Sampler:
    arguments = sampling(fields, config.mp4.fps, None, config.window, config.clock, config.max_gap_s)
    return open_sampler(arguments, catalog, TopicProbe(catalog, Findings(catalog.options.settings)))


def _bind_to_new(
    catalog: Catalog,
    config: Config,
    fields: Mapping[str, Field],
    joints: Mapping[str, list[str]],
    begun: _Begun,
) -> Sampler | None:
    """Probes a recording that must be fetched anyway, not a finished one. None unless that gives the folder's fields.

    The folder tells that only of joints that are matched by name, in the order of the first recording.
    """
    old = {one for one in catalog.recordings if (one.name, one.own_fingerprint.hex()[:16]) in begun}
    episodes = sorted(catalog.episodes, key=lambda one: one.recording in old)
    if episodes[0] is catalog.episodes[0] or any(option.endswith(".names") for option in config.options):
        return None
    try:
        sampler = _bind(replace(catalog, episodes=episodes), config, fields)
    except (McapError, ValueError):
        return None
    by_name = all(part.joints for name in joints for part in sampler.fields[name].parts)
    same_joints = by_name and all(_names(sampler, name) == names for name, names in joints.items())
    same_kinds = all(one.kind == camera_kind(catalog.recordings, one.topic) for one in sampler.cameras.values())
    return sampler if same_joints and same_kinds else None


def _names(sampler: Sampler, signal: str) -> list[str]:
    return list(sampler.fields[signal].names or ())
