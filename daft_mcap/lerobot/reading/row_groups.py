"""Finds the row groups that hold chosen episodes. The metadata says where to look first, and the rows decide."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

from daft_mcap.errors import McapError
from daft_mcap.lerobot.reading.dataset import Dataset, DatasetEpisode
from daft_mcap.lerobot.reading.numbering import check_files, check_own_episode
from daft_mcap.runtime import overlapped
from daft_mcap.storage import MissingFileError


@dataclass(frozen=True)
class RowGroup:
    """A row group of a data file or, where `group` is None, all of it. `rows` is then the metadata's claim."""

    name: str
    group: int | None
    rows: int
    episodes: dict[int, DatasetEpisode]
    """The chosen ones that it may hold."""


def find_row_groups(dataset: Dataset, chosen: Sequence[int], unlisted: bool) -> list[RowGroup]:
    """`chosen` ascends. With `unlisted`, rows of episodes that the metadata lacks are wanted too."""
    files, episodes = dataset.files, dataset.episodes
    if files.info.major == 2:
        listed = [RowGroup(episodes[i].data_name, None, episodes[i].length, {i: episodes[i]}) for i in chosen]
        return listed + (_unlisted_v2(dataset) if unlisted else [])

    groups: dict[str, list[RowGroup]] = {}
    absent: set[str] = set()

    def look_in(names: Sequence[str]) -> list[int]:
        """Returns the chosen episodes that are still not found."""
        new = [name for name in dict.fromkeys(names) if name not in groups and name not in absent]
        for name, there in zip(new, overlapped(files.has_parquet, new, files.folder.remote), strict=True):
            if there:
                groups[name] = _groups_in(dataset, name, chosen, unlisted)
            else:
                absent.add(name)
        found = {index for own in groups.values() for one in own for index in one.episodes}
        return [index for index in chosen if index not in found]

    lost = look_in([episodes[index].data_name for index in chosen])
    if lost or unlisted:
        names = files.numbered(files.info.data_path)
        order, claimed = {name: at for at, name in enumerate(names)}, {e.data_name for e in episodes.values()}
        following = (order.get(episodes[index].data_name, len(names)) + 1 for index in lost)
        lost = look_in([names[at] for at in following if at < len(names)])
        if lost or (unlisted and len(episodes) <= max(episodes)):
            lost = look_in(names)
        elif unlisted:
            last = episodes[max(episodes)].data_name
            look_in([name for name in names if name == last or name not in claimed])
        groups = {name: groups[name] for name in sorted(groups, key=lambda name: order.get(name, -1))}
    check_files(dataset, groups)
    if without_file := [index for index in lost if episodes[index].data_name in absent]:
        raise MissingFileError(
            f"the file is missing, and no other holds episode {without_file[0]}. "
            "Fetch it, or choose the episodes that are there with episodes=.",
            path=files.path(episodes[without_file[0]].data_name),
        )
    if lost:
        message = f"the metadata lists {len(lost):,} episodes that have no rows, such as episode {lost[0]}."
        files.warner.warn(files.folder.path, "no rows", message)
    return [one for own in groups.values() for one in own]


def _unlisted_v2(dataset: Dataset) -> list[RowGroup]:
    """The files that no episode names."""
    files, named = dataset.files, {episode.data_name for episode in dataset.episodes.values()}
    names = [name for name in files.present(files.info.data_path) or () if name not in named]
    # Episodes that were deleted by hand leave the last file with rows of a higher number.
    last = max(dataset.episodes)
    if files.has_parquet(name := dataset.episodes[last].data_name):
        check_own_episode(files, name, last)
    groups = [one for name in names for one in _groups_in(dataset, name, list(dataset.episodes), True)]
    if repeated := next((one for one in groups if one.episodes), None):
        index = min(repeated.episodes)
        raise McapError(
            f"it has rows of episode {index}, whose file is {dataset.episodes[index].data_name}. Delete it, or "
            "renumber its rows and list them in meta/.",
            path=files.path(repeated.name),
        )
    return groups


def _all_listed(dataset: Dataset, least: float, most: float) -> bool:
    return math.isfinite(most - least) and all(index in dataset.episodes for index in range(int(least), int(most) + 1))


def _groups_in(dataset: Dataset, name: str, chosen: Sequence[int], unlisted: bool) -> list[RowGroup]:
    file, groups = dataset.files.parquet(name), []
    if "episode_index" not in file.schema.names:
        raise McapError("there is no column episode_index, so this is not a LeRobot data file.", path=file.file.path)
    for group, (least, most) in enumerate(file.bounds("episode_index")):
        inside = chosen[bisect_left(chosen, least) : bisect_right(chosen, most)]
        if inside or (unlisted and not _all_listed(dataset, least, most)):
            about = file.footer.row_group(group)
            groups.append(RowGroup(name, group, about.num_rows, {i: dataset.episodes[i] for i in inside}))
    return groups
