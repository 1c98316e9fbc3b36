"""The workloads and contenders of the annotate suite. A contender does its untimed set-up, and returns the work."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import av
import daft
import numpy as np
import obstore
from daft import col
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from mcap.reader import SeekingReader
from PIL import Image

import daft_mcap as dm
from benchmarking.hand_model import hand_model
from benchmarking.harness import CACHE, SHARED
from daft_mcap.annotate.hand_tracking.model import load_landmarker
from daft_mcap.annotate.quality.video import VideoThresholds, check_video
from daft_mcap.export.mp4 import Mp4Options, encode_clip
from daft_mcap.video.scaler import Scaler
from tests.support import recordings
from tests.support.clips import real_clip
from tests.support.hand_oracle import mediapipe_hands, mediapipe_landmarker
from tests.support.pictures import encode_frames

ROOT = CACHE / "annotate"
FRAMES, GOP = 150, 30
PASSES = 20
FOOTAGE = {
    "a moving fisheye camera": ("umi_gripper_fisheye_h264_444.mp4", range(32)),
    "a still scene": ("bottles_h264_bframes.mp4", range(0, 96, 3)),
}


def encoding(footage: str) -> Callable[[], int]:
    name, frames = FOOTAGE[footage]
    clip = real_clip(SHARED / "footage" / name, frames)
    return lambda: max(len(encode_clip(clip, Mp4Options(10))) for _ in range(PASSES))


def checking(footage: str) -> Callable[[], list]:
    name, frames = FOOTAGE[footage]
    clip = real_clip(SHARED / "footage" / name, frames)
    return lambda: [check_video(clip, None, VideoThresholds()).problems for _ in range(PASSES)]


def hand_recording() -> Path:
    """A photograph of a hand that sways across the picture, under sensor noise."""
    path = ROOT / "hand.mcap"
    if not path.exists():
        ROOT.mkdir(parents=True, exist_ok=True)
        photo, random = Image.open(SHARED / "footage/hand_thumb_up.jpg"), np.random.default_rng(0)

        def frame(number: int) -> np.ndarray:
            left, top = 30 + 30 * np.sin(number / 15), 45 + 25 * np.cos(number / 20)
            picture = np.array(photo.resize((1280, 720), box=(left, top, left + 580, top + 380)))
            return picture.clip(0, 247) + random.integers(0, 8, picture.shape, np.uint8)

        packets = encode_frames("h264", map(frame, range(FRAMES)), gop=GOP, params="bitrate=4000")
        recordings.write(path.with_suffix(".partial"), recordings.camera(packets), chunk_size=1 << 20)
        path.with_suffix(".partial").replace(path)
    return path


def _poses(frames: Iterable[list[dict[str, Any]]]) -> list[list[tuple[str, Any]]]:
    return [[(hand["handedness"], hand["kp2d"]) for hand in hands] for hands in frames]


def pipeline(path: str) -> Callable[[], list]:
    def track(source: str, numbers: range) -> list:
        rows = daft.from_pydict({"path": [source] * len(numbers), "time": list(map(recordings.time_of, numbers))})
        frame = dm.decode_frame(col("path"), col("time"), recordings.CAMERA)
        found = rows.select(dm.track_hands(frame, hand_model()).alias("hands")).to_pydict()["hands"]
        return _poses(hands for (hands,) in found)

    # A copy warms the model up, so that nothing of the timed recording is cached.
    if not (copy := ROOT / "warm_up.mcap").exists():
        copy.write_bytes(hand_recording().read_bytes())
    track(str(copy), range(8))
    return partial(track, path, range(FRAMES))


def _tracker(cores: int) -> Callable[[Callable[[int], np.ndarray], range], list]:
    """Tracks `picture(number)` for each number, with a thread and one of MediaPipe's landmarkers for each core."""
    idle = [mediapipe_landmarker(hand_model()) for _ in range(cores)]

    def hands(picture: np.ndarray) -> list[dict[str, Any]]:
        landmarker = idle.pop()
        found = mediapipe_hands(landmarker, picture)
        idle.append(landmarker)
        return found

    def track(picture: Callable[[int], np.ndarray], numbers: range) -> list:
        with ThreadPoolExecutor(cores) as pool:
            return _poses(pool.map(lambda number: hands(picture(number)), numbers))

    for landmarker in idle:
        mediapipe_hands(landmarker, np.zeros((720, 1280, 3), np.uint8))
    return track


class _WebFile:
    def __init__(self, url: str) -> None:
        folder, name = url.rsplit("/", 1)
        store = obstore.store.HTTPStore.from_url(folder, client_options={"allow_http": True})
        self._file = obstore.open_reader(store, name, buffer_size=1 << 20)
        self.seek, self.tell, self.close = self._file.seek, self._file.tell, self._file.close

    def read(self, size: int) -> bytes:
        data = b""
        while len(data) < size and (part := self._file.read(size - len(data))):
            data += bytes(part)
        return data


def _seek(path: str, number: int) -> np.ndarray:
    decoder, frames = av.CodecContext.create("h264", "r"), []
    decoder.thread_count = 1
    span = {"starting_at": recordings.time_of(number - number % GOP), "ending_at": recordings.time_of(number)}
    with closing(_WebFile(path) if path.startswith("http") else open(path, "rb")) as file:
        for *_, message in SeekingReader(file).iter_messages([recordings.CAMERA], **span):
            frames = decoder.decode(av.Packet(_video(message.data))) or frames
    return (decoder.decode(None) or frames)[-1].to_ndarray(format="rgb24", threads=1)


def seek_for_each_row(path: str, step: int) -> Callable[[], list]:
    return partial(_tracker(len(os.sched_getaffinity(0))), partial(_seek, path), range(0, FRAMES, step))


def decoding_and_networks(path: str) -> Callable[[], list]:
    """For one core. The packets are in memory, and each picture is tracked where the scaler leaves it."""
    decoder, scaler, landmarker = av.CodecContext.create("h264", "r"), Scaler(), load_landmarker(str(hand_model()))
    decoder.thread_count = 1
    with open(path, "rb") as file:
        packets = [av.Packet(_video(message.data)) for *_, message in SeekingReader(file).iter_messages()]

    def track(some: list[av.Packet]) -> list:
        pictures = (scaler.scale(frame, "rgb24").to_ndarray() for packet in some for frame in decoder.decode(packet))
        return [[(one.handedness, one.kp2d.tolist()) for one in landmarker.find(rgb, 2, 0.5)] for rgb in pictures]

    track(packets[:2])
    return partial(track, packets)


def _video(message: bytes) -> bytes:
    """Field 3 of a `CompressedVideo`."""
    return next(field.data for field in UnknownFieldSet(Empty.FromString(message)) if field.field_number == 3)
