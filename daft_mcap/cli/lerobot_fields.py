"""The fields of `to-lerobot`, as a TOML document: the user's, or one proposed from the topics."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from daft_mcap.cli.job.config import Reader, check_keys
from daft_mcap.cli.job.topics import IS_COMMAND, JOINT_SELECTS, find_cameras
from daft_mcap.container import Recording, metadata_records
from daft_mcap.errors import McapError
from daft_mcap.lerobot.topics import METADATA, METADATA_FORMAT
from daft_mcap.samples.fields import CustomField, Field
from daft_mcap.scan.episodes import Catalog

Document = dict[str, dict[str, Any]]

_TABLES = ("cameras", "signals", "texts")
_CAMERA = {"fit": "stretch", "match": "previous", "max_staleness_s": None, "max_lead_in_s": 10, "clock": None}
_COMMANDS = {
    **JOINT_SELECTS,
    "trajectory_msgs/JointTrajectory": "points[0].positions",
    "std_msgs/Float64MultiArray": "data",
    "std_msgs/Float32MultiArray": "data",
}
_TEXT_KEYS = ("task", "instruction", "text", "data", "message", "value", "values")


def text_of(message: Any) -> str | None:
    """The text of a message such as `std_msgs/String`, `foxglove.Log` or a JSON object."""
    for value in [message.get(key) for key in _TEXT_KEYS] if isinstance(message, dict) else [message]:
        if isinstance(text := value[0] if isinstance(value, list) and value else value, str):
            return text
    return None


def origin_of(recording: Recording) -> Mapping[str, str]:
    """What `from-lerobot` noted in a recording; nothing for any other."""
    noted = next((dict(record.entries) for record in metadata_records(recording) if record.name == METADATA), {})
    if noted.get("format", "").isdigit() and int(noted["format"]) > METADATA_FORMAT:
        raise McapError("a newer daft-mcap wrote this recording. Upgrade, or pass --config.", path=recording.path)
    return noted if {"format", "features", "fps"} <= set(noted) else {}


def propose(catalog: Catalog, origin: Mapping[str, str]) -> Document:
    if origin:
        return _as_before(json.loads(origin["features"]))
    channels = {one.topic: one for recording in catalog.recordings for one in recording.channels.values()}
    signals: dict[str, list[dict[str, str]]] = {"state": [], "action": []}
    for topic, channel in sorted(channels.items()):
        name, selects = ("action", _COMMANDS) if IS_COMMAND.search(topic.lower()) else ("state", JOINT_SELECTS)
        if select := selects.get(channel.schema_name.replace("/msg/", "/")):
            signals[name].append({"topic": topic, "select": select})
    return {
        "cameras": find_cameras(catalog.recordings, signals),
        "signals": {name: parts[0] if len(parts) == 1 else parts for name, parts in signals.items() if parts},
    }


def _as_before(features: Mapping[str, Mapping[str, Any]]) -> Document:
    document: Document = {table: {} for table in _TABLES}
    for key, about in features.items():
        if about["dtype"] in ("video", "string"):
            document["cameras" if about["dtype"] == "video" else "texts"][key] = about["topic"]
        else:
            kept = ("topic", "select", "dtype", *(["names"] if about["select"] == "values" else []))
            document["signals"][key] = {name: about[name] for name in kept if about[name] is not None}
    return document


def as_toml(document: Document) -> str:
    def key(name: str) -> str:
        return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else value(name)

    def value(item: Any) -> str:
        if isinstance(item, dict):
            return "{ " + ", ".join(f"{name} = {value(inner)}" for name, inner in item.items()) + " }"
        return f"[{', '.join(map(value, item))}]" if isinstance(item, list) else json.dumps(item, ensure_ascii=False)

    tables = (
        [f"[{name}]", *(f"{key(k)} = {value(v)}" for k, v in own.items())] for name, own in document.items() if own
    )
    return "\n\n".join("\n".join(lines) for lines in tables)


def to_fields(path: str, document: Document, resize: list[int] | None) -> dict[str, Field]:
    reader = Reader(path)
    with reader.checking(""):
        check_keys(document, _TABLES)
    fields: dict[str, Field] = {}
    for table, entries in document.items():
        with reader.checking(table):
            check_keys(entries, None)
        for name, given in _undotted(entries):
            where = f"{table}.{name}"
            if name in fields:
                raise McapError(f"[{where}]: another table has the name {name!r} too. Rename one.", path=path)
            if table == "cameras":
                fields[name] = reader.camera(where, given, {**_CAMERA, "resize": resize})
            elif table == "signals":
                fields[name] = reader.signal(where, given)
            else:
                with reader.checking(where):
                    fields[name] = CustomField(given, text_of, str)
    if not fields:
        raise McapError(
            "there is no camera and no joint topic to take. Name topics under [cameras] or [signals] in a "
            "config; `daft-mcap info` lists them.",
            path=path,
        )
    return fields


def _undotted(entries: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads an unquoted `observation.state` as a table inside a table."""
    for name, given in entries.items():
        nests = isinstance(given, dict) and given.keys().isdisjoint(("topic", "target_frame", "source_frame"))
        if nests and (prefix or name in ("observation", "action", "next")):
            yield from _undotted(given, f"{prefix}{name}.")
        else:
            yield prefix + name, given
