"""Values by the name of their joint."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from daft_mcap.messages import Decoder, FieldPath
from daft_mcap.samples.selects import Ragged, Select, Step, element_type
from daft_mcap.samples.streams import Decoded, Key, Readings

_NAME_LISTS = ("name", "joint_names", "names")


@dataclass(frozen=True)
class Layout:
    """Where a schema keeps a value per joint and the joints' names. `pick` is the select's index into the joints."""

    values: Select
    names: Select
    pick: int | slice | None

    @staticmethod
    def of(select: Select, schema: pa.Schema) -> Layout | None:
        """Either lists side by side, as in `JointState` and `JointTrajectory`, or a list of structs with a `name`."""
        kind, steps = pa.struct(schema), select.steps
        names: tuple[Step, ...] | None = None
        for at, step in enumerate(steps):
            if isinstance(step, str) and pa.types.is_struct(kind):
                lists = (name for name in _NAME_LISTS if _member(kind, name) == pa.large_list(pa.large_string()))
                names = next(((*steps[:at], name) for name in lists), names)
                kind = kind.field(step).type
            elif isinstance(step, int):
                kind = element_type(kind)
            else:
                return None
            if not pa.types.is_large_list(kind):
                continue
            head, rest, pick = steps[: at + 1], steps[at + 1 :], None
            if rest and not isinstance(rest[0], str):
                pick, rest = rest[0], rest[1:]
            if _member(kind.value_type, "name") == pa.large_string() and len(rest) == 1:
                if _is_number(_member(kind.value_type, str(rest[0]))):
                    return Layout(Select(select.text, (*head, *rest)), Select("name", (*head, "name")), pick)
            elif _is_number(kind.value_type) and names is not None:
                return Layout(Select(select.text, head), Select("names", names), pick)
        return None


def _member(kind: pa.DataType, name: str) -> pa.DataType:
    return kind.field(name).type if pa.types.is_struct(kind) and name in kind.names else pa.null()


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind))


@dataclass(frozen=True)
class Joints:
    """A key per joint. A message without names has its values in the `order` of the call's first recording."""

    select: Select
    order: tuple[str, ...] = ()
    wanted: tuple[str, ...] | None = None
    """None is every joint that is seen."""
    presumed: bool = False
    """The user did not name the joints, so is told of any that differ."""

    def paths(self, decoder: Decoder) -> list[FieldPath]:
        self.select.check(decoder.schema)
        layout = Layout.of(self.select, decoder.schema)
        return [self.select.path] if layout is None else [layout.values.path, layout.names.path]

    def parse(self, decoded: Decoded) -> Mapping[Key, Readings]:
        layout, messages = Layout.of(self.select, decoded.schema), decoded.batch.to_struct_array()
        if layout is None:
            values = Select(self.select.text, self.select.path).take(messages)
            names = Ragged(pa.array([], pa.large_string()), 0 * values.counts, values.valid)
        else:
            values, names = layout.values.take(messages), layout.names.take(messages)
        encoded = names.flat.fill_null("").dictionary_encode()
        known = list(dict.fromkeys([*self.order, *encoded.dictionary.to_pylist()]))
        named = np.array([known.index(name) for name in encoded.dictionary.to_pylist()], np.int32)

        filled = values.valid & (values.counts > 0)
        by_name = filled & (names.counts == values.counts)
        by_place = filled & (names.counts == 0) & (values.counts == len(self.order))
        if self.wanted is not None and (odd := np.flatnonzero(filled & ~by_name & ~by_place)).size:
            decoded.warn(
                f"count of {self.select.text}",
                f"a message on {decoded.channel.topic} has {values.counts[odd[0]]} values for {self.select.text!r} and "
                f"{names.counts[odd[0]]} names, where the joints are {list(self.order)}. Such messages are left out.",
            )
        # The joint of each value, as a place in `known`.
        joints = np.full(len(values.flat), -1, np.int32)
        joints[np.repeat(by_name, values.counts)] = named[encoded.indices.to_numpy()][np.repeat(by_name, names.counts)]
        joints[np.repeat(by_place, values.counts)] = np.tile(np.arange(len(self.order)), int(by_place.sum()))
        owners = np.repeat(np.arange(len(messages)), values.counts)
        if self.presumed:
            self._report_differences(decoded, known, joints, owners)

        names_wanted = known if self.wanted is None else self.wanted
        if len(messages) and by_name.all() and values.uniform:
            table = joints.reshape(len(messages), -1)
            if (table == table[0]).all() and len(set(listed := table[0].tolist())) == len(listed):
                # The usual case. Joints that share their `rows` are later timed and matched once for all.
                rows, columns = np.arange(len(messages)), values.matrix().T.copy()
                pairs = zip((known[joint] for joint in listed), columns, strict=True)
                return {name: Readings(rows, column) for name, column in pairs if name in names_wanted}

        found = {}
        for name in names_wanted:
            if len(places := np.flatnonzero(joints == known.index(name))):
                found[name] = places
        in_order = sorted(found.items(), key=lambda item: item[1][0])
        return {name: Readings(owners[places], values.flat[places]) for name, places in in_order}

    def _report_differences(self, decoded: Decoded, known: list[str], joints: np.ndarray, owners: np.ndarray) -> None:
        topic, first = decoded.channel.topic, f"the first recording's joints, {list(self.order)}"
        if len(extra := joints[joints >= len(self.order)]):
            message = f"{topic} has a joint {known[extra[0]]!r}, which is left out: it is not among {first}."
            decoded.warn("extra joints", f"{message} Pass names= to choose the joints.")
        usual = (joints >= 0) & (joints < len(self.order))
        if ((np.diff(joints[usual]) < 0) & (np.diff(owners[usual]) == 0)).any():
            message = f"{topic} lists its joints in another order. They are matched by name to {first}."
            decoded.warn("joint order", f"{message} Pass names= to fix the order.")
