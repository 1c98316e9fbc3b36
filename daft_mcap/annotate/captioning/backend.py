"""What a captioning back end is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from PIL.Image import Image

Message = Sequence[str | Image]
"""One turn of a chat: text and pictures, in order."""


def chat(message: Message, picture: Callable[[Image], dict[str, Any]]) -> list[dict[str, Any]]:
    parts = [{"type": "text", "text": part} if isinstance(part, str) else picture(part) for part in message]
    return [{"role": "user", "content": parts}]


@dataclass(frozen=True)
class Failure:
    """Why one message got no answer, from a back end that still works."""

    reason: str


def cut_short(max_tokens: int) -> Failure:
    return Failure(f"The answer was cut short at {max_tokens} tokens. Raise max_tokens.")


class Backend(Protocol):
    """Hashable and picklable: a worker loads what it needs on first use, and keeps it."""

    def answer(self, messages: Sequence[Message], schema: str, max_tokens: int) -> list[str | Failure]:
        """JSON text for each message. Raises `McapError` where no message could be answered."""
