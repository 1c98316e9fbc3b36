"""The contenders of the fleet suite. Imports, and making a list or table of the paths, are set-up."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from benchmarking.clips.schemas import FPS, JOINTS, SIZE, WINDOW_NS
from benchmarking.fleet_workloads import SIDECAR, WRIST_CAMERA, episode_paths, fleet


def listing(layout: str, episodes: int) -> Callable[[], int]:
    """Names, sizes and times, unsorted, with nothing else done."""
    root = fleet(layout, episodes)

    def work() -> int:
        found, folders = [], [root]
        while folders:
            with os.scandir(folders.pop()) as entries:
                for entry in entries:
                    if entry.is_dir():
                        folders.append(entry.path)
                    else:
                        status = entry.stat()
                        found.append((entry.path, status.st_size, status.st_mtime_ns))
        return len(found)

    return work


def bucket_listing(url: str) -> Callable[[], int]:
    from obstore.store import S3Store

    store = S3Store(url.removeprefix("s3://"), client_options={"allow_http": True})
    return lambda: len(
        [(one["path"], one["size"], one["e_tag"]) for page in store.list(chunk_size=1000) for one in page]
    )


def first_clip(layout: str, episodes: int, form: str) -> Callable[[], dict[str, int]]:
    """`form` is "folder", "list", "table" or a URL. The query has no limit, so the process ends without the rest."""
    import pyarrow as pa

    import daft_mcap as dm
    from benchmarking.clips.product import _warm_up
    from daft_mcap.work import measure

    paths: Any = fleet(layout, episodes) if form == "folder" else form
    if form in ("list", "table"):
        paths = episode_paths(layout, episodes)
        paths = paths if form == "list" else pa.table({"path": paths, "number": range(episodes)})
    if "://" in form:
        import obstore  # noqa: F401
    _warm_up()

    def work() -> dict[str, int]:
        with measure() as done:
            window, video = dm.WindowSpec(WINDOW_NS / 1e9), dm.VideoOptions(FPS, SIZE)
            clips = dm.read(paths, ["/top*", WRIST_CAMERA, JOINTS], window, video, sidecars=_sidecars(layout))
            rows = clips.iter_rows()
            frames = next(rows)[f"frames:{WRIST_CAMERA}"]
        threading.Thread(target=_end, args=[rows]).start()
        return {"frames": len(frames), "opened": done["summaries"]}

    return work


def _end(query: object) -> None:
    threading.main_thread().join()
    sys.stdout.flush()
    os._exit(0)


def whole_plan(layout: str, episodes: int, plans: str) -> Callable[[], int]:
    """Gives the number of files that it opened."""
    os.environ["DAFT_MCAP_PLANS"] = plans
    from daft_mcap.scan.arguments import scan_options
    from daft_mcap.scan.episodes import list_paths
    from daft_mcap.scan.lazy import growing_blocks
    from daft_mcap.storage import StorageOptions
    from daft_mcap.work import measure

    listed = list_paths(fleet(layout, episodes), scan_options(StorageOptions(), sidecars=_sidecars(layout)))

    def work() -> int:
        with measure() as done:
            assert sum(len(listed.open(block).episodes) for block in growing_blocks(len(listed))) == episodes
        return done["summaries"]

    return work


def _sidecars(layout: str) -> list[str] | None:
    return [SIDECAR] if layout == "nested" else None
