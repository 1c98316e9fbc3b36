"""Format: MCAP summaries, chunks, indexes and recovery."""

from daft_mcap.container.channel import Channel

__all__ = ["Channel"]
