"""Carries an `McapError` from a source task to the caller of `collect`.

Daft hands on a UDF's exception as it is. Of a source task's it keeps only the text, from which it makes a
`DaftCoreException` in the task's own process, on either runner. So a failed task writes its error out in full, and has
that class make a `TaskError` of such a text. Until a task fails, nothing of Daft's is touched.
"""

from __future__ import annotations

import json
import re
from typing import Any

from daft.exceptions import DaftCoreException

from daft_mcap.errors import McapError, reason_of


class TaskError(McapError, DaftCoreException):
    """An `McapError` of a source task. Like every error of a task, it is Daft's too."""

    def __init__(self, message: str, *, path: str | None = None) -> None:
        # Python initialises what `_new` returns a second time, with Daft's text.
        if "path" not in vars(self):
            super().__init__(message, path=path)


class SerializedMcapError(Exception):
    """Its text is the JSON of a reason and a path."""


_SERIALIZED = re.compile(rf"\b{SerializedMcapError.__name__}: (\[.*\])\s*\Z")


def serialized(error: McapError) -> SerializedMcapError:
    """What a task raises in place of `error`."""
    DaftCoreException.__new__ = staticmethod(_new)  # type: ignore[assignment]
    return SerializedMcapError(json.dumps([reason_of(error), error.path]))


def _new(cls: type[DaftCoreException], *args: Any, **_: Any) -> DaftCoreException:
    if cls is DaftCoreException and args and (found := _SERIALIZED.search(str(args[0]))):
        reason, path = json.loads(found[1])
        return TaskError(reason, path=path)
    return ValueError.__new__(cls, *args)
