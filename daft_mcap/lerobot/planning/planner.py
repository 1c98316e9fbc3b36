"""Settles what `to-lerobot` writes, from the user's choices and the recordings."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from daft_mcap.jobs.config_file import ConfigFile
from daft_mcap.lerobot.info import LANGUAGE_TYPES
from daft_mcap.lerobot.planning.proposal import (
    FieldTables,
    as_toml,
    check_joints,
    dejittered,
    propose,
    text_of,
    to_fields,
)
from daft_mcap.lerobot.to_mcap.origin import DatasetOrigin, origin_of
from daft_mcap.lerobot.to_mcap.topics import TASK_TOPIC
from daft_mcap.lerobot.writing.job import ConversionRequest
from daft_mcap.lerobot.writing.rates import usual_fps
from daft_mcap.lerobot.writing.resampler import Resampler
from daft_mcap.lerobot.writing.restorer import Restorer, is_whole
from daft_mcap.lerobot.writing.write import WriteOptions, planned
from daft_mcap.samples.fields import Field
from daft_mcap.samples.fields.custom import CustomField
from daft_mcap.scan.episodes import Catalog
from daft_mcap.storage import Folder
from daft_mcap.video.encode import VideoEncoding

_ENCODING = {"codec": "av1", "crf": 30, "gop": 2}


@dataclass(kw_only=True)
class Planner:
    """None leaves a choice to the planner. `notice` then says what it chose."""

    config: ConfigFile | None = None
    fps: float | None = None
    resize: Sequence[int] | None = None
    task: str | None = None
    task_topic: str | None = None
    task_key: str | None = None
    robot_type: str | None = None
    codec: str | None = None
    crf: int | None = None
    gop: int | None = None
    clock: str = "log"

    def __post_init__(self) -> None:
        if self.config:
            self.config.table("", self.config.document, FieldTables)
        self._encoding = {name: value for name in _ENCODING if (value := getattr(self, name)) is not None}
        task = CustomField(self.task_topic, text_of, str) if self.task_topic else self.task
        encoding = VideoEncoding(**{**_ENCODING, **self._encoding})
        self._options = WriteOptions(self.fps, task, self.task_key or "task", self.robot_type, encoding, self.clock)
        self.notice = ""

    def dry_run(self, catalog: Catalog, folder: Folder, show: Callable[[str], None]) -> None:
        """Shows one config, also where it is refused, so that the user can mend it."""
        configs: list[ConfigFile] = []

        def check(catalog: Catalog) -> ConfigFile:
            configs.append(self._config_of(catalog, origin := self._origin(catalog)))
            self._fields(catalog, configs[-1], origin)
            return configs[-1]

        try:
            configs = [planned(catalog, folder, check)]
        finally:
            if configs:
                show(as_toml(configs[0].document))

    def request(self, catalog: Catalog, folder: Folder) -> ConversionRequest:
        return planned(catalog, folder, self._request)

    def _request(self, catalog: Catalog) -> ConversionRequest:
        options, origin = self._options, self._origin(catalog)
        proposed = ("fps",) * (options.fps is None) + ("field", "shape", "restored") * (self.config is None)
        if origin:
            task_is_given = bool(options.task or self.task_key)
            from_topic = origin.task and catalog.columns is None and not task_is_given
            task = CustomField(TASK_TOPIC, text_of, str) if from_topic else options.task
            options = replace(
                options, fps=self.fps or origin.fps, task=task, robot_type=self.robot_type or origin.robot_type
            )
            if options.fps == origin.fps and not self.task_topic and is_whole(catalog.episodes[0], origin):
                copies = not (self._encoding or self.resize)
                restorer = Restorer.of(catalog, origin, options.encoding, self.resize, copies, not task_is_given)
                self.notice = "These recordings came from a LeRobot dataset, whose frames are restored as they were."
                return replace(options.request_with(restorer, catalog), proposed=proposed + ("codec",) * copies)
        config = self._config_of(catalog, origin)
        fields = self._fields(catalog, config, origin)
        fps = options.fps or usual_fps(catalog, fields)
        resampler = replace(options, fps=fps).resampler(dejittered(fields, config.document, catalog, fps), catalog)
        if not self.config:
            self.notice = (
                f"Proposed fields. To change them, save this and pass --config:\n\n{as_toml(config.document)}\n"
            )
        if origin and (language := [key for key in origin.features if key in LANGUAGE_TYPES]):
            self.notice += f"\nLeft out, since they belong to the frames of whole episodes: {', '.join(language)}\n"
        request = options.request_with(_with_shapes(resampler, origin) if origin else resampler, catalog)
        return replace(request, proposed=proposed)

    def _origin(self, catalog: Catalog) -> DatasetOrigin | None:
        return None if self.config else origin_of(catalog.episodes[0].recording)

    def _config_of(self, catalog: Catalog, origin: DatasetOrigin | None) -> ConfigFile:
        return self.config or ConfigFile(catalog.episodes[0].recording.path, propose(catalog, origin))

    def _fields(self, catalog: Catalog, config: ConfigFile, origin: DatasetOrigin | None) -> dict[str, Field]:
        if not (self.config or origin):
            check_joints(catalog, config.document)
        return to_fields(config, self.resize)


def _with_shapes(resampler: Resampler, origin: DatasetOrigin) -> Resampler:
    """A feature of several axes lies flat in its messages."""
    columns = dict(resampler.schema.columns)
    for key, about in origin.features.items():
        if key in columns and (shape := about.get("shape")) and columns[key].shape == (math.prod(shape),):
            columns[key] = replace(columns[key], shape=tuple(shape), names=None)
    return replace(resampler, schema=replace(resampler.schema, columns=columns))
