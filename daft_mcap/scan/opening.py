"""Opens many recordings at once."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from daft_mcap.container import Location, Recording, Settings, open_recording
from daft_mcap.container.settings import with_way_out
from daft_mcap.errors import McapError
from daft_mcap.runtime import overlapped
from daft_mcap.scan.opening_on_ray import open_on_cluster


def open_all(locations: Sequence[Location], settings: Settings) -> list[Recording | None]:
    """None stands for a recording that `on_error` skips."""
    return [None if isinstance(one, McapError) else one for one in open_each(locations, settings)]


def open_each(
    locations: Sequence[Location], settings: Settings, keep_going: bool = False
) -> list[Recording | McapError]:
    """Each recording, or the error for which it is left out. `keep_going` neither raises that nor warns of it."""
    return open_on_cluster(partial(_open_here, keep_going=keep_going), locations, settings)


def _open_here(locations: Sequence[Location], settings: Settings, keep_going: bool) -> list[Recording | McapError]:
    def attempt(location: Location) -> Recording | McapError:
        try:
            return open_recording(location, settings)
        except McapError as error:
            if not keep_going:
                settings.skip_or_raise(location.path, "file", error, "The file is left out")
            return error if settings.skip_errors else with_way_out(error, location.path)

    return overlapped(attempt, locations, any(file.remote for location in locations for file in location.files))
