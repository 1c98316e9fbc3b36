"""Digests that stand for source paths in an output folder, which may be published."""

from __future__ import annotations

import re
from functools import lru_cache
from hashlib import sha256

import pyarrow as pa

_PREFIX = "sha256:"
_DEEPEST_ENDING = 6
_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*"')
_VERSION_1 = re.compile(r"@[0-9a-f]{16}[^~]*$")


@lru_cache(maxsize=4096)
def path_digest(path: str) -> str:
    """What a folder stores of a path."""
    return _PREFIX + sha256(path.encode()).hexdigest()[:32]


@lru_cache(maxsize=4096)
def movable_digest(path: str) -> str:
    """`path_digest`, and short digests of the path's endings, by which a recording of version 1 is known once moved."""
    parts = path.replace("\\", "/").split("/")
    endings = ("/".join(parts[-depth:]) for depth in range(2, _DEEPEST_ENDING + 1))
    return " ".join([path_digest(path), *(sha256(ending.encode()).hexdigest()[:8] for ending in endings)])


def is_digest(stored: str) -> bool:
    return stored.startswith(_PREFIX)


def whole_digest(stored: str) -> str:
    """The `path_digest` in either kind of digest."""
    return stored.partition(" ")[0]


def plain_paths(rows: pa.Table) -> set[str]:
    """Those that are no digests, as version 1 stored them."""
    return {path for path in rows["path"].unique().to_pylist() if path is not None and not is_digest(path)}


def hide_paths(rows: pa.Table) -> pa.Table:
    """Puts digests in the column `path`."""
    if not plain_paths(rows):
        return rows
    hidden = [
        path
        if path is None or is_digest(path)
        else (movable_digest if _VERSION_1.search(row_id) else path_digest)(path)
        for row_id, path in zip(rows["row_id"].to_pylist(), rows["path"].to_pylist(), strict=True)
    ]
    index = rows.column_names.index("path")
    return rows.set_column(index, rows.field(index), pa.array(hidden, rows["path"].type))


def hide_quoted_paths(expression: str) -> str:
    """A printed expression may quote a source path, or a URL that holds a key."""
    return _QUOTED.sub(lambda text: path_digest(text[0]) if re.search(r"[/\\]", text[0]) else text[0], expression)


def closeness(stored: str, path: str) -> int:
    """How many folders the stored path and `path` share at their ends. It is highest where they are equal."""
    whole, *endings = (stored if is_digest(stored) else movable_digest(stored)).split()
    own, *own_endings = movable_digest(path).split()
    return _DEEPEST_ENDING if whole == own else sum(map(str.__eq__, endings, own_endings))
