"""The contenders of the `prepare` suite."""

from __future__ import annotations

import io
import json
import os
import queue
import shutil
import sys
import tarfile
import tempfile
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, redirect_stderr, redirect_stdout, suppress
from fractions import Fraction
from importlib import import_module
from itertools import count, islice
from pathlib import Path
from unittest import mock

import av
from av.video.reformatter import ColorRange

from benchmarking.all_cores import on_all_cores
from benchmarking.prepare_workloads import CLIPS_PER_EPISODE, HOME
from benchmarking.shrinker import Shrinker
from daft_mcap.video.scaler import BT601, Scaler

_PARAMETERS = (
    "bframes=0:mbtree=1:rc-lookahead=10:partitions=none:cpu-independent=1"
    ":colormatrix=smpte170m:colorprim=bt709:transfer=iec61966-2-1"
)
_X264 = {"preset": "superfast", "crf": "23", "x264-params": _PARAMETERS}
_CAMERAS = ("/camera/front/video", "/camera/wrist/video")
_STEP, _FRAMES_PER_CLIP = 3, 32

_Packets = list[tuple[av.Packet, bool]]
"""Each with whether its frame is kept."""


def _needed_packets(path: Path, topic: str) -> _Packets:
    """Without those after the last kept frame of a GOP."""
    from mcap.reader import make_reader
    from mcap_protobuf.decoder import DecoderFactory

    with path.open("rb") as stream:
        messages = make_reader(stream, decoder_factories=[DecoderFactory()]).iter_decoded_messages(topics=[topic])
        payloads = [message.data for *_, message in messages][: _STEP * _FRAMES_PER_CLIP * CLIPS_PER_EPISODE]
    needed, followed = [], False
    for number, data in reversed(list(enumerate(payloads))):
        if followed := followed or number % _STEP == 0:
            needed.append((av.Packet(data), number % _STEP == 0))
        is_keyframe = any(unit[0] & 31 == 5 for unit in data.split(b"\0\0\1")[1:])
        followed = followed and not is_keyframe
    return needed[::-1]


def _mp4(frames: list[av.VideoFrame]) -> bytes:
    with av.open(file := io.BytesIO(), "w", format="mp4", container_options={"fflags": "+bitexact"}) as container:
        video = container.add_stream("libx264", rate=10, options=_X264)
        video.width, video.height, video.thread_count = 256, 256, 1
        for number, frame in enumerate(frames):
            frame.pts, frame.time_base, frame.pict_type = number, Fraction(1, 10), 0
        container.mux([packet for frame in [*frames, None] for packet in video.encode(frame)])
    return file.getvalue()


