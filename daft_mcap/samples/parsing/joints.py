"""Values by the name of their joint."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pyarrow as pa

from daft_mcap.container import Recording
from daft_mcap.errors import McapError
from daft_mcap.messages import Decoder, FieldPath
from daft_mcap.samples.clock import Clock
from daft_mcap.samples.parsing.joint_layouts import JointLayout, joint_of
from daft_mcap.samples.parsing.selects import Ragged, Select
from daft_mcap.samples.probe import TopicProbe
from daft_mcap.samples.streams import DecodedMessages, Key, Readings, TopicStream


class RepeatedNameError(McapError):
    """One message gives a name to several values, so the name does not tell which is meant."""


@dataclass(frozen=True)
class JointNames:
    """`order` has the joints of the call's first recording. With `presumed`, the user did not name the `wanted`.

    Where a joint has several numbers, each is named on its own, as `shoulder/velocity`.
    """

    order: tuple[str, ...]
    wanted: tuple[str, ...]
    presumed: bool = False

    def check(self, decoded: DecodedMessages, seen: Iterable[Key]) -> None:
        """Raises where a joint would be dropped that the user has not chosen to drop. It is no damage to skip."""
        if self.presumed and not set(seen := list(seen)) <= set(self.order):
            raise McapError(
                f"{decoded.channel.topic} has the joints {seen}, but the field has {list(self.order)}, from a sample "
                "of the call's first recording. Pass names= to choose the joints.",
                path=decoded.recording.path,
            )


def find_joint_names(
    stream: TopicStream, probe: TopicProbe, names: Sequence[str] | None, what: str, nested: bool = False
) -> JointNames | None:
    """From a stream with a key for every joint that it sees. None where the first recordings name no joints."""
    order: dict[Key, None] = {}
    seen, nameable = set[Recording](), set[Key]()
    sampled = probe.samples(stream.topic, lambda one: bool(order) or one not in seen)
    for recording, messages in sampled:
        if not order and recording in seen:
            break
        seen.add(recording)
        by_key = replace(stream, clock=Clock()).read(messages, recording)
        # Joints that first come in the same message keep their order, since the sort is stable.
        order |= dict.fromkeys(sorted(by_key, key=lambda key: (by_key[key].times[0], by_key[key].positions[0])))
        nameable = {*order, *(joint_of(str(name)) for name in order if nested)}
        if order and set(names or ()) <= nameable:
            break
    if not order:
        return None
    known = tuple(map(str, order))
    if unknown := [name for name in names or () if name not in nameable]:
        raise ValueError(
            f"{stream.topic} has no joint {unknown[0]!r} with {what} in the first recordings. "
            f"Its joints are: {', '.join(known)}. If a later recording has it, list that one first."
        )
    chosen = ([name] if name in order else [one for one in known if joint_of(one) == name] for name in names or known)
    return JointNames(known, tuple(dict.fromkeys(chain.from_iterable(chosen))), presumed=names is None)


@dataclass(frozen=True)
class Joints:
    """A key per joint. A message without names has its values in the `order` of the call's first recording."""

    select: Select
    names: JointNames | None = None
    """None is every joint that is seen."""
    may_repeat: bool = False

    @property
    def order(self) -> tuple[str, ...]:
        return self.names.order if self.names else ()

    def paths(self, decoder: Decoder) -> list[FieldPath]:
        self.select.check(decoder.schema)
        layout = JointLayout.of(self.select, decoder.schema)
        return [self.select.path] if layout is None else layout.paths

    def parse(self, decoded: DecodedMessages) -> Mapping[Key, Readings]:
        layout, messages = JointLayout.of(self.select, decoded.schema), decoded.batch.to_struct_array()
        if layout is None:
            values = Select(self.select.text, self.select.path).take(messages)
            names = Ragged(pa.array([], pa.large_string()), 0 * values.counts, values.valid)
        else:
            values, names = layout.take(messages)
        encoded = names.flat.fill_null("").dictionary_encode()
        known = list(dict.fromkeys([*self.order, *encoded.dictionary.to_pylist()]))
        named = np.array([known.index(name) for name in encoded.dictionary.to_pylist()], np.int32)

        filled = values.valid & (values.counts > 0)
        by_name = filled & (names.counts == values.counts)
        by_index = filled & (names.counts == 0) & (values.counts == len(self.order))
        told = values.counts > 0 if layout and layout.nested else filled
        if self.names is not None and (odd := np.flatnonzero(told & ~by_name & ~by_index)).size:
            decoded.warn(
                f"count of {self.select.text}",
                f"a message on {decoded.channel.topic} has {values.counts[odd[0]]} values for {self.select.text!r} and "
                f"{names.counts[odd[0]]} names, where the joints are {list(self.order)}. Such messages are left out.",
            )
        # The joint of each value, as an index into `known`.
        joints = np.full(len(values.flat), -1, np.int32)
        joints[np.repeat(by_name, values.counts)] = named[encoded.indices.to_numpy()][np.repeat(by_name, names.counts)]
        joints[np.repeat(by_index, values.counts)] = np.tile(np.arange(len(self.order)), int(by_index.sum()))
        owners = np.repeat(np.arange(len(messages)), values.counts)
        if self.names is not None and self.names.presumed:
            if len(known) > len(self.order):
                self.names.check(decoded, [known[joint] for joint in np.unique(joints[joints >= 0]).tolist()])
            self._report_order(decoded, joints, owners)

        names_wanted = known if self.names is None else self.names.wanted
        if len(messages) and by_name.all() and values.uniform:
            table = joints.reshape(len(messages), -1)
            if (table == table[0]).all() and len(set(listed := table[0].tolist())) == len(listed):
                # The usual case. Joints that share their `rows` are later timed and matched once for all.
                rows, columns = np.arange(len(messages)), values.matrix().T.copy()
                pairs = zip((known[joint] for joint in listed), columns, strict=True)
                return {name: Readings(rows, column) for name, column in pairs if name in names_wanted}

        found = {}
        for name in names_wanted:
            if len(indexes := np.flatnonzero(joints == known.index(name))):
                found[name] = indexes
                twice = np.flatnonzero(np.diff(owners[indexes]) == 0)
                firsts, seconds = values.flat[indexes[twice]], values.flat[indexes[twice + 1]]
                if len(twice) and not self.may_repeat and not np.array_equal(firsts, seconds, equal_nan=True):
                    raise RepeatedNameError(
                        f"a message on {decoded.channel.topic} has several values of {self.select.text!r} under the "
                        f"name {name!r}. Leave it out of names=, or use read_topic or a CustomField.",
                        path=decoded.recording.path,
                    )
        in_order = sorted(found.items(), key=lambda item: item[1][0])
        return {name: Readings(owners[indexes], values.flat[indexes]) for name, indexes in in_order}

    def _report_order(self, decoded: DecodedMessages, joints: np.ndarray, owners: np.ndarray) -> None:
        topic, first = decoded.channel.topic, f"the first recording's joints, {list(self.order)}"
        usual = joints >= 0
        if ((np.diff(joints[usual]) < 0) & (np.diff(owners[usual]) == 0)).any():
            message = f"{topic} lists its joints in another order. They are matched by name to {first}."
            decoded.warn("joint order", f"{message} Pass names= to fix the order.")
