"""The inputs of the `prepare` suite."""

from __future__ import annotations

import json
import os
import shutil
from pathlib import Path
from uuid import uuid4

import numpy as np
import pyarrow as pa
from mcap.writer import Writer

from benchmarking.harness import CACHE

HOME = CACHE / "prepare"
CLIPS_PER_EPISODE = 10
FLEET_EPISODES, FLEET_CLIPS_PER_EPISODE = 10_000, 100
_FLEET_CONFIG = '[signals.state]\ntopic = "/state"\nselect = "position"\n'


def _manifest(recording: Path, folder: Path, numbers: range) -> Path:
    """Links under other names are other episodes, and take no room."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in numbers:
        if not (link := folder / f"{number:05d}.mcap").exists():
            os.link(recording, link)
    manifest = folder / f"{numbers.start}-{numbers.stop}.jsonl"
    manifest.write_text("".join(json.dumps({"path": f"{n:05d}.mcap", "task": "Tidy up"}) + "\n" for n in numbers))
    return manifest


def episodes(count: int) -> Path:
    """A manifest of the demo's scene at 640×480."""
    from daft_mcap.demo.recordings import write_episodes

    if not (HOME / "source/manifest.jsonl").exists():
        write_episodes(HOME / "source", 1, 3.2 * CLIPS_PER_EPISODE, size=(480, 640))
    return _manifest(HOME / "source/episodes/episode_000.mcap", HOME / "episodes", range(count))


def fleet(numbers: range) -> tuple[Path, Path]:
    """A manifest of recordings with one slow signal, and their config."""
    recording, config = HOME / "signal.mcap", HOME / "signal.toml"
    if not config.exists():
        HOME.mkdir(parents=True, exist_ok=True)
        with recording.open("wb") as stream:
            writer = Writer(stream, chunk_size=200)
            writer.start()
            channel = writer.register_channel("/state", "json", 0)
            for second in range(int(3.2 * FLEET_CLIPS_PER_EPISODE) + 1):
                time_ns = (1_700_000_000 + second) * 10**9
                writer.add_message(channel, time_ns, json.dumps({"position": [second / 10]}).encode(), time_ns)
            writer.finish()
        config.write_text(_FLEET_CONFIG)
    return _manifest(recording, HOME / "fleet", numbers), config


def finished_fleet() -> tuple[Path, Path]:
    """Two output folders of a million clips: one packed, and one killed before it packed any.

    The first shard is really made. The others are links to it, listed with the fleet's true ids.
    """
    packed, staged = HOME / "packed", HOME / "staged"
    if (HOME / "finished").exists():
        return packed, staged

    from daft_mcap.export.resume.ledger import Ledger, record_packed
    from daft_mcap.export.resume.row_keys import row_key
    from daft_mcap.export.resume.staging import ENTRY, STAGED, Staging
    from daft_mcap.jobs.record import RECORD
    from daft_mcap.preparation.job import prepare
    from daft_mcap.storage.local import LocalFolder

    for folder in (packed, staged):
        shutil.rmtree(folder, ignore_errors=True)
    per_shard = 1000 // FLEET_CLIPS_PER_EPISODE
    manifest, config = fleet(range(per_shard))
    prepare(manifest, packed, config)
    first = next(Ledger(LocalFolder(str(packed))).packed()).to_pydict()
    (staged / STAGED).mkdir(parents=True)
    shutil.copy(packed / RECORD, staged / RECORD)
    staging, zeros = Staging(LocalFolder(str(staged)), ()), np.zeros(1000, np.int32)
    for shard in range(FLEET_EPISODES // per_shard):
        names = [f"{int(row_id[:5]) + shard * per_shard:05d}" for row_id in first["row_id"]]
        row_ids = [name + row_id[5:] for name, row_id in zip(names, first["row_id"], strict=True)]
        segments = [uuid4().hex for _ in range(250)]
        columns = {
            "row_id": row_ids,
            "key": [row_key(row_id) for row_id in row_ids],
            "path": [str(HOME / "fleet" / f"{name}.mcap") for name in names],
            "segment": np.repeat(segments, 4).tolist(),
        }
        entries = pa.table(first | columns | {"kept": zeros == 0, "offset": zeros, "item": zeros}, schema=ENTRY)
        if shard:
            record_packed(LocalFolder(str(packed)), f"shard-{shard:06d}.tar", entries, end_to_end=True)
            os.link(packed / "shard-000000.tar", packed / f"shard-{shard:06d}.tar")
        for number, segment in enumerate(segments):
            (staged / STAGED / segment).touch()
            staging.add(entries.slice(4 * number, 4))
    (HOME / "finished").touch()
    return packed, staged
