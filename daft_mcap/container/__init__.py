"""Format: MCAP summaries, chunks, indexes and recovery."""

# ruff: noqa: F401
from daft_mcap.container.discovery import (
    Location,
    Selection,
    gather,
    locate,
    locate_row,
    merge_splits,
    named_by_row,
    select,
)
from daft_mcap.container.extras import attachments, message_counts, metadata_records
from daft_mcap.container.messages import Messages, offsets_of
from daft_mcap.container.reader import Reader
from daft_mcap.container.recording import Recording, open_recording
from daft_mcap.container.records import Channel
from daft_mcap.container.settings import Settings
