"""The H.264 job on FFmpeg's CPU decoder and on each of its paths to NVDEC. It needs only av and NumPy."""

from __future__ import annotations

import pickle
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from itertools import cycle, islice
from pathlib import Path

import av
import numpy as np
from av.codec.hwaccel import HWAccel
from av.video.reformatter import Interpolation, VideoReformatter

from benchmarking.harness import CACHE, SHARED

STREAMS = {"720p": (1280, 720, 4_000_000), "1080p": (1920, 1080, 8_000_000)}
GOP, _PACKETS, _KEEP_EVERY, _SIDE = 30, 120, 3, 256
_RESIZING = Interpolation.AREA | Interpolation.ACCURATE_RND | Interpolation.BITEXACT


def open_decoder(path: str) -> av.CodecContext:
    """`path` is "cpu", "hwaccel", "cuvid" or "cuvid resize". Frames stay on the card until they are converted."""
    card = None if path == "cpu" else HWAccel("cuda", allow_software_fallback=False, is_hw_owned=True)
    context = av.CodecContext.create("h264_cuvid" if path.startswith("cuvid") else "h264", "r", hwaccel=card)
    context.thread_count = 1
    if path == "cuvid resize":
        context.options = {"resize": f"{_SIDE}x{_SIDE}"}
    return context


def _pictures(width: int, height: int) -> Iterator[np.ndarray]:
    footage = SHARED / "footage" / "oak_hardware_annexb.h265"
    with av.open(str(footage)) if footage.exists() else av.open("testsrc2=1280x720", format="lavfi") as container:
        frames = list(islice(container.decode(video=0), _PACKETS))
    chance = np.random.default_rng(0)
    noise = chance.normal(0, 3, (height + 64, width)).astype(np.int16)
    for frame in islice(cycle(frames + frames[::-1]), _PACKETS):
        planes = frame.to_ndarray(width=width, height=height, format="yuv420p").copy()
        planes[:height] = (planes[:height] + noise[chance.integers(64) :][:height]).clip(0, 255)
        yield planes


def stream_file(name: str) -> Path:
    """Four GOPs, which is what one of the reader's decoders is given."""
    file = CACHE / "nvdec" / f"{name}.pickle"
    if not file.exists():
        encoder = av.CodecContext.create("libx264", "w")
        encoder.width, encoder.height, encoder.bit_rate = STREAMS[name]
        encoder.pix_fmt, encoder.time_base, encoder.framerate = "yuv420p", Fraction(1, 30), 30
        encoder.options = {"preset": "veryfast", "x264-params": f"keyint={GOP}:scenecut=0:bframes=0"}
        encoder.thread_type, packets = "FRAME", []
        for number, planes in enumerate(_pictures(*STREAMS[name][:2])):
            frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
            frame.pts = number
            packets += encoder.encode(frame)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(pickle.dumps([bytes(packet) for packet in packets + encoder.encode(None)]))
    return file


def _frames(context: av.CodecContext, packets: list[bytes]) -> Iterator[av.VideoFrame]:
    for number, data in enumerate(packets):
        packet = av.Packet(len(data))
        packet.update(data)
        packet.pts = number
        yield from context.decode(packet)
    yield from context.decode(None)


def clip_of(context: av.CodecContext, packets: list[bytes]) -> np.ndarray:
    """The kept frames, as RGB in host memory. The decoder can be used again."""
    scaler = VideoReformatter()
    kept = [
        scaler.reformat(frame, _SIDE, _SIDE, "rgb24", interpolation=_RESIZING, threads=1).to_ndarray()
        for frame in islice(_frames(context, packets), 0, None, _KEEP_EVERY)
    ]
    context.flush_buffers()
    return np.stack(kept)


def packets_of(stream: str) -> list[bytes]:
    return pickle.loads(stream_file(stream).read_bytes())


def decode(stream: str, path: str, threads: int, clips: int, reuse: bool = True) -> Callable[[], int]:
    """Starting CUDA is set-up. Opening the decoders is timed."""
    packets, own = packets_of(stream), threading.local()
    # An open decoder keeps the CUDA context alive.
    clip_of(first := open_decoder(path), packets[:GOP])

    def one(_: int) -> int:
        if not reuse or not hasattr(own, "context"):
            own.context = open_decoder(path)
        return len(clip_of(own.context, packets))

    def work(_: object = first) -> int:
        with ThreadPoolExecutor(threads) as pool:
            return sum(pool.map(one, range(clips)))

    return work


def notices_damage(path: str, packets: list[bytes], place: int) -> bool:
    context = open_decoder(path)
    damaged = [data[: len(data) // 2] if number == place else data for number, data in enumerate(packets[:GOP])]
    try:
        return any(frame.is_corrupt for frame in _frames(context, damaged))
    except av.FFmpegError:
        return True
