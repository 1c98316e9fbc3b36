"""Parses concatenated `.msg` and `.srv` definitions, of ROS 1 or ROS 2."""

from __future__ import annotations

import re

from daft_mcap.limits import Limits
from daft_mcap.messages.definitions import NUMBERS, Definition, Repeated, Scalar, Struct, Text
from daft_mcap.messages.faults import Malformed, check_depth

_LINE = re.compile(
    r"(?P<type>[A-Za-z][\w/]*)(?:<=\d+)?(?P<array>\s*\[(?:<=\d+|(?P<count>\d{1,12}))?\])?"
    r"\s+(?P<name>\w+)(?:(?P<constant>\s*=.*)|\s.*)?",
    re.ASCII,
)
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
    for whole in re.split(r"[\r\n]+", text):
        line = whole.partition("#")[0].strip()
        if line.startswith(("MSG:", "SRV:", "ACTION:")):
            name = _key(line.partition(":")[2].strip())
            if name != root or sections[root]:
                current = []
                sections.setdefault(name, current)
        elif line.strip("="):
            current.append(line)
    for name, lines in list(sections.items()):
        if "---" in lines:
            sections.update(_service(name, lines))
    return sections


def _service(name: str, lines: list[str]) -> dict[str, list[str]]:
    """The types that ROS 2 generates from a service. A recorder files the `.srv` text under any of their names."""
    service = re.sub(r"_(Event|Request|Response)$", "", name)
    split = lines.index("---")
    return {
        f"{service}_Request": lines[:split],
        f"{service}_Response": lines[split + 1 :],
        f"{service}_Event": [
            "service_msgs/ServiceEventInfo info",
            f"{service}_Request[<=1] request",
            f"{service}_Response[<=1] response",
        ],
    }


class _Resolver:
    def __init__(self, sections: dict[str, list[str]], builtins: dict[str, Definition], limits: Limits) -> None:
        self._sections, self._builtins, self._limits = sections, builtins, limits
        self._done: dict[str, Struct] = {}

    def struct(self, name: str, parents: tuple[str, ...]) -> Struct:
        if name in parents:
            raise Malformed(f"{name} contains itself")
        check_depth(len(parents) + 1, self._limits)
        if name not in self._done:
            fields = (self._field(line, (*parents, name)) for line in self._sections[name])
            self._done[name] = Struct([field for field in fields if field])
        check_depth(len(parents) + self._done[name].depth, self._limits)
        return self._done[name]

    def _field(self, line: str, parents: tuple[str, ...]) -> tuple[str, Definition] | None:
        found = _LINE.fullmatch(line)
        if not found:
            raise Malformed(f"the line {line[:80]!r} is not a field or a constant")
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
        raise Malformed(f"{owner} uses the type {name!r}, which the schema does not define")
