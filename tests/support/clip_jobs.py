"""One job, of clips of a second from `/state`, through each writer and the command."""

import io
import json
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import daft_mcap as dm
from daft_mcap.cli import main
from tests.support.recordings import SECOND, T0

JOBS = ("annotations", "webdataset", "prepare")
RATE_HZ = 2
CONFIG = """\
[clips]
length_s = 1
fps = 2
drop_partial = false
[cameras]
[signals.state]
topic = "/state"
[shards]
samples_per_shard = 3
[input]
on_error = "skip"
"""


def clips(paths):
    field = dm.NumericField("/state", "position")
    return dm.read_samples(paths, {"state": field}, rate_hz=RATE_HZ, window=dm.WindowSpec(1), on_error="skip")


def trimmed(path, *spans_s):
    starts, ends = ([T0 + int(time * SECOND) for time in times] for times in zip(*spans_s, strict=True))
    return pa.table({"path": [str(path)] * len(starts), "start_time": starts, "end_time": ends})


def run(job, paths, out, *, early=False, columns=("path",)):
    """`paths` is a path or a table. `early` calls `skip_written` first."""
    if job == "prepare":
        config = Path(out).with_name("job.toml")
        config.write_text(CONFIG)
        if isinstance(paths, pa.Table):
            pq.write_table(paths, config.with_name("episodes.parquet"))
            paths = config.with_name("episodes.parquet")
        return main(["prepare", str(paths), f"--out={out}", f"--config={config}"])
    df = clips(paths).select("row_id", "window_start", "state", *columns)
    df = dm.skip_written(df, out) if early else df
    if job == "annotations":
        return dm.write_annotations(df, out, rows_per_file=3).to_pylist()
    return dm.write_webdataset(df, out, {"state.npy": "state", "json": ["window_start"]}, 3).to_pylist()


def _clip(start, state):
    return (start - T0) // SECOND, None if state is None else tuple(np.ravel(state).tolist())


def on_disk(out):
    """For each row id in the files, its second and its values. It reads with nothing of the product."""
    found = []
    for file in Path(out).glob("*.parquet"):
        for row in pq.read_table(file).to_pylist():
            found.append((row["row_id"], _clip(row["window_start"], row["state"] and row["state"]["data"])))
    for file in Path(out).glob("*.tar"):
        with tarfile.open(file) as tar:
            members = {member.name: tar.extractfile(member).read() for member in tar}
        for key in {name.partition(".")[0] for name in members}:
            state = np.load(io.BytesIO(members[f"{key}.state.npy"])) if f"{key}.state.npy" in members else None
            start = json.loads(members[f"{key}.json"])["window_start"]
            found.append((members[f"{key}.row_id"].decode(), _clip(start, state)))
    assert len(found) == len(dict(found))
    return dict(found)


def superseded(out):
    file = Path(out, "_job/superseded.rows")
    return set(pa.ipc.open_stream(file.read_bytes()).read_all()["row_id"].to_pylist()) if file.exists() else set()


def current(out):
    old = superseded(out)
    return sorted(clip for row_id, clip in on_disk(out).items() if row_id not in old)


def finished_files(out):
    files = [*Path(out).glob("*.tar"), *Path(out).glob("*.parquet")]
    return {file.name: (file.stat().st_mtime_ns, file.read_bytes()) for file in files}