def floor(manifest: str) -> Callable[[], dict[str, object]]:
    """Gives the clips, and the checksums of their distinct mp4s. The manifest's episodes are links to one file."""
    paths = [Path(manifest).parent / json.loads(line)["path"] for line in Path(manifest).read_text().splitlines()]
    cameras = [_needed_packets(paths[0], topic) for topic in _CAMERAS]

    def make_worker() -> Callable[[_Packets], list[int]]:
        decoder, to_rgb, to_yuv = av.CodecContext.create("h264", "r"), Shrinker((256, 256)), Scaler()
        decoder.thread_count = 1

        def clips(packets: _Packets) -> Iterator[list[av.VideoFrame]]:
            frames = []
            for packet, keep in packets:
                planar = [to_rgb.planar(frame) for frame in decoder.decode(packet) if keep]
                frames += [
                    to_yuv.scale(one, "yuv420p", None, "bilinear+bitexact", BT601, ColorRange.MPEG) for one in planar
                ]
                if len(frames) == _FRAMES_PER_CLIP:
                    yield frames
                    frames = []

        return lambda packets: [zlib.crc32(_mp4(frames)) for frames in clips(packets)]

    # Five clips end with a GOP, so each half of an episode is a job that needs nothing of the other.
    halves = [
        packets[half] for packets in cameras for half in (slice(len(packets) // 2), slice(len(packets) // 2, None))
    ]
    transcode = on_all_cores(halves * len(paths), make_worker)

    def work() -> dict[str, object]:
        checksums = [checksum for own in transcode() for checksum in own]
        return {"clips": len(checksums) // len(cameras), "mp4s": sorted(set(checksums))}

    return work


def _import_all() -> None:
    """With what Daft, PyArrow and the product import only at first use: Ray and pandas where they are installed."""
    import daft

    own = "preparation.job", "cli.prepare", "cli.cluster", "messages.encodings.cdr", "messages.encodings.protobuf"
    for module in (*(f"daft_mcap.{name}" for name in own), "daft.udf.execution", "daft.pickle", "loky", "pandas"):
        with suppress(ModuleNotFoundError):
            import_module(module)
    daft.get_or_create_runner()


def checked_job(manifest: str) -> Callable[[], dict[str, object]]:
    """The job, with the output of `floor`. Reading the shards back takes under a thousandth of its time."""
    out = tempfile.mkdtemp(dir=HOME)
    run = job(manifest, out=out)

    def work() -> dict[str, object]:
        clips = run()
        with tarfile.open(f"{out}/shard-000000.tar") as shard:
            mp4s = [one for one in islice(shard, 7 * CLIPS_PER_EPISODE) if one.name.endswith(".mp4")]
            checksums = {zlib.crc32(shard.extractfile(one).read()) for one in mp4s}
        shutil.rmtree(out)
        return {"clips": clips, "mp4s": sorted(checksums)}

    return work


def first_clip(paths: str, sidecars: list[str] | None = None) -> Callable[[], int]:
    """`prepare` with no config, until its first clip is safe on the disk. The process then ends without the rest."""
    from daft_mcap.export.resume.staging import Staging
    from daft_mcap.preparation.job import prepare

    _import_all()
    HOME.mkdir(parents=True, exist_ok=True)
    out, staged = tempfile.mkdtemp(dir=HOME), queue.SimpleQueue[int]()
    # The job stops there. Or the process could not end before it had searched the other episodes for topics.
    mock.patch.object(Staging, "add", lambda *_: (staged.put(1), threading.Event().wait())).start()

    def run() -> None:
        try:
            prepare(paths, out, sidecars=sidecars)
        finally:
            staged.put(0)

    def end() -> None:
        threading.main_thread().join()
        sys.stdout.flush()
        shutil.rmtree(out, ignore_errors=True)
        os._exit(0)

    def work() -> int:
        threading.Thread(target=run, daemon=True).start()
        clips = staged.get()
        threading.Thread(target=end).start()
        return clips

    return work


def job(manifest: str, config: str | None = None, out: str | None = None, stall_s: float = 0) -> Callable[[], int]:
    """The whole command, after its imports. Gives the clips that it made."""
    from daft_mcap.cli.prepare import run_and_print

    _import_all()
    stack = ExitStack()
    scratch = stack.enter_context(tempfile.TemporaryDirectory(dir=HOME))
    if stall_s:
        from tests.support.caption_server import caption_server, echo_task

        asked = count()

        def respond(request):
            server.requests.clear()
            time.sleep(stall_s if next(asked) == 0 else 0)
            return echo_task(request)

        server, config = stack.enter_context(caption_server(respond)), f"{scratch}/job.toml"
        Path(config).write_text(f'[caption]\nmodel = "slow"\nbase_url = "{server.url}"\nconcurrency = 1\n')

    def work() -> int:
        with stack, redirect_stdout(io.StringIO()) as printed, redirect_stderr(io.StringIO()):
            run_and_print([manifest], out or f"{scratch}/out", config)
        return int(printed.getvalue().split()[2].replace(",", ""))

    return work


def resumed_job(manifest: str, config: str, out: str) -> Callable[[], int]:
    Path(out, "shard-001000.tar").unlink(missing_ok=True)
    return job(manifest, config, out)


def reopening(out: str) -> Callable[[], int]:
    from daft_mcap.export.resume.writer import hold
    from daft_mcap.storage.local import LocalFolder

    def work() -> int:
        with hold(LocalFolder(out)) as output:
            return len(output.settled)

    return work
