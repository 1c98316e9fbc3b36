"""Finds each episode's task text before anything is converted."""

from __future__ import annotations

from daft_mcap.container import Recording, metadata_records
from daft_mcap.errors import McapError
from daft_mcap.runtime import overlapped
from daft_mcap.samples.fields import Field, ValueType
from daft_mcap.samples.fields.custom import CustomField
from daft_mcap.scan.episodes import Catalog


def check_task(task: object, task_key: object) -> None:
    if not (task.value_type is ValueType.OBJECTS if isinstance(task, Field) else isinstance(task, str | None)):
        raise TypeError(f"task must be text, or a CustomField that takes it from a topic, not {task!r}.")
    if isinstance(task, str) and not task.strip():
        raise ValueError("task must not be empty.")
    if isinstance(task, Field) and len(task.offsets or task.offsets_s or ()) > 1:
        raise ValueError("The field of the task cannot have several offsets.")
    if not isinstance(task_key, str):
        raise TypeError(f"task_key must be text, not {task_key!r}.")


def episode_tasks(catalog: Catalog, task: str | CustomField | None, task_key: str) -> list[str | McapError | None]:
    """None where a topic gives the text. Without `task`, the table's column comes first and then the metadata."""
    if task is not None:
        return [task if isinstance(task, str) else None] * len(catalog.episodes)
    table = catalog.columns
    # A manifest's column names are in lower case.
    names = [name for name in (task_key, task_key.lower()) if table is not None and name in table.column_names]
    column = table[names[0]].to_pylist() if table is not None and names else None
    listed = [_text(column and column[episode.row]) for episode in catalog.episodes]
    asked = list({one.recording: None for one, text in zip(catalog.episodes, listed, strict=True) if text is None})
    stored = dict(zip(asked, overlapped(_entries, asked, remote=False), strict=True))
    tasks: list[str | McapError | None] = []
    for episode, text in zip(catalog.episodes, listed, strict=True):
        entries = {} if text else stored[episode.recording]
        if isinstance(entries, McapError):
            tasks.append(entries)
        else:
            tasks.append(text or _text(entries.get(task_key)) or _no_task(episode.recording, task_key, entries))
    return tasks


def _no_task(recording: Recording, task_key: str, entries: dict[str, str]) -> McapError:
    keys = ", ".join(sorted(entries))
    return McapError(
        f"LeRobot needs the text of its task, and neither a manifest nor its "
        f"metadata has a {task_key!r}{f' (the metadata has {keys})' if keys else ''}. Give the text, a topic, "
        "or another key: task= and task_key=, or --task, --task-topic and --task-key.",
        path=recording.path,
    )


def _text(value: object) -> str | None:
    return None if value is None else str(value).strip() or None


def _entries(recording: Recording) -> dict[str, str] | McapError:
    try:
        return {key: value for record in metadata_records(recording) for key, value in record.entries}
    except McapError as error:
        return error
