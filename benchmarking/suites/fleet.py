"""130,000 episodes: the wait for the first clip, against listing them; and what a second run opens.

Episodes last 4 s and are hard links to eight recordings, with two VGA H.264 cameras and joints. The later half name
their top camera differently. **Nested** is ABC-130k's layout, a folder for each episode with a sidecar in it.
**Flat** is one folder. Folders are in the page cache, and every first clip starts with an empty plan cache.

- **Listing** is a bare `os.scandir` loop with a `stat` of each file or, on S3, obstore's `list`. A list and a table of
  the paths are held to the listing of their folder.
- **`read`** asks for `/top*`, the wrist camera and the joints as in the `clips` suite, with no limit, and is timed from
  the call to the first row. **`prepare`** has no config, and is timed until its first clip is on the disk.
  With no config, it still reads every summary before it goes past its first 64 episodes.
- **S3** is a server on loopback that waits 20 ms before each answer, and has its pages of 1,000 keys ready. Real stores
  take longer over a page, which would favour us.
- **A second run** plans every file of the flat folder again, in a new process.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from unittest import mock

from benchmarking.fleet_workloads import EPISODES, SIDECAR, fleet
from benchmarking.harness import Contender, Figure, race, run_once
from tests.support.listed_bucket import ListedBucket
from tests.support.s3_server import KEY_ID, SECRET

_WORK, _PREPARE = "benchmarking.fleet_work:", "benchmarking.prepare_work:first_clip"
_DELAY_S = 0.02


def _against_listing(where: str, listing: Contender, ours: Mapping[str, Contender]) -> Iterator[Figure]:
    timings = race({"": listing, **ours}, 1, [(name, "", 0.5) for name in ours])
    listed = timings.pop("")
    for name, timing in timings.items():
        detail = f"{timing.seconds:.2f} s against {listed.seconds:.2f} s; {timing.peak_mib:.0f} MiB"
        if not (timing.output["frames"] if isinstance(timing.output, dict) else timing.output):
            raise AssertionError(f"{name} gave no clip.")
        if isinstance(timing.output, dict):
            detail += f"; {timing.output['opened']} files opened"
        title = f"{where}: the first clip of {name}, against listing"
        yield Figure(title, timing.seconds / listed.seconds, at_most=2, detail=detail)


def _local(layout: str, episodes: int) -> Iterator[Figure]:
    workload, sidecars = {"layout": layout, "episodes": episodes}, [SIDECAR] if layout == "nested" else None
    ours = {
        f"`read` on a {form}": Contender(_WORK + "first_clip", workload | {"form": form})
        for form in ("folder", "list", "table")
    }
    ours["`prepare`"] = Contender(_PREPARE, {"paths": fleet(layout, episodes), "sidecars": sidecars})
    listing = Contender(_WORK + "listing", workload)
    run_once(listing)  # For the page cache.
    yield from _against_listing(layout.capitalize(), listing, ours)


def _bucket(episodes: int) -> Iterator[Figure]:
    folder = Path(fleet("nested", episodes))
    url = f"s3://{folder.name}"
    ours = {
        "`read`": Contender(_WORK + "first_clip", {"layout": "nested", "episodes": episodes, "form": url}),
        "`prepare`": Contender(_PREPARE, {"paths": url, "sidecars": [SIDECAR]}),
    }
    with ListedBucket(folder, delay_s=_DELAY_S) as server:
        access = {"AWS_ENDPOINT_URL": server.url, "AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}
        others = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
        with mock.patch.dict(os.environ, others | access | {"AWS_EC2_METADATA_DISABLED": "true"}, clear=True):
            yield from list(_against_listing("Nested, on S3", Contender(_WORK + "bucket_listing", {"url": url}), ours))


def _second_run(episodes: int) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as plans:
        contender = Contender(_WORK + "whole_plan", {"layout": "flat", "episodes": episodes, "plans": plans})
        first, second = run_once(contender), run_once(contender)
        kept = sum(path.stat().st_size for path in Path(plans).rglob("*.sqlite"))
    detail = f"{first.output:,} in the first; {kept / episodes:.0f} bytes are kept of each"
    yield Figure("A second run: files opened to plan", second.output, "files", at_most=0, detail=detail)
    detail = f"{second.seconds:.1f} s against {first.seconds:.1f} s; {second.peak_mib:.0f} MiB"
    yield Figure("A second run: time to plan, against the first", second.seconds / first.seconds, detail=detail)


def run(repeats: int, episodes: int = EPISODES) -> Iterator[Figure]:
    """Only ratios that come near their target are repeated."""
    yield from _local("nested", episodes)
    yield from _local("flat", episodes)
    yield from _bucket(episodes)
    yield from _second_run(episodes)
