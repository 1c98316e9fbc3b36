"""What a codec's parser tells the rest of the video layer."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from enum import IntEnum
from typing import ClassVar


class Key(IntEnum):
    """How decoding can begin at a picture."""

    NO = 0
    CLOSED = 1
    OPEN = 2
    """The pictures that follow it but are shown before it need the GOP before."""
    GRADUAL = 3
    """Intra refresh: pictures are exact only some frames later."""


@dataclass(slots=True)
class Header:
    """One coded picture. Apart from `follows`, it depends on nothing before the last keyframe but parameter sets."""

    key: Key
    size: tuple[int, int]
    follows: bool = True
    """False where the stream's own counters show that a picture is missing or repeated before this one."""
    reference: bool = True
    shown: bool = True
    order: int | None = None
    """Its index in display order, in a stream that may reorder pictures."""
    counter: int = 0
    wrap: int = 0
    """`counter` restarts at a closed keyframe and counts modulo `wrap`, which is 0 where there is no counter."""
    recovery: int = 0
    """How many more reference pictures a GRADUAL key needs."""
    slices: list[int] = field(default_factory=list)
    dtype: str = "uint8"
    channels: int | None = None
    """Of values that are not colour, where a pixel has several."""


Unit = tuple[Header | None, bytes]
"""A new picture, or with None more of the last one."""


class NeedsSetup(Exception):
    """A picture refers to a parameter set that the parser has not seen."""


class Parser(ABC):
    """Follows one stream in decode order. Raises `Broken` for a packet that is damaged or of another codec."""

    name: ClassVar[str]
    decoder: ClassVar[str]
    has_counter: ClassVar[bool] = True
    order_step: ClassVar[int] = 1
    setup_is_extradata: ClassVar[bool] = False

    @staticmethod
    @abstractmethod
    def recognise(data: bytes) -> Key | None:
        """Needs no state. None unless the packet is this codec's keyframe or parameter sets; NO for sets alone."""

    @abstractmethod
    def parse(self, data: bytes) -> list[Unit]:
        """Anything that only precedes a picture, such as a parameter set, is held back and joined to that picture."""

    def learn(self, data: bytes) -> None:  # noqa: B027
        """Takes those parameter sets from an earlier packet that it does not have yet."""

    @property
    def setup(self) -> bytes:
        """The parameter sets in force, which a new decoder needs first."""
        return b""

    @property
    def is_set_up(self) -> bool:
        return True
