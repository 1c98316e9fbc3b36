"""Reads a job's TOML file into checked options."""

from __future__ import annotations

import difflib
import hashlib
import inspect
import json
import os
import re
import tomllib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import daft

from daft_mcap.annotate.captions import caption
from daft_mcap.annotate.hands import track_hands
from daft_mcap.annotate.signal_checks import SignalThresholds
from daft_mcap.annotate.video_checks import VideoThresholds
from daft_mcap.errors import McapError
from daft_mcap.export.mp4 import Mp4Options
from daft_mcap.limits import Limits, check_count
from daft_mcap.samples.arguments import check_choice
from daft_mcap.samples.fields.concat import ConcatField
from daft_mcap.samples.fields.numeric import NumericField
from daft_mcap.samples.fields.trajectory import TrajectoryField
from daft_mcap.samples.fields.transform import TransformField
from daft_mcap.samples.fields.video import VideoField
from daft_mcap.scan.arguments import ScanOptions, scan_options
from daft_mcap.storage import StorageOptions, open_file
from daft_mcap.timeline.units import duration_ns, exact
from daft_mcap.timeline.windows import WindowSpec

Signal = NumericField | TrajectoryField | TransformField | ConcatField

PROBLEMS = ("missing_frames", "frozen", "dark", "overexposed", "blurred", "gaps", "nan", "jumps", "idle")
_NAME = re.compile(r"[a-z][a-z0-9_]{0,59}")
TAKEN_NAMES = ("path", "task", "time", "mask", "row_id", "window_start", "window_end")
_REQUESTS_AT_ONCE = 16


def _defaults(function: Callable[..., Any], *hidden: str, **own: Any) -> dict[str, Any]:
    """The arguments that a table may set. Ours are the defaults of the job, where they differ from the library's."""
    parameters = inspect.signature(function).parameters.values()
    usual = {one.name: None if one.default is one.empty else one.default for one in parameters}
    return {name: value for name, value in usual.items() if name not in hidden} | own


_CAMERA = _defaults(VideoField, "topic", "offsets", "offsets_s", "output_format", resize=[256, 256], match="slot")
_TABLES: dict[str, dict[str, Any]] = {
    "input": {"merge_splits": False, "on_error": "raise", "task_bytes": None},
    "limits": _defaults(Limits),
    "clips": _defaults(WindowSpec, length_s=3.2, drop_partial=True, fps=10, clock="log", max_gap_s=10),
    "video": _CAMERA | {"crf": Mp4Options.crf},
    "quality": {"drop": [], "video": {}, "signal": {}},
    "caption": _defaults(caption, "task", cameras=None),
    "hands": _defaults(track_hands, "image_or_frames", cameras=None),
    "shards": {"samples_per_shard": 1000},
}
# How a job runs, and not what it makes: a rerun may change these.
_FREE = re.compile(
    r"input\.(on_error|task_bytes)|limits\..*"
    r"|caption\.(base_url|gpus|concurrency|batch_size|timeout_s|max_retries|max_tokens|api_key_env)"
)


@dataclass(frozen=True)
class ModelStep:
    """`cameras` of None is all of them. `arguments` are those of the step's UDF."""

    cameras: tuple[str, ...] | None
    arguments: Mapping[str, Any]


@dataclass(frozen=True)
class Config:
    path: str
    scan: ScanOptions
    window: WindowSpec
    clock: str
    max_gap_s: float
    mp4: Mp4Options
    any_camera: VideoField
    """The options of a camera that has none of its own."""
    cameras: Mapping[str, VideoField] | None
    signals: Mapping[str, Signal] | None
    """None, like `cameras`, where the recordings are to decide."""
    matched: frozenset[str] | None
    """The cameras whose `match` the config gives. None is all of them."""
    video_thresholds: VideoThresholds
    signal_thresholds: SignalThresholds
    drop: tuple[str, ...]
    caption: ModelStep | None
    hands: ModelStep | None
    samples_per_shard: int
    options: Mapping[str, Any]
    """What a rerun must agree with, by dotted name. One at its default is left out, so new options break no folder."""


