"""The job's steps, as a composition of the public UDFs."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import asdict
from typing import Any, cast

import daft
from daft import DataFrame, DataType, Expression, Series, col, lit
from daft.functions import to_struct, when

from daft_mcap.annotate.captions import caption
from daft_mcap.annotate.hands import track_hands
from daft_mcap.annotate.quality import signal_quality, video_quality
from daft_mcap.cli.job.config import Config
from daft_mcap.cli.job.plan import EXTRAS, Plan
from daft_mcap.cli.job.summary import Note
from daft_mcap.export.members import check_members
from daft_mcap.export.mp4 import encode_mp4
from daft_mcap.export.resumable import Rules
from daft_mcap.export.webdataset import Shards

_KEEP, _NOTE = "job:keep", "job:note"


def compose(clips: DataFrame, plan: Plan, config: Config) -> tuple[DataFrame, Shards, Rules]:
    """From rows of `read_samples` to what the writer takes."""
    no_text = lit(None).cast(DataType.string())
    if "task" not in clips.column_names:
        clips = clips.with_column("task", no_text)

    made: dict[str, Expression] = {}
    for name in plan.cameras:
        made[f"mp4:{name}"] = encode_mp4(col(name), config.mp4.fps, config.mp4.crf)
        made[f"quality:{name}"] = video_quality(col(name), col(f"mask:{name}"), **asdict(config.video_thresholds))
    for name in plan.signals:
        made[f"values:{name}"] = col(name)
        made[f"quality:{name}"] = signal_quality(col(name), col(f"mask:{name}"), **asdict(config.signal_thresholds))
    tracked: tuple[str, ...] = ()
    if config.hands:
        tracked = config.hands.cameras or plan.cameras
        made |= {f"hands:{name}": track_hands(col(name), **config.hands.arguments) for name in tracked}
    # The frames end here, so a slow captioner holds up only mp4s.
    clips = clips.with_columns(made).exclude(*plan.cameras, *plan.signals)

    facts = {
        "cameras": _constant(list(plan.cameras)),
        "names": _constant(plan.found["names"]),
        "masks": _gathered("mask", plan.signals),
        "quality": _gathered("quality", (*plan.cameras, *plan.signals)),
        "hands": _gathered("hands", tracked),
        "episode": col(EXTRAS) if EXTRAS in clips.column_names else no_text,
    }
    clips = clips.with_columns(facts)
    clips = clips.with_column(
        _KEEP, cast(Expression, _passes(col("quality"), config.drop)) if config.drop else lit(True)
    )
    error = no_text
    if config.caption:
        shown = {name: when(col(_KEEP), col(f"mp4:{name}")) for name in config.caption.cameras or plan.cameras}
        clips = clips.with_column("caption", caption(shown, col("task"), **config.caption.arguments))
        error = when(col(_KEEP), col("caption")["error"])
    else:
        clips = clips.with_column("caption", no_text)
    clips = clips.with_column(_NOTE, _note(to_struct(task=col("task"), quality=col("quality"), error=error)))

    members: dict[str, str | list[str]] = {"json": ["path", "window_start", "window_end", "task", *facts, "caption"]}
    members |= {f"{name}.mp4": f"mp4:{name}" for name in plan.cameras}
    members |= {f"{name}.npy": f"values:{name}" for name in plan.signals}
    members |= {"mask.npy": [f"mask:{name}" for name in plan.cameras]} if plan.cameras else {}
    shards = Shards(check_members(members, clips.schema()), config.samples_per_shard)
    return clips, shards, Rules(keep=col(_KEEP), retry=error.not_null(), note=col(_NOTE))


def _gathered(kind: str, names: Collection[str]) -> Expression:
    return to_struct(*(col(f"{kind}:{name}").alias(name) for name in names)) if names else _constant(None)


def _constant(value: Any) -> Expression:
    if isinstance(value, dict) and value:
        return to_struct(*(_constant(item).alias(name) for name, item in value.items()))
    return lit(value) if value else lit(None).cast(DataType.string())


@daft.func.batch(return_dtype=DataType.bool(), use_process=False)
def _passes(quality: Series, drop: tuple[str, ...]) -> list[bool]:
    return [not any({*one["problems"]} & {*drop} for one in row.values()) for row in quality.to_pylist()]


@daft.func.batch(return_dtype=DataType.string(), use_process=False)
def _note(facts: Series) -> list[str]:
    return [
        Note(
            row["task"],
            tuple(f"{name}: {problem}" for name, one in row["quality"].items() for problem in one["problems"]),
            row["error"],
        ).text()
        for row in facts.to_pylist()
    ]
