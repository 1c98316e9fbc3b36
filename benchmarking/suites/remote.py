"""Reading from a store that takes 50 ms to answer each request.

The store is an HTTP server on loopback that speaks S3, waits before each answer and counts what it sends. It runs on
the same cores as the contenders. Recordings have two 640×480 H.264 cameras at 30 fps and 4 Mbit/s, with a keyframe a
second, and two joint topics at 50 Hz, in zstd chunks of 1 MiB. Clips are 3.2 s at 10 fps and 256×256.

- **Decoding** reads four recordings of 30 s as clips, planning included, from the disk and from the store.
- **Planning** calls `dm.read` on a list of 1,000 files. "One after another" calls it on each file in turn; 100 files
  are timed, and the time is multiplied by 10.
- **`decode_frame`** takes 100 frames at full size. The peer is a loop that, for each row, opens the file with the
  `mcap` package over obstore's buffered reader, seeks to the keyframe, whose time it is told, and decodes from there
  with PyAV; every fifth row is timed, and the time is multiplied by 5.
- **Bytes** are counted by the server. The needed bytes are the chunks and the summary. `prepare` finishes nine of
  ten recordings of 7 s, and is then run again on all ten. Beside the tenth, it fetches the summaries and samples
  the first recording's joint names.
- **10,000 hours** scales up these measurements, for recordings of five minutes.
"""

from __future__ import annotations

import os
import random
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarking.fleet import FPS, SECOND, START_NS, needed_bytes, write_recording
from benchmarking.harness import CACHE, Contender, Figure, Taken, Timing, race, run_once
from tests.support.web_server import WebServer

ROOT = CACHE / "remote"
DELAY_S = 0.05
EPISODES, EPISODE_S = 4, 30
FLEET_S = 10_000 * 3600
_OF_DISK = 0.85


def _recording(name: str, seconds: float, start_ns: int = START_NS) -> Path:
    return ROOT / name if (ROOT / name).exists() else write_recording(ROOT / name, seconds, start_ns=start_ns)


def _copies(source: Path, bucket: str, count: int) -> list[str]:
    (ROOT / bucket).mkdir(exist_ok=True)
    for number in range(count):
        if not (copy := ROOT / bucket / f"{number}.mcap").exists():
            os.link(source, copy)
    return [f"s3://{bucket}/{number}.mcap" for number in range(count)]


def _contender(server: WebServer, function: str, **arguments: object) -> Contender:
    return Contender(f"benchmarking.remote_work:{function}", {"endpoint": server.url, **arguments})


def _counted(server: WebServer, contender: Contender) -> tuple[Timing, int, int]:
    server.reset()
    return run_once(contender), server.bytes_sent, len(server.requests)


def _decoding(server: WebServer, repeats: int) -> Iterator[Figure]:
    episode = _recording("sources/episode.mcap", EPISODE_S)
    urls = _copies(episode, "episodes", EPISODES)
    paths = {
        "local": str(ROOT / "episodes"),
        "s3://": "s3://episodes/",
        "http://": [url.replace("s3:/", server.url) for url in urls],
    }
    server.reset()
    taken: Taken = {}
    contenders = {name: _contender(server, "decode", paths=where) for name, where in paths.items()}
    timings = race(contenders, repeats, [(name, "local", _OF_DISK) for name in ("s3://", "http://")], taken=taken)
    local, reads = timings.pop("local"), sum(map(len, list(taken.values())[1:]))
    for name, timing in timings.items():
        assert timing.output == local.output > 0
        detail = f"{timing.seconds:.2f} s against {local.seconds:.2f} s"
        yield Figure(
            f"Decoding from {name}, against the disk", local.seconds / timing.seconds, at_least=_OF_DISK, detail=detail
        )
    fetched = server.bytes_sent / reads / (EPISODES * needed_bytes(episode))
    yield Figure("Bytes fetched in a full read, against those needed", fetched, at_most=1.15)
    scale = FLEET_S / (EPISODES * EPISODE_S)
    yield Figure("10,000 hours: CPU to decode", timings["s3://"].cpu_seconds * scale / 3600, "core-hours")
    yield Figure("10,000 hours: bytes", server.bytes_sent / reads * scale / 1e12, "TB")
    yield Figure("10,000 hours: requests", len(server.requests) / reads * scale / 1e6, "million")


