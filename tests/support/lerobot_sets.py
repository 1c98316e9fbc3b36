"""Writes LeRobot datasets by hand, with plain PyAV and PyArrow, so that a test can bend any part of one."""

import json
import tempfile
from fractions import Fraction
from functools import cache
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.support.pictures import picture, still

FRONT = "observation.images.front"
ENCODERS = {
    "av1": ("libsvtav1", {"preset": "12", "crf": "30", "svtav1-params": "lp=1"}),
    "h264": ("libx264", {"bf": "0", "sc_threshold": "0"}),
    "h264 with B-frames": ("libx264", {"x264-params": "bframes=3:b-adapt=0:scenecut=0"}),
    "h264 with open GOPs": ("libx264", {"x264-params": "bframes=3:b-adapt=0:scenecut=0:open-gop=1"}),
    "h265": ("libx265", {"x265-params": "bframes=0:scenecut=0:log-level=none:pools=none"}),
    "h265 with open GOPs": ("libx265", {"x265-params": "bframes=3:b-adapt=0:scenecut=0:log-level=none:pools=none"}),
    "vp9": ("libvpx-vp9", {"deadline": "realtime", "cpu-used": "8"}),
    "mpeg4": ("mpeg4", {"b": "2M"}),
    "mpeg4 with B-frames": ("mpeg4", {"b": "2M", "bf": "2"}),
}


def write_mp4(target, frames, size, codec="h264", gop=2, fps=30, first_pts=0, **container_options):
    """`frames` are RGB arrays or `av.VideoFrame`s. A negative `first_pts` gives an edit list that hides the start."""
    name, options = ENCODERS[codec]
    with av.open(target, "w", format="mp4", container_options=container_options) as container:
        stream = container.add_stream(name, fps, options={"g": str(gop), **options})
        stream.height, stream.width, stream.pix_fmt = *size, "yuv420p"
        for number, frame in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(frame, "rgb24") if isinstance(frame, np.ndarray) else frame
            frame.pts, frame.time_base, frame.pict_type = first_pts + number, 1 / Fraction(fps), 0
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


@cache
def numbered_mp4(count, first=0, codec="h264", gop=2, size=(64, 96), **options):
    with tempfile.NamedTemporaryFile() as file:
        write_mp4(file.name, (picture(first + n, size) for n in range(count)), size, codec, gop, **options)
        return Path(file.name).read_bytes()


def plain_frames(path):
    """The oracle: what a player shows, and when."""
    with av.open(str(path)) as container:
        return {frame.time: frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)}


def episode_rows(episode, first, length, fps=30):
    """Every number follows from `index`. Episodes take turns at two tasks."""
    index = np.arange(first, first + length)
    vectors = np.float32(index[:, None] / 7 + np.arange(3))
    return pa.table(
        {
            "observation.state": pa.FixedSizeListArray.from_arrays(vectors.ravel(), 3),
            "action": pa.FixedSizeListArray.from_arrays(-vectors.ravel(), 3),
            "timestamp": np.float32(np.arange(length) / fps),
            "frame_index": np.arange(length),
            "episode_index": np.full(length, episode),
            "index": index,
            "task_index": np.full(length, episode % 2),
        }
    )


TASKS = ["pick up the cube", "put it down"]


def write_dataset(root, lengths=(6, 8, 4), version="v3.0", per_file=2, cameras=(FRONT,), fps=30, stored=None, **video):
    """Row `index` shows `picture(index)`; a second camera adds 1000. `stored` ("bare", "struct") puts PNGs in rows.

    `video` goes to `numbered_mp4`. With `shard`, a function of a path and a number of frames, that writes the videos.
    """
    root, v3, shard = Path(root), version == "v3.0", video.pop("shard", None)
    size, starts, per_file = video.get("size", (64, 96)), np.cumsum([0, *lengths]).tolist(), per_file if v3 else 1
    listed = []
    for file, first in enumerate(range(0, len(lengths), per_file)):
        own = range(first, min(first + per_file, len(lengths)))
        stem, begin, end = f"chunk-000/file-{file:03d}", starts[first], starts[own[-1] + 1]
        tables = [episode_rows(episode, starts[episode], lengths[episode], fps) for episode in own]
        for number, camera in enumerate(cameras):
            if stored:
                tables = [_with_pictures(table, camera, 1000 * number, stored) for table in tables]
                continue
            name = f"videos/{camera}/{stem}.mp4" if v3 else f"videos/chunk-000/{camera}/episode_{file:06d}.mp4"
            if shard:
                shard(_made(root / name), end - begin)
            else:
                _made(root / name).write_bytes(numbered_mp4(end - begin, begin + 1000 * number, fps=fps, **video))
        name = f"data/{stem}.parquet" if v3 else f"data/chunk-000/episode_{file:06d}.parquet"
        with pq.ParquetWriter(_made(root / name), tables[0].schema) as writer:
            for table in tables:
                writer.write_table(table)
        for episode in own:
            row = {"episode_index": episode, "tasks": [TASKS[episode % 2]], "length": lengths[episode]}
            if v3:
                row |= {"data/chunk_index": 0, "data/file_index": file}
                row |= {"dataset_from_index": starts[episode], "dataset_to_index": starts[episode + 1]}
                span = {
                    "from_timestamp": (starts[episode] - begin) / fps,
                    "to_timestamp": (starts[episode + 1] - begin) / fps,
                }
                where = {"chunk_index": 0, "file_index": file, **span}
                row |= {f"videos/{camera}/{key}": value for camera in cameras for key, value in where.items()}
            listed.append(row)
    _write_meta(root, version, fps, listed, dict.fromkeys(cameras, ("image" if stored else "video", size)))
    return root


def _with_pictures(table, camera, offset, stored):
    pngs = [still(picture(index + offset), "png") for index in table["index"].to_pylist()]
    return table.append_column(
        camera, pa.array(pngs if stored == "bare" else [{"bytes": d, "path": "x"} for d in pngs])
    )


def _write_meta(root, version, fps, listed, cameras):
    tasks = [{"task_index": index, "task": text} for index, text in enumerate(TASKS)]
    if version == "v3.0":
        pq.write_table(pa.Table.from_pylist(listed), _made(root / "meta/episodes/chunk-000/file-000.parquet"))
        pq.write_table(pa.Table.from_pylist(tasks), root / "meta/tasks.parquet")
        data = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
        video = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
    else:
        for name, rows in {"episodes": listed, "tasks": tasks}.items():
            _made(root / f"meta/{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        data = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
        video = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
    joints = {"dtype": "float32", "shape": [3], "names": {"motors": ["waist", "elbow", "grip"]}}
    features = {"observation.state": joints, "action": joints}
    features |= {
        camera: {"dtype": kind, "shape": [*size, 3], "names": None} for camera, (kind, size) in cameras.items()
    }
    info = {"codebase_version": version, "fps": fps, "robot_type": "arm", "chunks_size": 1000, "features": features}
    (root / "meta/info.json").write_text(json.dumps({**info, "data_path": data, "video_path": video}))


def _made(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def change_table(path, **columns):
    """Rewrites a Parquet file as one row group, with these columns replaced or added."""
    table = pq.read_table(path)
    pq.write_table(pa.table({**dict(zip(table.column_names, table.columns, strict=True)), **columns}), path)


def change_info(root, change):
    info = json.loads((root / "meta/info.json").read_text())
    change(info)
    (root / "meta/info.json").write_text(json.dumps(info))
