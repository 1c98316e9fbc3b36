"""Language columns for a dataset of three rows, stored as LeRobot's annotator stores them: in inferred types."""

import pyarrow as pa

from tests.support.lerobot_sets import change_info, change_table

_SAY = {"type": "function", "function": {"name": "say", "arguments": {"text": "Voilà"}}}
_PERSISTENT = [
    {"role": "assistant", "content": text, "style": "subtask", "timestamp": time, "camera": None, "tool_calls": None}
    for text, time in [("reach", 0.0), ("grasp", 0.0625)]
]
_EVENTS = [
    {"role": "user", "content": 'Stop, "now"', "style": "interjection", "camera": None, "tool_calls": None},
    {"role": "assistant", "content": None, "style": None, "camera": None, "tool_calls": [_SAY]},
]
LANGUAGE = {"language_persistent": [_PERSISTENT] * 3, "language_events": [[], _EVENTS, []]}


def add_language(root):
    def declare(info):
        info["features"] |= {key: {"dtype": "language", "shape": [1], "names": None} for key in LANGUAGE}
        info["tools"] = [{"type": "function", "function": {"name": "say"}}]

    change_table(root / "data/chunk-000/file-000.parquet", **{key: pa.array(rows) for key, rows in LANGUAGE.items()})
    change_info(root, declare)