def _planning(server: WebServer, repeats: int) -> Iterator[Figure]:
    paths = _copies(_recording("sources/episode.mcap", EPISODE_S), "many", 1000)
    together = race({"all": _contender(server, "plan", paths=paths, together=True)}, repeats)["all"].seconds
    apart = 10 * run_once(_contender(server, "plan", paths=paths[:100], together=False)).seconds
    detail = f"{together:.2f} s against {apart:.1f} s"
    yield Figure("Planning 1,000 files, against one after another", apart / together, at_least=30, detail=detail)
    paths = _copies(_recording("sources/five_minutes.mcap", 300), "long", 300)
    timing, _, requests = _counted(server, _contender(server, "plan_memory", paths=paths))
    yield Figure("Requests to plan a file of five minutes", requests / len(paths), "requests")
    yield Figure("10,000 hours: the plan's memory", timing.output * FLEET_S / (300 * len(paths)) / 2**30, "GiB")


def _frames(server: WebServer, repeats: int) -> Iterator[Figure]:
    urls = _copies(_recording("sources/episode.mcap", EPISODE_S), "episodes", EPISODES)
    everything = [(url, START_NS + frame * SECOND // FPS) for url in urls for frame in range(EPISODE_S * FPS)]
    for name, wanted in {
        "at random": random.Random(0).sample(everything, 100),
        "in a row": everything[100:200],
    }.items():
        paths, times = map(list, zip(*wanted, strict=True))
        places = {"store": paths, "disk": [path.replace("s3:/", str(ROOT)) for path in paths]}
        contenders = {
            at: _contender(server, "frames_together", paths=where, times=times) for at, where in places.items()
        }
        ours, local = race(contenders, repeats).values()
        peer = run_once(_contender(server, "frames_one_by_one", paths=paths[::5], times=times[::5]))
        assert all(abs(a - b) <= 3 for a, b in zip(ours.output[::5], peer.output, strict=True))
        peer = replace(peer, seconds=5 * peer.seconds)
        yield Figure(
            f"100 frames {name} by decode_frame, against a seek for each",
            peer.seconds / ours.seconds,
            at_least=20,
            detail=f"{ours.seconds:.2f} s against {peer.seconds:.1f} s; from the disk it takes {local.seconds:.2f} s",
        )


def _show(server: WebServer) -> Iterator[Figure]:
    size = _recording("large/one_gb.mcap", 920).stat().st_size
    _, fetched, _ = _counted(server, _contender(server, "show", paths="s3://large/one_gb.mcap"))
    yield Figure("Bytes fetched by show() on a file of 1 GB", 100 * fetched / size, "%", at_most=10)


def _resume(server: WebServer) -> Iterator[Figure]:
    files = [_recording(f"resume/{number}.mcap", 7, START_NS + number * 64 * SECOND) for number in range(10)]
    with tempfile.TemporaryDirectory() as out:
        run_once(_contender(server, "prepare", paths="s3://resume/[0-8].mcap", out=out))
        _, fetched, _ = _counted(server, _contender(server, "prepare", paths="s3://resume/", out=out))
    share = 100 * fetched / sum(file.stat().st_size for file in files)
    yield Figure("Bytes fetched by a resumed prepare with a tenth left", share, "%", at_most=15)


def run(repeats: int) -> Iterator[Figure]:
    ROOT.mkdir(parents=True, exist_ok=True)
    with WebServer(ROOT, delay_s=DELAY_S) as server:
        yield from _decoding(server, repeats)
        yield from _planning(server, repeats)
        yield from _frames(server, repeats)
        yield from _show(server)
        yield from _resume(server)
