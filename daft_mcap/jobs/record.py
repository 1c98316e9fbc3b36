"""The record of which writer and options made an output folder, so that a rerun cannot mix two jobs."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from daft_mcap.errors import McapError
from daft_mcap.jobs.source_digests import hide_quoted_paths
from daft_mcap.jobs.state import STATE, reading_state
from daft_mcap.storage import Folder

FORMAT = 2
RECORD = f"{STATE}/job.json"
PROVISIONAL = "provisional"
"""A key of `found`, for as long as the rest of the input may show that it is wrong. Nothing is packed until then."""


@dataclass(frozen=True)
class JobRecord:
    """What a rerun must agree with. Values are JSON."""

    writer: str
    options: Mapping[str, Any]
    found: Mapping[str, Any] = field(default_factory=dict)
    """What the first run learned from its surroundings, for later runs to use. Never compared."""
    format: int = FORMAT


def read_job(folder: Folder) -> JobRecord | None:
    data = folder.get(RECORD)
    if data is None:
        return None
    with reading_state(folder, RECORD):
        record = json.loads(data)
        if record["format"] > FORMAT:
            raise McapError(
                f"the folder has format {record['format']}, and this release reads up to {FORMAT}. Upgrade daft-mcap.",
                path=folder.path,
            )
        options = record["options"]
        if record["format"] == 1 and options.get("keep"):
            options["keep"] = hide_quoted_paths(options["keep"])
        return JobRecord(record["writer"], options, record["found"], record["format"])


def write_job(folder: Folder, job: JobRecord) -> None:
    folder.put(RECORD, json.dumps(asdict(job), indent=1, sort_keys=True).encode() + b"\n")


def refuse_changes(folder: Folder, earlier: JobRecord, job: JobRecord) -> None:
    """Raises `McapError`, naming each option, unless `job` continues `earlier`."""
    if earlier.writer != job.writer:
        raise McapError(
            f"the folder was made by {earlier.writer}, not {job.writer}. Choose another folder.", path=folder.path
        )
    if changes := changed_options(earlier, job):
        raise McapError(
            f"the folder holds work done with other options: {'; '.join(changes)}. "
            "Go back to those, or choose another folder.",
            path=folder.path,
        )


def changed_options(earlier: JobRecord, job: JobRecord) -> list[str]:
    now = json.loads(json.dumps(job.options))
    return [
        f"{name} was {_shown(earlier.options.get(name))} and is now {_shown(now.get(name))}"
        for name in sorted({*earlier.options, *now})
        if earlier.options.get(name) != now.get(name)
    ]


def _shown(value: Any) -> str:
    return "not set" if value is None else json.dumps(value, ensure_ascii=False)
