"""Names recordings relative to the input's root, so that a published folder does not tell where they were kept."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile

_SEPARATOR = re.compile(rf"[/{re.escape(os.sep)}]")
_TOP = re.compile(r"(\w[\w+.-]*://)?[/\\]?[^/\\]*")


def relative_paths(recordings: Iterable[str], inputs: Sequence[str], manifest: str | None) -> dict[str, str]:
    """By each recording's path. All paths are absolute, or URLs.

    The root is the manifest's folder, or else the deepest folder that holds the inputs and their recordings. Each
    bucket, host and top-level folder has its own, since all that they have in common is the root of everything.
    """
    home = _SEPARATOR.split(manifest)[:-1] if manifest else None
    relative: dict[str, str] = {}
    groups: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for path in recordings:
        parts = _SEPARATOR.split(path)
        if home and parts[:-1][: len(home)] == home:
            relative[path] = "/".join(parts[len(home) :])
        else:
            groups[_top(path)][path] = parts
    for top, members in groups.items():
        # A glob stops agreeing with its matches at its first wildcard.
        given = [_SEPARATOR.split(path) for path in inputs if _top(path) == top]
        levels = zip(*given, *(parts[:-1] for parts in members.values()), strict=False)
        depth = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
        relative |= {path: "/".join(parts[depth:]) for path, parts in members.items()}
    return relative


def _top(path: str) -> str:
    found = _TOP.match(path)
    return found[0] if found else ""
