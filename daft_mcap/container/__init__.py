"""Format: MCAP summaries, chunks, indexes and recovery."""

from daft_mcap.container.channel import Channel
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
from daft_mcap.container.settings import Settings

__all__ = [
    "Channel",
    "Location",
    "Messages",
    "Reader",
    "Recording",
    "Selection",
    "Settings",
    "attachments",
    "gather",
    "locate",
    "locate_row",
    "merge_splits",
    "message_counts",
    "metadata_records",
    "named_by_row",
    "offsets_of",
    "open_recording",
    "select",
]
