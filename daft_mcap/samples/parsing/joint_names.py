"""Which joints a field has."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from daft_mcap.errors import McapError
from daft_mcap.samples.clock import Clock
from daft_mcap.samples.probe import TopicProbe
from daft_mcap.samples.streams import DecodedMessages, Key, TopicStream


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
    seen, nameable = set(), set()
    for recording, messages in probe.samples(stream.topic):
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


def joint_of(name: str) -> str:
    """Of one of a joint's several numbers."""
    return name.rpartition("/")[0]
