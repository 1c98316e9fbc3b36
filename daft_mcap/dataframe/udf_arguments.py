"""Checks a UDF's arguments at the call, where Daft would fail only once the query runs."""

from __future__ import annotations

from daft import Expression


def check_column(name: str, value: object) -> Expression:
    if not isinstance(value, Expression):
        example = value if isinstance(value, str) else name
        raise TypeError(f"{name} must be a column, such as daft.col({example!r}), not {type(value).__name__}.")
    return value
