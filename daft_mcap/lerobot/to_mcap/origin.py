"""The metadata record in which a recording of `lerobot_to_mcap` says what dataset it came from."""

from __future__ import annotations

import base64
import json
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from daft_mcap.container import Recording, metadata_records
from daft_mcap.errors import McapError

METADATA = "lerobot"
FORMAT = 2


@dataclass(frozen=True)
class DatasetOrigin:
    """`features` has each one's topic and type. Version 1 has no `types`, `declared` or `tools`."""

    episode_index: int
    length: int
    task: str | None
    fps: float
    robot_type: str | None
    features: dict[str, dict[str, Any]]
    types: pa.Schema
    """Of the columns that are not cameras."""
    declared: dict[str, dict[str, Any]]
    """The features, as `meta/info.json` has them."""
    tools: list[Any] | None

    @property
    def topics(self) -> list[str]:
        return [about["topic"] for about in self.features.values()]

    def entries(self) -> dict[str, str]:
        stored = {name: json.dumps(getattr(self, name)) for name in ("features", "declared", "tools")}
        stored["types"] = base64.b64encode(self.types.serialize()).decode()
        entries = {"format": FORMAT, **vars(self), **stored}
        return {name: str(value) for name, value in entries.items() if value is not None}


def origin_of(recording: Recording) -> DatasetOrigin | None:
    noted = next((dict(record.entries) for record in metadata_records(recording) if record.name == METADATA), {})
    if noted.get("format", "").isdigit() and int(noted["format"]) > FORMAT:
        raise McapError("a newer daft-mcap wrote this recording. Upgrade, or pass --config.", path=recording.path)
    if not {"format", "features", "fps"} <= set(noted):
        return None
    try:
        return DatasetOrigin(
            int(noted["episode_index"]),
            int(noted["length"]),
            noted.get("task"),
            float(noted["fps"]),
            noted.get("robot_type"),
            json.loads(noted["features"]),
            pa.ipc.read_schema(pa.py_buffer(base64.b64decode(noted["types"]))) if "types" in noted else pa.schema([]),
            json.loads(noted.get("declared", "{}")),
            json.loads(noted.get("tools", "null")),
        )
    except (ValueError, KeyError, OSError) as error:
        raise McapError(f"its metadata record {METADATA} is damaged. Convert it again.", path=recording.path) from error
