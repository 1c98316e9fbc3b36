"""Runs a floor's jobs so that no core idles: a process for each, which takes the next job as it ends one."""

from __future__ import annotations

import multiprocessing
import os
from collections.abc import Callable, Sequence
from typing import Any


def on_all_cores(
    jobs: Sequence[Any], make_worker: Callable[[], Callable[[Any], Any]], processes: int | None = None
) -> Callable[[], list[Any]]:
    """Returns, once each process has made its worker and tried it on one job, the work: it gives all jobs' results.

    The processes are forked, so no job is copied and no GIL is shared.
    """
    context, processes = multiprocessing.get_context("fork"), processes or len(os.sched_getaffinity(0))
    following, links = context.Value("q", 0), []

    def take() -> int:
        with following.get_lock():
            following.value += 1
            return following.value - 1

    def serve(link: Any) -> None:
        worker, results = make_worker(), []
        worker(jobs[0])
        link.send("ready")
        link.recv()
        while (index := take()) < len(jobs):
            results.append((index, worker(jobs[index])))
        link.send(results)

    for _ in range(processes):
        ours, theirs = context.Pipe()
        with theirs:
            context.Process(target=serve, args=(theirs,), daemon=True).start()
        links.append(ours)
    for link in links:
        link.recv()

    def work() -> list[Any]:
        for link in links:
            link.send("go")
        results = dict(pair for link in links for pair in link.recv())
        return [results[index] for index in range(len(jobs))]

    return work
