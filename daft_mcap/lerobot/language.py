"""LeRobot's language columns, in the types that it declares. Its annotator lets Arrow infer others for each file."""

from __future__ import annotations

import json
from typing import Any

import pyarrow as pa

_TEXT = pa.large_string()
_WHAT = {"role": _TEXT, "content": _TEXT, "style": _TEXT}
_WITH = {"camera": _TEXT, "tool_calls": pa.large_list(_TEXT)}

LANGUAGE_TYPES = {
    "language_persistent": pa.large_list(pa.struct({**_WHAT, "timestamp": pa.float32(), **_WITH})),
    "language_events": pa.large_list(pa.struct({**_WHAT, **_WITH})),
}
"""Each tool call is JSON text."""


def language_rows(values: pa.Array, kind: pa.DataType) -> pa.Array:
    if values.type == kind:
        return values
    return pa.array([row and [entry and _with_text(entry) for entry in row] for row in values.to_pylist()], kind)


def _with_text(entry: dict[str, Any]) -> dict[str, Any]:
    calls = entry.get("tool_calls")
    texts = calls and [call if isinstance(call, str) else json.dumps(call, ensure_ascii=False) for call in calls]
    return {**entry, "tool_calls": texts}
