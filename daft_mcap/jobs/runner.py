"""Runs a function on each episode of a job, as a task of Daft's runner."""

from __future__ import annotations

import os
import pickle
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import daft

from daft_mcap.errors import McapError
from daft_mcap.jobs.progress import follow
from daft_mcap.temporary import TEMPORARY_PREFIX

T = TypeVar("T")
R = TypeVar("R")


def run_each(work: Callable[[T], R], episodes: Sequence[T], done: int) -> list[R | McapError]:
    """One episode's error stops no other: it is returned as its result. `done` counts those of earlier runs."""
    if not episodes:
        return []
    is_local = daft.get_or_infer_runner_type() != "ray"
    results: dict[int, R | McapError] = {}

    def attempt(episode: T) -> R | McapError:
        try:
            return work(episode)
        except McapError as error:
            return error

    with tempfile.NamedTemporaryFile(prefix=TEMPORARY_PREFIX) as running:
        marker = running.name

        @daft.func.batch(return_dtype=daft.DataType.binary(), batch_size=1)
        def run_episode(pickled: daft.Series) -> list[bytes]:
            # Daft runs a query to its end, also after an error or Ctrl-C has left the call and removed the marker.
            if is_local and not os.path.exists(marker):
                return [b""] * len(pickled)
            return [pickle.dumps(attempt(pickle.loads(episode))) for episode in pickled.to_pylist()]

        def collect() -> Iterator[int]:
            tasks = daft.from_pydict(
                {"index": list(range(len(episodes))), "episode": list(map(pickle.dumps, episodes))}
            )
            tasks = tasks if is_local else tasks.into_partitions(len(episodes))
            for row in tasks.select("index", run_episode(tasks["episode"]).alias("result")).iter_rows():
                results[row["index"]] = pickle.loads(row["result"])
                yield 1

        follow("Episodes", "episodes", collect(), done + len(episodes), done=done, delayed=True)
    return [results[index] for index in range(len(episodes))]
