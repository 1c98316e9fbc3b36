"""What a pushed-down filter says about the rows and times that are worth reading."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from daft import Expression
from daft.expressions import ExpressionsProjection, ExpressionVisitor
from daft.recordbatch import RecordBatch

from daft_mcap.timeline.spans import ALWAYS, Spans, intersection, union
from daft_mcap.timeline.units import FOREVER

_INDEX = "daft_mcap:index"


@dataclass(frozen=True)
class _FilterNode:
    name: str
    arguments: Sequence[Any] = ()


class _Peek(ExpressionVisitor[_FilterNode]):
    """An expression's outermost operation."""

    def visit_(self, name: str, args: list[Expression]) -> _FilterNode:
        return _FilterNode(name, args)

    def visit_col(self, name: str) -> _FilterNode:
        return _FilterNode("col", [name])

    def visit_lit(self, value: Any) -> _FilterNode:
        return _FilterNode("lit", [value])

    visit_function = visit_

    def _wrapper(self, inner: Any, *_: Any) -> _FilterNode:
        return _FilterNode("wrapper", [inner])

    visit_alias = visit_cast = visit_try_cast = visit_coalesce = _wrapper  # type: ignore[assignment]

    def __getattr__(self, name: str) -> Any:
        return lambda *arguments: _FilterNode(name.removeprefix("visit_"), arguments)


def _peek(expression: Expression) -> _FilterNode:
    try:
        return _Peek().visit(expression)
    except ValueError:
        return _FilterNode("unknown")


def columns_of(expression: Expression) -> set[str] | None:
    """None where Daft cannot say. Daft's own `filter_required_column_names` fails on `is_in`."""
    found, pending = set(), [expression]
    while pending:
        if isinstance(item := pending.pop(), list):
            pending += item
        elif isinstance(item, Expression):
            node = _peek(item)
            if node.name == "unknown":
                return None
            if node.name == "col":
                found.add(node.arguments[0])
            elif node.name != "lit":
                pending += node.arguments
    return found


def _conjuncts(expression: Expression) -> list[Expression]:
    node = _peek(expression)
    return [part for side in node.arguments for part in _conjuncts(side)] if node.name == "and" else [expression]


def matching_rows(table: pa.Table, filters: Expression, whole: bool = False) -> np.ndarray:
    """The indexes of the rows that pass the `whole` filter, or else its parts that need only the table's columns."""
    indexes, known = np.arange(table.num_rows), set(table.column_names)
    usable = [part for part in _conjuncts(filters) if whole or set() < (columns_of(part) or set()) <= known]
    if not usable:
        return indexes
    numbered = RecordBatch.from_arrow_table(table.append_column(_INDEX, pa.array(indexes)))
    return np.asarray(keep_rows(numbered, usable).get_column(table.num_columns).to_arrow())


def keep_rows(batch: RecordBatch, filters: Sequence[Expression]) -> RecordBatch:
    return batch.filter(ExpressionsProjection([part.alias(str(number)) for number, part in enumerate(filters)]))


_MIRRORED = {"less_than": "greater_than", "less_than_or_equal": "greater_than_or_equal", "equal": "equal"}
_MIRRORED |= {mirrored: name for name, mirrored in _MIRRORED.items()}


def matching_times(filters: Expression, time_columns: Mapping[str, int]) -> Spans:
    """The times outside which no row passes. `time_columns` gives each column's distance from the row's time."""
    node = _peek(filters)
    if node.name in ("and", "or"):
        left, right = (matching_times(side, time_columns) for side in node.arguments)
        return intersection(left, right) if node.name == "and" else union([*left, *right])
    if node.name == "is_in":
        column, items = node.arguments
        return union(span for item in items for span in _compared("equal", column, item, time_columns))
    if node.name == "between":
        column, low, high = node.arguments
        above = _compared("greater_than_or_equal", column, low, time_columns)
        return intersection(above, _compared("less_than_or_equal", column, high, time_columns))
    if node.name in _MIRRORED:
        left, right = node.arguments
        mirrored = _compared(_MIRRORED[node.name], right, left, time_columns)
        return intersection(_compared(node.name, left, right, time_columns), mirrored)
    return ALWAYS


def _compared(how: str, left: Expression, right: Expression, time_columns: Mapping[str, int]) -> Spans:
    column, literal = _peek(left), _peek(right)
    if column.name != "col" or column.arguments[0] not in time_columns:
        return ALWAYS
    if literal.name != "lit" or type(literal.arguments[0]) is not int:
        return ALWAYS
    time = literal.arguments[0] - time_columns[column.arguments[0]]
    return [
        {
            "equal": (time, time + 1),
            "less_than": (-FOREVER, time),
            "less_than_or_equal": (-FOREVER, time + 1),
            "greater_than": (time + 1, FOREVER),
            "greater_than_or_equal": (time, FOREVER),
        }[how]
    ]