@dataclass
class ConfigReader:
    path: str
    options: dict[str, Any] = field(default_factory=dict)

    @contextmanager
    def checking(self, where: str) -> Iterator[None]:
        try:
            yield
        except (TypeError, ValueError) as error:
            raise McapError(f"{f'[{where}]: ' if where else ''}{error}", path=self.path) from None

    def table(self, where: str, given: Any, defaults: Mapping[str, Any]) -> dict[str, Any]:
        with self.checking(where):
            check_keys(given, defaults)
        for key, value in given.items():
            name = f"{where}.{key}"
            if value != defaults[key] and defaults[key] != {} and not _FREE.fullmatch(name):
                self.options[name] = json.loads(json.dumps(value, default=str))
        return {**defaults, **given}

    def named(self, where: str, given: Any, make: Callable[[str, Any], Any]) -> dict[str, Any] | None:
        if given is None:
            return None
        with self.checking(where):
            check_keys(given, None)
            for name in given:
                if not _NAME.fullmatch(name) or name in TAKEN_NAMES:
                    raise ValueError(
                        f"{name!r} cannot name a file of a sample. Use lower-case letters, digits and _, and none of "
                        f"{', '.join(TAKEN_NAMES)}."
                    )
        self.options[where] = sorted(given)
        return {name: make(f"{where}.{name}", given[name]) for name in sorted(given)}

    def camera(self, where: str, given: Any, shared: Mapping[str, Any]) -> VideoField:
        values = self.table(where, {"topic": given} if isinstance(given, str) else given, {"topic": None, **shared})
        with self.checking(where):
            return _video_field(values)

    def signal(self, where: str, given: Any) -> Signal:
        if isinstance(given, list):
            parts = [self.signal(f"{where}.{number}", part) for number, part in enumerate(given, 1)]
            with self.checking(where):
                return ConcatField(*parts)
        given = {"topic": given} if isinstance(given, str) else given
        if isinstance(given, dict) and "trajectory" in given:
            values = self.table(where, given, _defaults(TrajectoryField, "topic", trajectory=None))
            with self.checking(where):
                return TrajectoryField(values.pop("trajectory"), **values)
        is_pose = isinstance(given, dict) and ("target_frame" in given or "source_frame" in given)
        defaults = _defaults(TransformField) if is_pose else _defaults(NumericField, select="position")
        values = self.table(where, given, defaults)
        with self.checking(where):
            return TransformField(**values) if is_pose else NumericField(**values)

    def thresholds(self, where: str, given: Any, kind: Callable[..., Any]) -> Any:
        values = self.table(where, given, _defaults(kind))
        with self.checking(where):
            return kind(**values)

    def model_step(self, where: str, values: dict[str, Any], udf: Callable[..., object], sample: Any) -> ModelStep:
        cameras = values.pop("cameras")
        with self.checking(where):
            udf(sample, **values)
            step = ModelStep(None if cameras is None else _texts("cameras", cameras), values)
            if step.cameras == ():
                raise ValueError("cameras is empty. Name one, or remove the line to use them all.")
        self.options[where] = True
        return step

    def beside(self, name: str) -> str:
        return os.path.join(os.path.dirname(self.path), os.path.expanduser(name))


