"""Checks that the data files' rows are numbered as the metadata is. Editing a dataset by hand often parts the two."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection
from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc

from daft_mcap.errors import McapError
from daft_mcap.lerobot.reading.dataset import Dataset, DatasetFiles
from daft_mcap.runtime import overlapped

_WAY_OUT = "Number the files, meta/ and the column episode_index alike, or edit with LeRobot's own tools."


def check_own_episode(files: DatasetFiles, name: str, episode: int) -> None:
    """In v2, a file's name says whose rows it holds, and which videos go with them."""
    if others := [index for index in _span(files, name) or () if index != episode]:
        raise McapError(
            f"it is episode {episode}'s file, but has rows of episode {int(others[0])}. {_WAY_OUT}",
            path=files.path(name),
        )


def check_files(dataset: Dataset, names: Collection[str]) -> None:
    """The footers of these files say whether anything is amiss. Only then are the other files looked at."""
    files, claimed = dataset.files, defaultdict(list)
    for index, episode in dataset.episodes.items():
        claimed[episode.data_name].append(index)
    spans = {name: span for name in names if (span := _span(files, name))}
    _refuse_repeats(files, spans)
    if all(
        span == (min(claimed[name], default=None), max(claimed[name], default=None)) for name, span in spans.items()
    ):
        return
    every = list(dict.fromkeys([*claimed, *(files.present(files.info.data_path) or ())]))
    held = dict(zip(every, overlapped(lambda name: _episodes_in(files, name), every, files.folder.remote), strict=True))
    have_rows = set().union(*filter(None, held.values()))
    rowless = {index for name in claimed if held[name] is not None for index in claimed[name]} - have_rows
    if rowless and (unlisted := have_rows - dataset.episodes.keys()):
        name = next(name for name, own in held.items() if own and min(unlisted) in own)
        raise McapError(
            f"it has rows of episode {min(unlisted)}, which meta/ does not list, while episode {min(rowless)} is "
            f"listed and has no rows. So rows may be taken for another episode's. {_WAY_OUT}",
            path=files.path(name),
        )
    for name, index in {dataset.episodes[index].data_name: index for index in sorted(rowless)}.items():
        if len(_frames(files, name)) < files.parquet(name).footer.num_rows:
            raise McapError(
                f"it has no rows of episode {index}, and two of another episode at one timestamp. So rows may be "
                f"taken for another episode's. {_WAY_OUT}",
                path=files.path(name),
            )


def _span(files: DatasetFiles, name: str) -> tuple[float, float] | None:
    file = files.parquet(name)
    bounds = file.bounds("episode_index") if "episode_index" in file.schema.names else []
    span = min((least for least, _ in bounds), default=math.inf), max((most for _, most in bounds), default=-math.inf)
    if all(map(math.isfinite, span)):
        return span
    return (min(own), max(own)) if (own := _episodes_in(files, name)) else None


def _episodes_in(files: DatasetFiles, name: str) -> set[int] | None:
    """None where the file cannot be read, which is an error only for those who ask for its episodes."""
    try:
        column = files.parquet(name).read(["episode_index"])["episode_index"]
    except (McapError, KeyError):
        return None
    return {int(index) for index in _numbers(column).unique().drop_null().to_pylist()}


def _numbers(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.list_flatten(column) if pa.types.is_nested(column.type) else column


def _refuse_repeats(files: DatasetFiles, spans: dict[str, tuple[float, float]]) -> None:
    for first, second in pairwise(sorted(spans, key=spans.__getitem__)):
        if spans[first][1] >= spans[second][0] and (twice := _frames(files, first) & _frames(files, second)):
            raise McapError(
                f"it and {first} both have rows of episode {min(twice)[0]:g} at the same timestamps. Delete the file "
                "that is left over from an earlier version, or renumber its episodes.",
                path=files.path(second),
            )


def _frames(files: DatasetFiles, name: str) -> set[tuple[float, ...]]:
    table = files.parquet(name).read(["episode_index", "timestamp"])
    columns = (_numbers(table[column]).to_pylist() for column in sorted(table.column_names))
    return set(zip(*columns, strict=True))
