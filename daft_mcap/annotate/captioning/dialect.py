"""Words a chat request in the way that a server's model accepts.

Nothing in the API says what a model supports, and gateways rename models, so a dialect is learnt from the answers.
"""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, replace
from typing import Any, Literal

_REASONING_TOKENS = 25_000
"""The room that OpenAI's guide to reasoning advises. Only the tokens that are used are charged."""
_BOUNDS = frozenset(
    {"minLength", "maxLength", "pattern", "format", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
    | {"multipleOf", "minItems", "maxItems", "uniqueItems", "default"}
)
_UNSUPPORTED = re.compile(r"unsupported|not support|deprecated", re.I)
_BAD_SCHEMA = re.compile(r"invalid (json.)?schema|schema.*(unsupported|not support|not permitted)", re.I)


@dataclass(frozen=True)
class ChatDialect:
    limit: Literal["max_tokens", "max_completion_tokens"] | None = "max_tokens"
    greedy: bool = True
    schema: Literal["strict", "unbounded", "advisory"] = "strict"

    def settings(self, schema: str, max_tokens: int) -> dict[str, Any]:
        sent = _unbounded(json.loads(schema)) if self.schema == "unbounded" else json.loads(schema)
        answer_format = {"name": "caption", "strict": self.schema != "advisory", "schema": sent}
        settings: dict[str, Any] = {"response_format": {"type": "json_schema", "json_schema": answer_format}}
        if self.greedy:
            settings["temperature"] = 0
        if self.limit is not None:
            settings[self.limit] = max_tokens + (0 if self.limit == "max_tokens" else _REASONING_TOKENS)
        return settings

    def after_refusal(self, said: str) -> ChatDialect:
        """The dialect that avoids what the server objects to. This one, where it objects to something else."""
        if _BAD_SCHEMA.search(said):
            return replace(self, schema="unbounded" if self.schema == "strict" else "advisory")
        if _UNSUPPORTED.search(said) and "max_tokens" in said:
            return replace(self, limit="max_completion_tokens")
        if _UNSUPPORTED.search(said) and "temperature" in said:
            return replace(self, greedy=False)
        return self

    def after_long_reasoning(self) -> ChatDialect:
        """Servers that count reasoning against `max_tokens` also refuse a limit beyond the model's context."""
        return replace(self, limit=None) if self.limit == "max_tokens" else self


def _unbounded(node: Any) -> Any:
    """The schema with its objects closed, and its bounds told in descriptions. The answer is still held to them."""
    if not isinstance(node, dict):
        return node
    kept = {key: value for key, value in node.items() if key not in _BOUNDS}
    if bounds := {key: value for key, value in node.items() if key in _BOUNDS}:
        kept["description"] = f"{node.get('description', '')} {json.dumps(bounds)}".lstrip()
    for key in kept.keys() & {"properties", "$defs", "definitions"}:
        kept[key] = {name: _unbounded(child) for name, child in kept[key].items()}
    if "anyOf" in kept:
        kept["anyOf"] = [_unbounded(branch) for branch in kept["anyOf"]]
    if "items" in kept:
        kept["items"] = _unbounded(kept["items"])
    if "properties" in kept:
        kept["additionalProperties"] = False
    return kept