def read_toml(location: str, storage: StorageOptions) -> tuple[str, dict[str, Any]]:
    """The file's path, as fit for messages, and its tables."""
    file = open_file(location, storage)
    data = bytes(file.read(0, file.size))
    try:
        return file.path, tomllib.loads(data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError:
        raise McapError("the text is not UTF-8. Save the file as UTF-8.", path=file.path) from None
    except tomllib.TOMLDecodeError as error:
        raise McapError(f"this is not valid TOML: {error}.", path=file.path) from None


def load_config(location: str | None, storage: StorageOptions) -> Config:
    """With no file, the defaults."""
    path, document = ("the default config", {}) if location is None else read_toml(location, storage)
    return _config(ConfigReader(path), document, storage)


def _config(reader: ConfigReader, document: dict[str, Any], storage: StorageOptions) -> Config:
    with reader.checking(""):
        check_keys(document, ["version", "cameras", "signals", *_TABLES])
        if not isinstance(version := document.get("version"), str | int | None):
            raise TypeError(f"version must be text or a whole number, not {version!r}.")
    reader.options["version"] = version
    tables = {name: reader.table(name, document.get(name, {}), defaults) for name, defaults in _TABLES.items()}

    limits = reader.thresholds("limits", tables["limits"], Limits)
    with reader.checking("input"):
        scan = scan_options(storage, limits=limits, **tables["input"])
    with reader.checking("clips"):
        fps, clock, max_gap_s = (tables["clips"].pop(name) for name in ("fps", "clock", "max_gap_s"))
        window, mp4 = WindowSpec(**tables["clips"]), Mp4Options(fps)
        check_choice("clock", clock, ("log", "publish", "header"))
        duration_ns("max_gap_s", max_gap_s)
        if (frames := exact("length_s", window.length_s) * exact("fps", fps)).denominator != 1:
            raise ValueError(f"length_s times fps must be a whole number of frames, not {float(frames):g}.")
    with reader.checking("video"):
        mp4 = replace(mp4, crf=tables["video"].pop("crf"))
        any_camera = _video_field({"topic": "*", **tables["video"]})
    with reader.checking("quality"):
        drop = _texts("drop", tables["quality"]["drop"])
        for problem in drop:
            check_choice("Each of drop", problem, PROBLEMS)
    with reader.checking("shards"):
        samples_per_shard = check_count("samples_per_shard", tables["shards"]["samples_per_shard"])

    return Config(
        path=reader.path,
        scan=scan,
        window=window,
        clock=clock,
        max_gap_s=max_gap_s,
        mp4=mp4,
        any_camera=any_camera,
        cameras=reader.named("cameras", document.get("cameras"), partial(reader.camera, shared=tables["video"])),
        signals=reader.named("signals", document.get("signals"), reader.signal),
        matched=_matched(document),
        video_thresholds=reader.thresholds("quality.video", tables["quality"]["video"], VideoThresholds),
        signal_thresholds=reader.thresholds("quality.signal", tables["quality"]["signal"], SignalThresholds),
        drop=drop,
        caption=_caption(reader, tables["caption"]) if "caption" in document else None,
        hands=_hands(reader, tables["hands"]) if "hands" in document else None,
        samples_per_shard=samples_per_shard,
        options={name: value for name, value in reader.options.items() if value is not None},
    )


def _matched(document: Mapping[str, Any]) -> frozenset[str] | None:
    if "match" in document.get("video", {}):
        return None
    return frozenset(
        name for name, one in document.get("cameras", {}).items() if isinstance(one, dict) and "match" in one
    )


def _caption(reader: ConfigReader, values: dict[str, Any]) -> ModelStep:
    if values["base_url"] is not None:
        values["concurrency"] = _REQUESTS_AT_ONCE if values["concurrency"] is None else values["concurrency"]
    elif isinstance(values["model"], str) and os.path.isdir(folder := reader.beside(values["model"])):
        values["model"] = folder
    return reader.model_step("caption", values, caption, {"camera": daft.col("camera")})


def _hands(reader: ConfigReader, values: dict[str, Any]) -> ModelStep:
    if isinstance(values["model_path"], str):
        values["model_path"] = reader.beside(values["model_path"])
    step = reader.model_step("hands", values, track_hands, daft.col("camera"))
    if values["model_path"] is not None:
        digest = hashlib.sha256(Path(values["model_path"]).read_bytes()).hexdigest()
        reader.options["hands.model_path"] = f"sha256:{digest[:16]}"
    return step


def _video_field(values: Mapping[str, Any]) -> VideoField:
    # TOML has no null.
    return VideoField(**{**values, "resize": None if values["resize"] is False else values["resize"]})


def _texts(name: str, value: Any) -> tuple[str, ...]:
    values = [value] if isinstance(value, str) else value
    if not isinstance(values, list) or not all(isinstance(one, str) for one in values):
        raise TypeError(f"{name} must be a list of names, not {value!r}.")
    return tuple(dict.fromkeys(values))


def check_keys(given: Any, known: Collection[str] | None) -> None:
    if not isinstance(given, dict):
        raise TypeError(f"this must be a table of options, not {given!r}.")
    for key in given:
        if known is not None and key not in known:
            close = difflib.get_close_matches(key.lower(), known, n=1, cutoff=0.75)
            homes = [f"[{name}]" for name, table in _TABLES.items() if key in table]
            hint = f"Did you mean {close[0]}?" if close else f"The options here are {', '.join(known)}."
            raise ValueError(f"there is no option {key!r}. {f'It belongs under {homes[0]}.' if homes else hint}")
