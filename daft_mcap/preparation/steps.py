"""The job's steps, as one dataframe."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import asdict
from typing import Any, NamedTuple, cast

import daft
import numpy as np
import pyarrow as pa
from daft import DataFrame, DataType, Expression, Series, col, lit
from daft.functions import to_struct, when

from daft_mcap.annotate.captions import caption
from daft_mcap.annotate.hands import track_hands
from daft_mcap.annotate.quality.columns import quality_type
from daft_mcap.annotate.quality.signal import checked_signal
from daft_mcap.annotate.quality.video import VideoQuality, check_video
from daft_mcap.dataframe.recording_scan import scan
from daft_mcap.dataframe.tensors import array_views
from daft_mcap.export.formats.webdataset import WebDatasetFormat
from daft_mcap.export.formats.webdataset_members import check_members
from daft_mcap.export.mp4 import encode_clip
from daft_mcap.export.resume.writer import Rules
from daft_mcap.preparation.clip_rows import FAULT, ClipRows, decoded_together, enlargement, expected_column
from daft_mcap.preparation.config import Config
from daft_mcap.preparation.fields import JobFields
from daft_mcap.preparation.summary import Note
from daft_mcap.runtime import cores, run_all
from daft_mcap.samples.fields.video import Video
from daft_mcap.scan.cameras import selection_column
from daft_mcap.scan.episode_table import WINDOW_COLUMNS
from daft_mcap.scan.episodes import Catalog
from daft_mcap.scan.reading import MAX_ROW_BYTES
from daft_mcap.video.track import FrameSelection

_ENCODED, _KEEP, _NOTE, _JSON, _PATH = "job:encoded", "job:keep", "job:note", "job:json", "job:path"
_EXTRAS = "manifest:extras"
_BATCH_SHARES = 16
"""Where clips overlap, the cores together hold the frames of about this many usual batches."""

_DecodedClip = tuple[np.ndarray | None, np.ndarray, np.ndarray | None, tuple[float, float]]
"""The frames, their mask, those that could be real, and the `enlargement`."""
_CameraRows = tuple[Video, list[FrameSelection | None], list[np.ndarray | None]]


class Steps(NamedTuple):
    """The arguments of `Output.stage`."""

    clips: DataFrame
    shards: WebDatasetFormat
    rules: Rules


def with_extras(episodes: pa.Table, delay_columns: Collection[str]) -> pa.Table:
    """Folds a table's other columns into one, where no camera's name can clash with them."""
    if "task" in episodes.column_names:
        episodes = episodes.drop_columns("task").append_column("task", episodes["task"].cast(pa.large_string()))
    if extras := [name for name in episodes.column_names if name not in ("path", "task", "start_time", "end_time")]:
        episodes = episodes.append_column(_EXTRAS, episodes.select(extras).to_struct_array())
    return episodes.drop_columns(
        [one for one in extras if one not in WINDOW_COLUMNS and one.lower() not in delay_columns]
    )


def compose(fields: JobFields, catalog: Catalog, config: Config, public_paths: Mapping[str, str]) -> Steps:
    """From the clips that are left to what the writer takes."""
    paths = [public_paths[episode.recording.path] for episode in catalog.episodes]
    catalog = catalog.with_column(_PATH, pa.array(paths, pa.large_string()))
    # No frame waits in a queue here, so a batch can be larger, and every step's cost for each batch is shared.
    # A model is slow, and would keep a batch's first clips from being staged.
    batch_scale = 1 if config.caption or config.hands else max(min(_BATCH_SHARES // cores(), 4), 1)
    clips = scan(ClipRows(fields.sampler, catalog, MAX_ROW_BYTES, batch_scale), catalog)
    no_text = lit(None).cast(DataType.string())
    if "task" not in clips.column_names:
        clips = clips.with_column("task", no_text)

    made: dict[str, Expression] = {}
    if fields.cameras:
        clips = clips.with_column(_ENCODED, _encoded(fields, config))
    for name in fields.cameras:
        made |= {f"{part}:{name}": col(_ENCODED)[name][part] for part in ("mp4", "mask", "quality")}
    for name in fields.signals:
        made[f"values:{name}"] = col(name)
        made[f"quality:{name}"] = checked_signal(
            col(name), col(f"mask:{name}"), col(expected_column(name)), config.signal_thresholds
        )
    tracked: tuple[str, ...] = ()
    if config.hands:
        tracked = config.hands.cameras or fields.cameras
        made |= {f"hands:{name}": track_hands(made[f"mp4:{name}"], **config.hands.arguments) for name in tracked}
    clips = clips.with_columns(made).exclude(_ENCODED, *fields.signals)

    facts = {
        "cameras": _constant(list(fields.cameras)),
        "names": _constant(fields.found["names"]),
        "masks": _gathered("mask", fields.signals),
        "quality": _gathered("quality", (*fields.cameras, *fields.signals)),
        "hands": _gathered("hands", tracked),
        "episode": col(_EXTRAS) if _EXTRAS in clips.column_names else no_text,
    }
    if fields.labels:
        facts["labels"] = to_struct(*(col(name).alias(key) for key, name in fields.labels.items()))
        facts["label_masks"] = to_struct(*(col(f"mask:{name}").alias(key) for key, name in fields.labels.items()))
    clips = clips.with_columns(facts)
    passes = cast(Expression, _passes(col("quality"), config.drop)) if config.drop else lit(True)
    clips = clips.with_column(_KEEP, passes & col(FAULT).is_null())
    error = no_text
    if config.caption:
        shown = {name: when(col(_KEEP), col(f"mp4:{name}")) for name in config.caption.cameras or fields.cameras}
        clips = clips.with_column("caption", caption(shown, col("task"), **config.caption.arguments))
        error = when(col(_KEEP), col("caption")["error"])
    else:
        clips = clips.with_column("caption", no_text)
    note = _note(to_struct(task=col("task"), quality=col("quality"), error=error, fault=col(FAULT)))
    listed = map(col, ("window_start", "window_end", "task", *facts, "caption"))
    clips = clips.with_columns({_NOTE: note, _JSON: to_struct(col(_PATH).alias("path"), *listed)})

    members: dict[str, str | list[str]] = {"json": _JSON}
    members |= {f"{name}.mp4": f"mp4:{name}" for name in fields.cameras}
    members |= {f"{name}.npy": f"values:{name}" for name in fields.signals}
    members |= {"mask.npy": [f"mask:{name}" for name in fields.cameras]} if fields.cameras else {}
    shards = WebDatasetFormat(check_members(members, clips.schema()), config.samples_per_shard)
    retry = error.not_null() | col(FAULT).not_null()
    return Steps(clips, shards, Rules(keep=col(_KEEP), retry=retry, note=col(_NOTE), tries=None))


def _encoded(fields: JobFields, config: Config) -> Expression:
    """Decode, `encode_mp4` and `video_quality` as one UDF, so that no queue between steps holds frames."""
    cameras = fields.sampler.cameras
    (ticks,) = fields.sampler.axes(fields.cameras[0])
    options, thresholds = config.mp4, config.video_thresholds
    one = pa.struct(
        {"mp4": pa.large_binary(), "mask": pa.large_list(pa.bool_()), "quality": quality_type(VideoQuality)}
    )
    kind = pa.struct(dict.fromkeys(cameras, one))

    def encode(decoded: _DecodedClip) -> dict[str, Any]:
        clip, mask, expected, enlarged = decoded
        quality = check_video(clip, mask, thresholds, expected, enlarged)
        return {"mp4": encode_clip(clip, options), "mask": mask, "quality": asdict(quality)}

    def encode_rows(job: _CameraRows) -> list[dict[str, Any]]:
        camera, selections, expected = job
        pictures = camera.decode(selections, ticks)
        enlarged = [enlargement(selection, camera.framing) for selection in selections]
        return run_all(encode, list(zip(pictures.clips, pictures.mask, expected, enlarged, strict=True)))

    @daft.func.batch(return_dtype=DataType.from_arrow_type(kind), use_process=False)
    def encode_clips(*columns: Series) -> pa.Array:
        jobs: list[_CameraRows] = []
        for column, masks, camera in zip(columns[::2], columns[1::2], cameras.values(), strict=True):
            selections, expected = column.to_pylist(), array_views(masks)
            jobs += [(camera, selections[rows], expected[rows]) for rows in decoded_together(selections)]
        encoded, rows = [one for some in run_all(encode_rows, jobs) for one in some], len(columns[0])
        return pa.array([dict(zip(cameras, encoded[row::rows], strict=True)) for row in range(rows)], kind)

    return encode_clips(*(col(column(name)) for name in cameras for column in (selection_column, expected_column)))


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
            row["fault"],
        ).text()
        for row in facts.to_pylist()
    ]
