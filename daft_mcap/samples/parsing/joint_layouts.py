"""Where a schema keeps its joints' values and their names."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daft_mcap.messages import FieldPath
from daft_mcap.samples.dtypes import is_number
from daft_mcap.samples.parsing.selects import Ragged, Select, Step, element_type, members_of
from daft_mcap.timeline.ticks import indexes_in_runs

T = TypeVar("T")
Pick = int | slice | None

_NAME_LISTS = ("name", "joint_names", "names")
_TEXTS = pa.large_list(pa.large_string())


@dataclass(frozen=True)
class _Within:
    """The numbers in one joint's struct. They are called by its own list of `names`, its `members`, or by index."""

    values: Select
    names: Select | None
    members: tuple[str, ...]
    pick: Pick

    def labels(self, structs: pa.StructArray, counts: np.ndarray) -> pa.Array:
        """For each number, where the structs have `counts` of them."""
        indexes = indexes_in_runs(counts)
        if self.members:
            return pa.array(self.members, pa.large_string()).take(indexes)
        numbered = pa.array(indexes).cast(pa.large_string())
        if self.names is None:
            return numbered
        own = self.names.take(structs)
        firsts = np.repeat(np.cumsum(own.counts) - own.counts, counts)
        return pc.coalesce(
            own.flat.take(pa.array(firsts + indexes, mask=np.repeat(own.counts != counts, counts))), numbered
        )


@dataclass(frozen=True)
class JointLayout:
    """`values` leads to a number for each joint or, with `within`, to a struct for each.

    `pick` is the select's index into the joints. A `series` lists every joint's value again for each point in time.
    """

    values: Select
    names: Select
    pick: Pick = None
    within: _Within | None = None
    series: bool = False

    @staticmethod
    def of(select: Select, schema: pa.Schema) -> JointLayout | None:
        """Either lists side by side, as in `JointState` and `DynamicJointState`, or a list of structs with a `name`."""
        kind, steps = pa.struct(schema), select.steps
        names: tuple[Step, ...] | None = None
        for at, step in enumerate(steps):
            if isinstance(step, str) and pa.types.is_struct(kind):
                names = next(((*steps[:at], name) for name in _NAME_LISTS if _member(kind, name) == _TEXTS), names)
                kind = kind.field(step).type
            elif isinstance(step, int):
                kind = element_type(kind)
            else:
                return None
            if not pa.types.is_large_list(kind):
                continue
            head, rest, pick, element = steps[: at + 1], steps[at + 1 :], None, kind.value_type
            if rest and not isinstance(rest[0], str):
                pick, rest = rest[0], rest[1:]
            if _member(element, "name") == pa.large_string():
                if not _has_names(element, rest):
                    return _per_joint(Select(select.text, head), (*head, "name"), pick, element, rest)
            elif names is None:
                continue
            elif is_number(element):
                return JointLayout(Select(select.text, head), Select("names", names), pick)
            elif not pa.types.is_null(_member(element, "time_from_start")):
                if not isinstance(pick, int) and rest and pa.types.is_large_list(_member(element, str(rest[0]))):
                    return JointLayout(select, Select("names", names), series=True)
            elif pa.types.is_struct(element) and not _has_names(element, rest):
                return _per_joint(Select(select.text, head), names, pick, element, rest)
        return None

    @property
    def nested(self) -> bool:
        return self.within is not None

    @property
    def paths(self) -> list[FieldPath]:
        inner = [] if self.within is None else [self.within.values, self.within.names]
        return [self.names.path, *([(*self.values.path, *one.path) for one in inner if one] or [self.values.path])]

    def take(self, messages: pa.StructArray) -> tuple[Ragged, Ragged]:
        """Each message's values, and as many names where they fit."""
        names, within = self.names.take(messages), self.within
        if within is None:
            return self.values.take(messages), names
        structs = self.values.elements(messages)
        numbers = within.values.take(structs.flat)
        values = numbers.grouped(structs.counts, structs.valid)
        fits = names.counts == structs.counts
        kept = np.repeat(fits, structs.counts)
        counts = numbers.counts[kept]
        joints = names.flat.filter(np.repeat(fits, names.counts)).take(np.repeat(np.arange(len(counts)), counts))
        labels = within.labels(structs.flat.filter(kept), counts)
        joined = pc.binary_join_element_wise(joints, labels, pa.scalar("/", pa.large_string()))
        # A message whose names do not fit has no value: by index, it would give those of other joints.
        values = replace(values, valid=values.valid & (fits | (names.counts == 0)))
        return values, Ragged(joined, values.counts * fits, names.valid)

    def picked(self, names: Sequence[str]) -> tuple[str, ...]:
        """What the select's indexes take of some names, counted in their order."""
        if self.within is None:
            return tuple(_picked(names, self.pick))
        by_joint: dict[str, list[str]] = {}
        for name in names:
            by_joint.setdefault(joint_of(name), []).append(name)
        return tuple(
            name for own in _picked([*by_joint.values()], self.pick) for name in _picked(own, self.within.pick)
        )

    def labels(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """A joint's own name will do where each has one number."""
        joints = tuple(map(joint_of, names))
        return joints if self.nested and len(set(joints)) == len(joints) else names


def joint_of(name: str) -> str:
    """Of one of a joint's several numbers."""
    return name.rpartition("/")[0]


def _per_joint(
    head: Select, names: tuple[Step, ...], pick: Pick, kind: pa.DataType, rest: tuple[Step, ...]
) -> JointLayout:
    """For a list with a struct of type `kind` for each joint, of which `rest` is selected."""
    listed, owner, inner = Select("names", names), kind, None
    path = rest
    if rest and not isinstance(last := rest[-1], str):
        path, inner = rest[:-1], last
    for step in path:
        owner, kind = kind, _member(kind, step) if isinstance(step, str) else pa.null()
    if is_number(kind):
        return JointLayout(Select(head.text, (*head.steps, *rest)), listed, pick)
    if pa.types.is_large_list(kind) and is_number(kind.value_type):
        beside = [one.name for one in owner if one.type == _TEXTS and one.name.endswith(("name", "names"))]
        own = Select("names", (*path[:-1], beside[0])) if beside else None
        return JointLayout(head, listed, pick, _Within(Select(head.text, path), own, (), inner))
    members = members_of(kind) if inner is None and _is_plain(kind) else []
    return JointLayout(head, listed, pick, _Within(Select(head.text, rest), None, tuple(members), None))


def _has_names(kind: pa.DataType, rest: tuple[Step, ...]) -> bool:
    """Whether a struct is a group that names its own joints, such as one arm of several."""
    for step in rest:
        if any(_member(kind, name) == _TEXTS for name in _NAME_LISTS):
            return True
        kind = _member(kind, step) if isinstance(step, str) else element_type(kind) or pa.null()
        if pa.types.is_large_list(kind) and _member(kind.value_type, "name") == pa.large_string():
            return True
    return False


def _picked(items: Sequence[T], pick: Pick) -> Sequence[T]:
    if isinstance(pick, int):
        return items[pick:][:1] if pick >= -len(items) else []
    return items if pick is None else items[pick]


def _member(kind: pa.DataType, name: str) -> pa.DataType:
    return kind.field(name).type if pa.types.is_struct(kind) and name in kind.names else pa.null()


def _is_plain(kind: pa.DataType) -> bool:
    """A number, or structs of such, with no list."""
    return all(_is_plain(one.type) for one in kind) if pa.types.is_struct(kind) else is_number(kind)
