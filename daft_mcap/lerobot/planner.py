"""Settles what `to-lerobot` writes, from its flags, its config and the recordings."""

from __future__ import annotations

import argparse
import math
from dataclasses import replace
from functools import partial

from daft_mcap.lerobot.encoding import VideoEncoding
from daft_mcap.lerobot.episode import Conversion
from daft_mcap.lerobot.job import ConversionRequest
from daft_mcap.lerobot.language_types import LANGUAGE_TYPES
from daft_mcap.lerobot.origin import DatasetOrigin, origin_of
from daft_mcap.lerobot.proposal import Document, as_toml, check_joints, dejittered, propose, text_of, to_fields
from daft_mcap.lerobot.rates import usual_fps
from daft_mcap.lerobot.restoration import Restoration, is_whole
from daft_mcap.lerobot.tasks import episode_tasks
from daft_mcap.lerobot.topics import TASK_TOPIC
from daft_mcap.lerobot.write import Options
from daft_mcap.samples.fields.custom import CustomField
from daft_mcap.scan.episodes import Catalog

_ENCODING = {"codec": "av1", "crf": 30, "gop": 2}


class Planner:
    """`config` is a file's path and its tables. `notice` says what was chosen for the user."""

    def __init__(self, arguments: argparse.Namespace, config: tuple[str, Document] | None) -> None:
        self._arguments, self._config = arguments, config
        self._encoding = {name: value for name in _ENCODING if (value := getattr(arguments, name)) is not None}
        task = CustomField(arguments.task_topic, text_of, str) if arguments.task_topic else arguments.task
        encoding = VideoEncoding(**{**_ENCODING, **self._encoding})
        self._options = Options(
            arguments.fps, task, arguments.task_key or "task", arguments.robot_type, encoding, arguments.clock
        )
        self.notice = ""

    def print_config(self, catalog: Catalog) -> None:
        origin = self._origin(catalog)
        source, document = self._document(catalog, origin)
        print(as_toml(document))
        if not (self._config or origin):
            check_joints(catalog, document)
        to_fields(source, document, self._arguments.resize)

    def request(self, catalog: Catalog) -> ConversionRequest:
        options, origin = self._options, self._origin(catalog)
        proposed = ("fps",) * (options.fps is None) + ("field", "shape", "restored") * (self._config is None)
        if origin:
            options = replace(
                options, fps=options.fps or origin.fps, robot_type=options.robot_type or origin.robot_type
            )
            if options.fps == origin.fps and not self._arguments.task_topic and is_whole(catalog.episodes[0], origin):
                return self._restoring(catalog, origin, options, proposed)
            if origin.task and catalog.columns is None and not (options.task or self._arguments.task_key):
                options = replace(options, task=CustomField(TASK_TOPIC, text_of, str))
        source, document = self._document(catalog, origin)
        if not (self._config or origin):
            check_joints(catalog, document)
        fields = to_fields(source, document, self._arguments.resize)
        fps = options.fps or usual_fps(catalog, fields)
        request = replace(options, fps=fps).request(dejittered(fields, document, catalog, fps), catalog)
        if not self._config:
            self.notice = f"Proposed fields. To change them, save this and pass --config:\n\n{as_toml(document)}\n"
        if origin and (language := [key for key in origin.features if key in LANGUAGE_TYPES]):
            self.notice += f"\nLeft out, since they belong to the frames of whole episodes: {', '.join(language)}\n"
        return replace(_with_shapes(request, origin) if origin else request, proposed=proposed)

    def _origin(self, catalog: Catalog) -> DatasetOrigin | None:
        return None if self._config else origin_of(catalog.episodes[0].recording)

    def _document(self, catalog: Catalog, origin: DatasetOrigin | None) -> tuple[str, Document]:
        return self._config or (catalog.episodes[0].recording.path, propose(catalog, origin))

    def _restoring(
        self, catalog: Catalog, origin: DatasetOrigin, options: Options, proposed: tuple[str, ...]
    ) -> ConversionRequest:
        resize, is_given = self._arguments.resize, bool(options.task or self._arguments.task_key)
        copies = not (self._encoding or resize)
        restoration = Restoration.of(catalog, origin, options.encoding, resize, copies, keeps_tasks=not is_given)
        from_topic = origin.task and catalog.columns is None and not is_given
        task = CustomField(TASK_TOPIC, text_of, str) if from_topic else options.task
        self.notice = "These recordings came from a LeRobot dataset, whose frames are restored as they were."
        tasks_of = partial(episode_tasks, task=task, task_key=options.task_key)
        return ConversionRequest(catalog, restoration, tasks_of, options.robot_type, proposed + ("codec",) * copies)


def _with_shapes(request: ConversionRequest, origin: DatasetOrigin) -> ConversionRequest:
    """A feature of several axes lies flat in its messages."""
    conversion = request.converter
    assert isinstance(conversion, Conversion)
    columns = dict(conversion.schema.columns)
    for key, about in origin.features.items():
        if key in columns and (shape := about.get("shape")) and columns[key].shape == (math.prod(shape),):
            columns[key] = replace(columns[key], shape=tuple(shape), names=None)
    return replace(request, converter=replace(conversion, schema=replace(conversion.schema, columns=columns)))
