"""Parses concatenated `.msg`, `.srv` and `.action` definitions, of ROS 1 or ROS 2."""

from __future__ import annotations

import re
from itertools import pairwise

from daft_mcap.limits import Limits
from daft_mcap.messages.errors import MalformedPayload, check_depth
from daft_mcap.messages.schemas.definitions import NUMBERS, Definition, Repeated, Scalar, Struct, Text

_LINE = re.compile(
    r"(?P<type>[A-Za-z][\w/]*)(?:<=\d+)?(?P<array>\s*\[(?:<=\d+|(?P<count>\d{1,12}))?\])?"
    r"\s+(?P<name>\w+)(?:(?P<constant>\s*=.*)|\s.*)?",
    re.ASCII,
)
_HEADINGS = ("MSG:", "SRV:", "ACTION:")
_SEPARATOR_SIGNS = 80
_BOTH: dict[str, Definition] = {**NUMBERS, "bool": Scalar("bool"), "char": NUMBERS["uint8"], "string": Text()}
_DURATION = Struct([("sec", NUMBERS["int32"]), ("nanosec", NUMBERS["int32"])])
_ROS2_TIME = Struct([("sec", NUMBERS["int32"]), ("nanosec", NUMBERS["uint32"])])
_ROS1_TIME = Struct([("sec", NUMBERS["uint32"]), ("nanosec", NUMBERS["uint32"])])
_ROS1 = {**_BOTH, "byte": Scalar("int8", octet=True), "time": _ROS1_TIME, "duration": _DURATION}
_ROS2 = {**_BOTH, "byte": NUMBERS["uint8"], "wstring": Text(wide=True), "time": _ROS2_TIME, "duration": _DURATION}

# Types that writers leave out of a schema, taking them as known.
_IMPLIED = {
    "builtin_interfaces/Time": ["int32 sec", "uint32 nanosec"],
    "builtin_interfaces/Duration": ["int32 sec", "uint32 nanosec"],
    "unique_identifier_msgs/UUID": ["uint8[16] uuid"],
    "service_msgs/ServiceEventInfo": [
        "uint8 event_type",
        "builtin_interfaces/Time stamp",
        "char[16] client_gid",
        "int64 sequence_number",
    ],
}


def parse_msg(name: str, data: bytes, limits: Limits, *, ros1: bool) -> Struct:
    header = ["uint32 seq", "time stamp", "string frame_id"][0 if ros1 else 1 :]
    sections = {**_IMPLIED, "std_msgs/Header": header, **_sections(_key(name), data.decode("utf-8-sig", "replace"))}
    return _Resolver(sections, _ROS1 if ros1 else _ROS2, limits).struct(_key(name), ())


def _key(name: str) -> str:
    """`pkg/msg/Type` and `pkg/Type` are one type."""
    parts = name.split("/")
    return f"{parts[0]}/{parts[-1]}" if len(parts) > 1 else name


def _sections(root: str, text: str) -> dict[str, list[str]]:
    """The lines of each type, without comments. Of two definitions under one name, the first counts."""
    current: list[str] = []
    sections = {root: current}
    lines = [line for whole in re.split(r"[\r\n]+", text) if (line := whole.strip())]
    for whole, following in pairwise([*lines, ""]):
        line = whole.partition("#")[0].strip()
        if line.startswith(_HEADINGS):
            name = _key(line.partition(":")[2].strip())
            if name != root and not line.startswith("MSG:"):
                # A package may have a service and a message of one name.
                name += "_Event"
            if name != root or sections[root]:
                current = []
                sections.setdefault(name, current)
        elif line.strip("="):
            current.append(_without_separator(line) if following.startswith(_HEADINGS) else line)
    for name, section in list(sections.items()):
        if "---" in section:
            sections.update(_generated(name, section))
    return sections


def _without_separator(line: str) -> str:
    """After a definition with no last newline, rosbag2 puts the separator on its last line, where it is no constant."""
    bare = line.rstrip("=")
    signs = len(line) - len(bare)
    is_constant = signs < 3 or (signs > _SEPARATOR_SIGNS and line.startswith(("string", "wstring")))
    return line if is_constant else bare.rstrip()


def _generated(name: str, lines: list[str]) -> dict[str, list[str]]:
    """The types that ROS 2 makes of a service or an action. A recorder files its text under any of their names."""
    parts: list[list[str]] = [[]]
    for line in lines:
        if line == "---":
            parts.append([])
        else:
            parts[-1].append(line)
    if len(parts) == 2:
        return _service(re.sub(r"(_(Event|Request|Response))+$", "", name), *parts)
    if len(parts) > 3:
        raise MalformedPayload(f"{name} has more parts than a service or an action")
    action = re.sub(r"(_(SendGoal|GetResult|Event|Request|Response|Goal|Result|Feedback(Message)?))+$", "", name)
    goal_id = "unique_identifier_msgs/UUID goal_id"
    return {
        **dict(zip((f"{action}_Goal", f"{action}_Result", f"{action}_Feedback"), parts, strict=True)),
        f"{action}_FeedbackMessage": [goal_id, f"{action}_Feedback feedback"],
        **_service(f"{action}_SendGoal", [goal_id, f"{action}_Goal goal"], ["bool accepted", "time stamp"]),
        **_service(f"{action}_GetResult", [goal_id], ["int8 status", f"{action}_Result result"]),
    }


def _service(name: str, request: list[str], response: list[str]) -> dict[str, list[str]]:
    return {
        f"{name}_Request": request,
        f"{name}_Response": response,
        f"{name}_Event": [
            "service_msgs/ServiceEventInfo info",
            f"{name}_Request[<=1] request",
            f"{name}_Response[<=1] response",
        ],
    }


class _Resolver:
    def __init__(self, sections: dict[str, list[str]], builtins: dict[str, Definition], limits: Limits) -> None:
        self._sections, self._builtins, self._limits = sections, builtins, limits
        self._done: dict[str, Struct] = {}

    def struct(self, name: str, parents: tuple[str, ...]) -> Struct:
        if name in parents:
            raise MalformedPayload(f"{name} contains itself")
        check_depth(len(parents) + 1, self._limits)
        if name not in self._done:
            fields = (self._field(line, (*parents, name)) for line in self._sections[name])
            self._done[name] = Struct([field for field in fields if field])
        check_depth(len(parents) + self._done[name].depth, self._limits)
        return self._done[name]

    def _field(self, line: str, parents: tuple[str, ...]) -> tuple[str, Definition] | None:
        found = _LINE.fullmatch(line)
        if not found:
            raise MalformedPayload(f"the line {line[:80]!r} is not a field or a constant")
        if found["constant"]:
            return None
        kind = self._builtins.get(found["type"]) or self.struct(self._find(found["type"], parents[-1]), parents)
        if found["array"]:
            kind = Repeated(kind, int(found["count"]) if found["count"] else None)
        return found["name"], kind

    def _find(self, name: str, owner: str) -> str:
        if "/" in name:
            candidates = [_key(name)]
        else:
            candidates = [f"{owner.partition('/')[0]}/{name}", name, *["std_msgs/Header"] * (name == "Header")]
        for candidate in candidates:
            if candidate in self._sections:
                return candidate
        raise MalformedPayload(f"{owner} uses the type {name!r}, which the schema does not define")
