"""The types that ROS and IDL definitions describe, apart from any byte layout."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import TypeAlias

from daft_mcap.messages.errors import MalformedPayload, check_field_count


@dataclass(frozen=True)
class Scalar:
    """`dtype` is NumPy's name. An array of those that are `octet` is binary."""

    dtype: str
    octet: bool = False


@dataclass(frozen=True)
class Text:
    wide: bool = False


@dataclass(frozen=True, eq=False)
class Repeated:
    """An array of `count` elements, or a sequence that states its own length. A map is a sequence of pairs."""

    element: Definition
    count: int | None = None
    is_map: bool = False

    @property
    def of_primitives(self) -> bool:
        """As DDS-XTypes 7.4.3.5.3 counts it: an array of several dimensions is one array."""
        leaf = self.element
        while self.count is not None and isinstance(leaf, Repeated) and leaf.count is not None:
            leaf = leaf.element
        parts = [kind for _, kind in leaf.fields] if self.is_map and isinstance(leaf, Struct) else [leaf]
        return all(isinstance(part, Scalar) for part in parts)

    def __post_init__(self) -> None:
        if self.count is not None and not 0 <= self.count < 2**32:
            raise MalformedPayload(f"an array cannot have {self.count} elements")


@dataclass(frozen=True, eq=False)
class Optional:
    element: Definition


@dataclass(eq=False)
class Struct:
    """A message. With `cases` it is a union: its first field says which of the others follows.

    `cases` gives each other field's labels, and none for the default. `extensibility` is that of DDS-XTypes 7.2.2.4.4.
    """

    fields: list[tuple[str, Definition]]
    extensibility: str | None = None
    cases: dict[str, list[int]] | None = None
    depth: int = field(init=False)
    field_count: int = field(init=False)

    def __post_init__(self) -> None:
        if twice := [name for name, count in Counter(name for name, _ in self.fields).items() if count > 1]:
            raise MalformedPayload(f"two fields are named {twice[0]!r}")
        self.depth = 1 + max((depth_of(kind) for _, kind in self.fields), default=0)
        self.field_count = sum(1 + _field_count(kind) for _, kind in self.fields)
        check_field_count(self.field_count)


Definition: TypeAlias = Scalar | Text | Repeated | Optional | Struct

NUMBERS = {
    name: Scalar(name, octet=name == "uint8")
    for name in ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float32", "float64")
}


def depth_of(kind: Definition) -> int:
    """Levels of messages. A list directly inside a list counts as one too."""
    if isinstance(kind, Repeated | Optional):
        return depth_of(kind.element) + (isinstance(kind, Repeated) and isinstance(kind.element, Repeated))
    return kind.depth if isinstance(kind, Struct) else 0


def _field_count(kind: Definition) -> int:
    while isinstance(kind, Repeated | Optional):
        kind = kind.element
    return kind.field_count if isinstance(kind, Struct) else 0
