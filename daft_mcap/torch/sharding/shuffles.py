"""The orders that users choose from."""

from __future__ import annotations

from dataclasses import dataclass, fields

from daft_mcap.argument_checks import check_count


@dataclass(frozen=True)
class BlockShuffle:
    """Keeps many blocks of consecutive samples open, and takes one from each, in a new random order each time.

    A block lies in one episode and starts at a keyframe. An open one holds its encoded packets and a decoder, so
    batches are well mixed and each packet is still decoded once.

    Args:
        block_size: Samples in a block, before its ends move back to keyframes. By default about 4 s or two GOPs, and
            less in a small dataset.
        buffer_size: Samples in the open blocks of each worker. By default those of 64 blocks, or of as many as fit in
            about 400 MiB.
        min_fill: Samples open before the first is given. By default those of 32 blocks, or as few as 8 with many or
            large cameras.
    """

    block_size: int | None = None
    buffer_size: int | None = None
    min_fill: int | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            if (value := getattr(self, field.name)) is not None:
                object.__setattr__(self, field.name, check_count(field.name, value))
        for name in ("block_size", "min_fill"):
            if self.buffer_size is not None and (getattr(self, name) or 0) > self.buffer_size:
                raise ValueError(
                    f"{name} ({getattr(self, name)}) is over buffer_size ({self.buffer_size}). Both count samples."
                )


@dataclass(frozen=True)
class SampleShuffle:
    """Every sample at a random position. Each is decoded from its keyframe, so it is slow on video with long GOPs."""


@dataclass(frozen=True)
class NoShuffle:
    """Episode by episode, in time. Each worker of each rank takes one stretch."""


Shuffle = BlockShuffle | SampleShuffle | NoShuffle
