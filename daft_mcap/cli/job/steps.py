"""The job's steps, as one dataframe."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import asdict
from typing import Any, cast

import daft
import numpy as np
import pyarrow as pa
from daft import DataFrame, DataType, Expression, Series, col, lit
from daft.functions import to_struct, when

from daft_mcap.annotate.captions import caption
from daft_mcap.annotate.hands import track_hands
from daft_mcap.annotate.quality import quality_type, signal_quality
from daft_mcap.annotate.video_checks import VideoQuality, check_video
from daft_mcap.cli.job.config import Config
from daft_mcap.cli.job.plan import EXTRAS, Plan
from daft_mcap.cli.job.summary import Note
from daft_mcap.dataframe.sample_rows import SampleRows
from daft_mcap.dataframe.source import scan
from daft_mcap.export.members import check_members
from daft_mcap.export.mp4 import encode_clip
from daft_mcap.export.resumable import Rules
from daft_mcap.export.webdataset import Shards
from daft_mcap.samples.video import Video, develop
from daft_mcap.scan.cameras import cut_column
from daft_mcap.scan.reading import MAX_ROW_BYTES
from daft_mcap.storage.process import cores
from daft_mcap.video.threads import run_all

_FILMS, _KEEP, _NOTE = "job:films", "job:keep", "job:note"
_BATCH_SHARES = 16
"""The cores together hold the frames of about this many usual batches."""


def compose(plan: Plan, config: Config) -> tuple[DataFrame, Shards, Rules]:
    """From the clips that are left to what the writer takes."""
    catalog = plan.left.catalog
    # No frame waits in a queue here, so a batch can be larger, and every step's cost for each batch is shared.
    # A model is slow, and would keep a batch's first clips from being staged.
    batch_scale = 1 if config.caption or config.hands else max(min(_BATCH_SHARES // cores(), 4), 1)
    clips = scan(SampleRows(plan.sampler, catalog, False, MAX_ROW_BYTES, batch_scale), catalog)
    no_text = lit(None).cast(DataType.string())
    if "task" not in clips.column_names:
        clips = clips.with_column("task", no_text)

    made: dict[str, Expression] = {}
    if plan.cameras:
        clips = clips.with_column(_FILMS, _filmed(plan, config))
    for name in plan.cameras:
        made |= {f"{part}:{name}": col(_FILMS)[name][part] for part in ("mp4", "mask", "quality")}
    for name in plan.signals:
        made[f"values:{name}"] = col(name)
        made[f"quality:{name}"] = signal_quality(col(name), col(f"mask:{name}"), **asdict(config.signal_thresholds))
    tracked: tuple[str, ...] = ()
    if config.hands:
        tracked = config.hands.cameras or plan.cameras
        made |= {f"hands:{name}": track_hands(made[f"mp4:{name}"], **config.hands.arguments) for name in tracked}
    clips = clips.with_columns(made).exclude(_FILMS, *plan.signals)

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


def _filmed(plan: Plan, config: Config) -> Expression:
    """Decode, `encode_mp4` and `video_quality` as one UDF, so that no queue between steps holds frames."""
    cameras = {name: cast(Video, plan.sampler.fields[name]).framing for name in plan.cameras}
    (ticks,) = plan.sampler.axes(plan.cameras[0])
    options, thresholds = config.mp4, config.video_thresholds
    one = pa.struct(
        {"mp4": pa.large_binary(), "mask": pa.large_list(pa.bool_()), "quality": quality_type(VideoQuality)}
    )
    kind = pa.struct(dict.fromkeys(cameras, one))

    def film(shot: tuple[np.ndarray | None, np.ndarray]) -> dict[str, Any]:
        clip, mask = shot
        return {"mp4": encode_clip(clip, options), "mask": mask, "quality": asdict(check_video(clip, mask, thresholds))}

    @daft.func.batch(return_dtype=DataType.from_arrow_type(kind), use_process=False)
    def film_clips(*columns: Series) -> pa.Array:
        shots: list[tuple[np.ndarray | None, np.ndarray]] = []
        for cuts, framing in zip(columns, cameras.values(), strict=True):
            pictures = develop(cuts.to_pylist(), ticks, framing, "uint8")
            shots += zip(pictures.clips, pictures.mask, strict=True)
        films, rows = run_all(film, shots), len(columns[0])
        return pa.array([dict(zip(cameras, films[row::rows], strict=True)) for row in range(rows)], kind)

    return film_clips(*(col(cut_column(name)) for name in cameras))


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
