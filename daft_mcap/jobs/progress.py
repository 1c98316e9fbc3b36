"""Shows a job's progress on standard error: a bar on a terminal, and a line now and then in a log."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable

from tqdm import tqdm

_LOG_EVERY_S = 30


def follow(
    label: str,
    unit: str,
    counts: Iterable[int],
    total: int | Callable[[], int],
    *,
    done: int = 0,
    delayed: bool = False,
) -> int:
    """Runs `counts` to its end, and gives its sum. If `delayed`, a short job shows nothing.

    `total` includes `done`. Where it is an estimate that changes, it is a function.
    """
    live, expected = sys.stderr.isatty(), total if callable(total) else lambda: total
    so_far, estimate = "{desc}: {n:,} of {total:,} ", "{elapsed} gone, {remaining} left, {rate_noinv_fmt}"
    with tqdm(
        desc=label,
        total=expected(),
        initial=done,
        disable=not expected(),
        unit=f" {unit}",
        smoothing=0.05,
        miniters=1,
        dynamic_ncols=live,
        delay=(1 if live else _LOG_EVERY_S) * delayed,
        mininterval=0.2 if live else _LOG_EVERY_S,
        maxinterval=3600,
        bar_format=so_far + ("|{bar}| " if live else "({percentage:.0f}%), ") + estimate,
        file=sys.stderr if live else _LineWriter(),
    ) as bar:
        for count in counts:
            bar.total = expected()
            bar.update(count)
        bar.total = bar.n or expected()  # A plan's count is an upper bound.
        return int(bar.n) - done


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


class _LineWriter:
    """Turns a bar's redrawing into whole lines."""

    def write(self, text: str) -> None:
        if text := text.strip():
            print(text, file=sys.stderr, flush=True)
