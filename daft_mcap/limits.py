"""The largest input that is accepted."""

from __future__ import annotations

from dataclasses import dataclass, fields

from daft_mcap.argument_checks import check_count
from daft_mcap.errors import McapError, format_bytes


class LimitError(McapError):
    """Input is past one of the `Limits`."""


@dataclass(frozen=True)
class Limits:
    """Bounds on what a file may ask for. Input past one is refused before anything is allocated for it.

    Args:
        max_record_bytes: One message, schema, attachment or other record.
        max_chunk_bytes: One chunk, compressed or not.
        max_summary_bytes: A file's summary section.
        max_picture_pixels: Height times width of one picture.
        max_schema_depth: Levels of messages inside messages.
        check_every_crc: Read a chunk that has a CRC whole, to check it. With False, a small topic is read alone out of
            such a chunk too, where it is uncompressed, and a changed byte in that topic's messages goes unnoticed.
    """

    max_record_bytes: int = 1 << 30
    max_chunk_bytes: int = 2 << 30
    max_summary_bytes: int = 1 << 30
    max_picture_pixels: int = 1 << 27
    max_schema_depth: int = 64
    check_every_crc: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.check_every_crc, bool):
            raise TypeError(f"check_every_crc must be True or False, not {self.check_every_crc!r}.")
        for limit in fields(self):
            if limit.name.startswith("max_"):
                object.__setattr__(self, limit.name, check_count(limit.name, getattr(self, limit.name)))


def enforce(limits: Limits, limit: str, value: int, what: str) -> None:
    """Raises `LimitError` where `value` is over the named limit. `what` begins the message: the file and the thing."""
    if value > getattr(limits, limit):
        raise LimitError(
            f"{what} is {value:,}, over {limit} ({getattr(limits, limit):,}). "
            f"If the file is sound, pass limits=Limits({limit}={value})."
        )


def check_row_bytes(size: int, max_row_bytes: int, what: str, way_out: str, path: str | None) -> None:
    if size > max_row_bytes:
        sizes = f"{format_bytes(size)}, over max_row_bytes ({format_bytes(max_row_bytes)})"
        raise McapError(f"{what} would take {sizes}. {way_out}, or raise the limit.", path=path)
