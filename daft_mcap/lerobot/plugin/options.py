"""The `storage_options` of a linked dataset, which LeRobot hands over as text."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from daft_mcap.argument_checks import check_choice
from daft_mcap.limits import Limits
from daft_mcap.video.cache import FrameCache

_CACHE = ("cache_folder", "cache_max_bytes", "cache_quality")
_LIMITS = tuple(limit.name for limit in fields(Limits) if limit.name.startswith("max_"))
_KNOWN = ("recordings_root", "cache", *_CACHE, *_LIMITS)
# YAML, in which the command line is read, takes a bare `on` or `off` for a boolean.
_SWITCH = {"on": True, "true": True, "off": False, "false": False}


@dataclass(frozen=True)
class LinkOptions:
    recordings_root: str | None
    cache: FrameCache | None
    limits: Limits

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> LinkOptions:
        if unknown := [name for name in options if name not in _KNOWN]:
            raise ValueError(
                f"A linked dataset has no storage option {unknown[0]!r}. It has {', '.join(_KNOWN)}. A bucket's "
                "endpoint and credentials come from the environment."
            )
        check_choice("The storage option cache", switch := str(options.get("cache", "on")).lower(), list(_SWITCH))
        folder, max_bytes, quality = map(options.get, _CACHE)
        cache = FrameCache(folder, _number(max_bytes), _number(quality)) if _SWITCH[switch] else None
        limits = Limits(**{name: _number(options[name]) for name in _LIMITS if name in options})
        return cls(options.get("recordings_root"), cache, limits)


def _number(value: Any) -> Any:
    return int(value) if isinstance(value, str) and value.isdecimal() else value
