"""The files under `_job/`, from which a rerun resumes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from daft_mcap.errors import McapError
from daft_mcap.storage import Folder

STATE = "_job"


@contextmanager
def reading_state(folder: Folder, name: str, way_out: str = "Restore it, or use a new folder") -> Iterator[None]:
    """Names the file `name` as damaged where its content cannot be parsed."""
    try:
        yield
    except McapError:
        raise
    except (pa.ArrowException, ValueError, KeyError, TypeError) as error:
        raise McapError(f"the file is damaged. {way_out}.", path=f"{folder.path}/{name}") from error
