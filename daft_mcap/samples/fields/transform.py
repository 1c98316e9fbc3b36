"""`TransformField`."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from daft_mcap.argument_checks import check_choice
from daft_mcap.container import Reader
from daft_mcap.runtime import cache
from daft_mcap.samples import poses
from daft_mcap.samples.arguments import check_number_type, check_text, set_argument
from daft_mcap.samples.clock import Clock
from daft_mcap.samples.entries import Found
from daft_mcap.samples.fields import BindContext, BoundField, Field, timing_identity
from daft_mcap.samples.fields.pose import found_poses, matched_links
from daft_mcap.samples.matching import Matches, RowRequest, Wanted
from daft_mcap.samples.parsing.transform_links import LINK, Links
from daft_mcap.samples.probe import TopicProbe
from daft_mcap.samples.rotations import ROTATIONS, pose_names
from daft_mcap.samples.search import Gathered, lasting
from daft_mcap.samples.streams import Key, TimeSeries
from daft_mcap.samples.ticks import stretches
from daft_mcap.timeline import matching
from daft_mcap.timeline.spans import touched
from daft_mcap.timeline.units import FOREVER, SECOND

Tree = Mapping[Key, TimeSeries]
"""By child frame."""


@dataclass(frozen=True)
class TransformField(Field):
    """The pose of `source_frame` in `target_frame`: x, y, z and a rotation.

    It maps a point in the source frame to the target frame, as tf2's `lookup_transform(target, source)` does. It also
    takes the arguments of every `Field`, which apply to each moving link on the way.

    Args:
        target_frame: The frame that the pose is given in.
        source_frame: The frame whose pose is wanted.
        topic: Links that move: `tf2_msgs/TFMessage`, or Foxglove's `FrameTransform` or `FrameTransforms`.
        static_topic: Links that hold for the whole recording, however late they are logged.
        rotation: As for `PoseField`. None is qx, qy, qz, qw with the sign that the links give it.
        dtype: `"float32"` or `"float64"`.
    """

    target_frame: str
    source_frame: str
    _: KW_ONLY
    topic: str | Sequence[str] = "/tf"
    static_topic: str = "/tf_static"
    rotation: str | None = None
    dtype: Any = "float32"

    is_vector = True
    _matches = (*Field._matches, "linear")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("target_frame", "source_frame", "static_topic"):
            check_text(name, getattr(self, name))
        if self.target_frame.lstrip("/") == self.source_frame.lstrip("/"):
            raise ValueError(f"target_frame and source_frame are both {self.target_frame!r}.")
        if self.rotation is not None:
            check_choice("rotation", self.rotation, tuple(ROTATIONS))
        set_argument(self, "dtype", check_number_type(self.dtype, floating=True))

    def bind(self, context: BindContext) -> BoundField:
        return Transform(self, context.clock.of(self.clock), context.probe)

    @property
    def needed_topics(self) -> tuple[str, ...]:
        return *self.topic_choices, self.static_topic

    @property
    def pose_rotation(self) -> str:
        return self.rotation or "quaternion"

    @property
    def name_prefix(self) -> str:
        return self.source_frame


@dataclass(frozen=True)
class _Ancestor:
    """For some entries, the pose of a frame in one of its ancestors.

    `oldest` is the time of the oldest moving link on the way, or FOREVER. `newest` is that of the newest of any kind.
    """

    frame: str
    entries: np.ndarray
    poses: np.ndarray
    oldest: np.ndarray
    newest: np.ndarray


class Transform(BoundField):
    field: TransformField
    may_be_static = True

    def __init__(self, field: TransformField, clock: Clock, probe: TopicProbe) -> None:
        if not any(recording.channel_ids([field.static_topic]) for recording in probe.recordings):
            probe.topic(field.one_topic)
        self.field, self.topics, self.dtype = field, frozenset([field.one_topic, field.static_topic]), field.dtype
        self._ends = field.target_frame.lstrip("/"), field.source_frame.lstrip("/")
        self.frame, self.names = self._ends[0], pose_names(field.pose_rotation)
        self.shape = (len(self.names),)
        self._moving = probe.check_clock(probe.stream(field.one_topic, clock, Links(), floating=True))
        self._static = probe.stream(field.static_topic, Clock(), Links(), floating=True)
        probe.learned(["frames", self._ends], None, self._check_frames, self._static, self._moving)
        self.identity = {
            "field": "transform",
            "topics": [field.one_topic, field.static_topic],
            "frames": self._ends,
            "dtype": self.dtype,
            **timing_identity(field, clock),
            **({} if field.rotation is None else {"rotation": field.rotation}),
        }

    @property
    def timed_topic(self) -> str:
        return self._moving.topic

    def find(self, request: RowRequest) -> Found:
        found = self._looked_up(self.wanted(request))
        links = np.empty(len(found.real), LINK)
        links["pose"], links["parent"] = found.values, self.frame
        if self.field.rotation is None:
            return replace(found, values=found.values.astype(self.dtype), links=links)
        return found_poses(links, found.real, found.times, self.field.rotation, self.dtype)

    def at(self, source: str, wanted: Wanted) -> Found:
        """Any frame's pose, at times of the caller's choice: interpolated, or else by the latest links."""
        other = copy.copy(self)
        other._ends = self._ends[0], source
        wanted = replace(wanted, match="linear", staleness_ns=FOREVER, ends=None, by_cadence=True)
        found = other._looked_up(wanted)
        if (left := wanted.possible & ~found.real).any():
            latest = other._looked_up(replace(wanted, match="previous", possible=left))
            found.values[left], found.real[left] = latest.values[left], latest.real[left]
        return found

    def _looked_up(self, wanted: Wanted) -> Found:
        recording = wanted.request.episode.recording
        fixed = cache("static_transforms").load(
            (recording.key, self._static.token),
            lambda: self._static_tree(wanted.request.reader),
            lambda tree: 16 + sum(map(len, tree.by_key.values())),
        )
        static = fixed.by_key
        gathered = wanted.gather(self._moving, lambda seen: self._links_between({**seen, **static}) - set(static))
        moving = gathered.by_key
        tree = {**moving, **static}
        on_the_way = self._links_between(tree) - set(static)
        matches = wanted.matches(self._moving, gathered, [child for child in moving if child in on_the_way])
        found = replace(Found.nothing(len(wanted), (), float), values=poses.identities(len(wanted)))
        targets, sources = (self._chain(end, wanted, tree, matches, fixed) for end in self._ends)
        # Ancestors come nearest first, so each entry goes by way of the lowest ancestor that its two frames share.
        for source in sources:
            for target in (one for one in targets if one.frame == source.frame):
                _, up, down = np.intersect1d(source.entries, target.entries, True, return_indices=True)
                new = ~found.real[source.entries[up]]
                entries, up, down = source.entries[up[new]], up[new], down[new]
                found.values[entries] = poses.compose(poses.invert(target.poses[down]), source.poses[up])
                oldest = np.minimum(source.oldest[up], target.oldest[down])
                newest = np.maximum(source.newest[up], target.newest[down])
                found.times[entries] = np.where(oldest < FOREVER, oldest, newest)
                found.real[entries] = True
        if fixed.lost:
            wanted.note_damage(~found.real)
        if moving and wanted.possible.any() and not {one.frame for one in targets} & {one.frame for one in sources}:
            self._report_apart(wanted, tree)
        return found

    def _report_apart(self, wanted: Wanted, tree: Tree) -> None:
        """Tells of frames that a recording seems never to join, and not of links that are late to start, or stale."""
        recording, last = wanted.request.episode.recording, int(wanted.times.max())
        (targets, sources), _ = self._ancestors(tree)
        if not targets & sources and wanted.staleness_ns == FOREVER and last > recording.start_ns + SECOND:
            target, source = self._ends
            message = f"no links join {target!r} to {source!r} by {last}. The field is null until they do."
            recording.settings.warner.warn(recording.path, f"frames {target} and {source}", message)

    def _chain(
        self, frame: str, wanted: Wanted, tree: Tree, moving: Mapping[Key, Matches], static: Gathered
    ) -> list[_Ancestor]:
        """Level by level. Entries part ways where a frame's parent changes in time."""
        entries = np.flatnonzero(wanted.possible)
        never = np.full(len(entries), FOREVER)
        chain = [(_Ancestor(frame, entries, poses.identities(len(entries)), never, -never), {frame})]
        for ancestor, passed in chain:
            if ancestor.frame not in static.by_key and ancestor.frame not in moving:
                continue
            links, times, real = _links_at(tree[ancestor.frame], wanted, ancestor.entries, moving.get(ancestor.frame))
            if static.lost and ancestor.frame not in moving:
                at = wanted.times[ancestor.entries]
                real &= ~touched(static.lost, np.where(times > at, 0, times + 1), np.maximum(at, times - 1))
            oldest = np.minimum(times, ancestor.oldest) if ancestor.frame in moving else ancestor.oldest
            for parent in sorted(set(links["parent"][real]) - passed):
                own = real & (links["parent"] == parent)
                composed = poses.compose(links["pose"][own], ancestor.poses[own])
                higher = _Ancestor(
                    parent, ancestor.entries[own], composed, oldest[own], np.maximum(times, ancestor.newest)[own]
                )
                chain.append((higher, passed | {parent}))
        return [ancestor for ancestor, _ in chain]

    def _links_between(self, tree: Tree) -> set[Key]:
        """The child frames on the way, or all that might be where the way is not plain yet."""
        (targets, sources), forked = self._ancestors(tree)
        return targets | sources if forked else targets ^ sources

    def _ancestors(self, tree: Tree) -> tuple[list[set[Key]], bool]:
        """Each end with all frames above it, and whether any of those has had more than one parent."""
        lines, forked = [], False
        for end in self._ends:
            line: list[Key] = [end]
            for frame in line:
                parents = set(tree[frame].values["parent"]) if frame in tree else set()
                forked |= len(parents) > 1
                line += parents - set(line)
            lines.append(set(line))
        return lines, forked

    def _static_tree(self, given: Reader) -> Gathered:
        """All of the recording's static links. Repeats are dropped, unless after a loss.

        A static link is meant never to change, so a loss counts only where it is known to have held one.
        """
        tree: dict[Key, TimeSeries] = {}
        recording, shared = given.recording, lasting(given)
        ids, lost = recording.channel_ids([self._static.topic]), set[tuple[int, int]]()
        listed = np.array([bool(held and held & ids) for held in recording.channel_sets], bool)
        holders = set(recording.chunks[["start", "last"]][listed[recording.chunks["channel_set"]]].tolist())
        for start, end, reader in stretches(recording, ids, recording.start_ns, recording.end_ns, shared):
            skipped: list[int] = []
            by_key = self._static.read(reader.between(ids, start, end), recording, skipped)
            lost |= holders.intersection(reader.lost(ids, start, end)) | {(time, time) for time in skipped}
            for child, series in by_key.items():
                series = TimeSeries.join([tree[child], series]) if child in tree else series
                after_loss = touched(Clock().widened(lost), series.times[:-1], series.times[1:])
                tree[child] = series[np.r_[True, (series.values[1:] != series.values[:-1]) | after_loss]]
        return Gathered(tree, Clock().widened(lost))

    def _check_frames(self, probe: TopicProbe) -> None:
        frames: set[Key] = set()
        for stream in (self._static, self._moving):
            for recording, messages in probe.samples(stream.topic):
                for child, series in replace(stream, clock=Clock()).read(messages, recording).items():
                    frames |= {child, *series.values["parent"]}
                if frames.issuperset(self._ends):
                    return
                if stream is self._static and frames.intersection(self._ends):
                    break
        if frames:
            unknown = next(end for end in self._ends if end not in frames)
            raise ValueError(
                f"There is no frame {unknown!r} on {self._moving.topic} or {self._static.topic} in the first "
                f"recordings. Their frames are: {', '.join(sorted(map(str, frames)))}. "
                "If a later recording has it, list that one first."
            )


def _links_at(
    series: TimeSeries, wanted: Wanted, entries: np.ndarray, matches: Matches | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The link that each entry takes, its time, and whether there is one. A static link has no `matches`."""
    if matches is None:
        indexes = matching.previous(series.times, np.maximum(wanted.times[entries], series.times[0]))
        return series.values[indexes], series.times[indexes], indexes >= 0
    return matched_links(series, matches, entries)
