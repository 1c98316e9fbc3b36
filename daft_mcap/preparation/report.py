"""Writes `report.html`: one page that needs no server and runs no script."""

from __future__ import annotations

import base64
import io
import json
import tarfile
from collections.abc import Mapping
from importlib.resources import files
from typing import Any, TypeVar

import jinja2

from daft_mcap.errors import McapError, format_bytes
from daft_mcap.preparation.outcome import Outcome
from daft_mcap.preparation.summary import SampleLocation
from daft_mcap.storage import Folder

REPORT = "report.html"

_MOST_EPISODES = 200
_MOST_CLIPS = 12
_MOST_CLIP_BYTES = 24 << 20

Item = TypeVar("Item")


def write_report(folder: Folder, outcome: Outcome, public_paths: Mapping[str, str]) -> None:
    """The page owes nothing to how the job ran, so it too is the same after a kill and a rerun."""
    summary = outcome.summary
    without_clips, failed = ([public_paths[one] for one in some] for some in (outcome.without_clips, outcome.failed))
    episodes = sorted(summary.episodes.values(), key=lambda episode: episode.path)
    flawed = sorted((one for one in episodes if one.flawed), key=lambda one: (-one.flawed / one.clips, -one.flawed))
    bad = _spread([one.flawed_clip for one in episodes if one.flawed_clip], _MOST_CLIPS)
    good = _spread(
        [one.sound_clip for one in episodes if one.sound_clip], _MOST_CLIPS - min(len(bad), _MOST_CLIPS // 3)
    )
    clips, room = [], _MOST_CLIP_BYTES
    for location in [*good, *_spread(bad, _MOST_CLIPS - len(good))]:
        if location.length <= room:
            clips.append(_read_clip(folder, location))
            room -= location.length

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"count": "{:,}".format, "bytes": format_bytes, "name": lambda p: p.rpartition("/")[2]}
    page = environment.from_string(files(__package__).joinpath(REPORT).read_text("utf-8")).render(
        summary=summary, flawed=flawed, most=_MOST_EPISODES, clips=clips, without_clips=without_clips, failed=failed
    )
    if folder.get(REPORT) != page.encode():
        folder.put(REPORT, page.encode())


def _spread(items: list[Item], count: int) -> list[Item]:
    return items if len(items) <= count else [items[index * len(items) // count] for index in range(count)]


def _read_clip(folder: Folder, location: SampleLocation) -> dict[str, Any]:
    file, members = folder.file(location.shard), {}
    try:
        with tarfile.open(fileobj=io.BytesIO(file.read(location.offset, location.length)), mode="r:") as tar:
            for member in tar:
                if content := tar.extractfile(member):
                    members[member.name.partition(".")[2]] = content.read()
        facts = json.loads(members["json"])
    except (tarfile.TarError, KeyError, ValueError) as error:
        raise McapError("the shard was changed. Delete it, and a rerun makes it again.", path=file.path) from error
    videos = {name[:-4]: base64.b64encode(data).decode() for name, data in members.items() if name.endswith(".mp4")}
    # A sample of format 1 has an absolute path.
    return {"facts": {**facts, "path": location.path}, "videos": videos}
