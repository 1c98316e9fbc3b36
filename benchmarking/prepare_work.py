"""The contenders of the `prepare` suite."""

from __future__ import annotations

import io
import json
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from itertools import count
from pathlib import Path

import av
from av.video.reformatter import VideoReformatter

from benchmarking.prepare_workloads import CLIPS_PER_EPISODE, HOME
from benchmarking.shrinker import Shrinker

_PARAMETERS = "bframes=0:mbtree=1:rc-lookahead=10:partitions=none:cpu-independent=1"
_X264 = {"preset": "superfast", "crf": "23", "x264-params": _PARAMETERS}


def floor(manifest: str) -> Callable[[], int]:
    """Plain PyAV on packets that are already in memory: a thread for each core, and nothing else."""
    from mcap.reader import make_reader
    from mcap_protobuf.decoder import DecoderFactory

    paths = [Path(manifest).parent / json.loads(line)["path"] for line in Path(manifest).read_text().splitlines()]
    cameras: dict[str, list[bytes]] = {"/camera/front/video": [], "/camera/wrist/video": []}
    with paths[0].open("rb") as stream:
        reader = make_reader(stream, decoder_factories=[DecoderFactory()])
        for _, channel, _, message in reader.iter_decoded_messages(topics=list(cameras)):
            cameras[channel.topic].append(message.data)

    def transcode(packets: list[bytes]) -> int:
        decoder, to_rgb, to_yuv = av.CodecContext.create("h264", "r"), Shrinker((256, 256)), VideoReformatter()
        decoder.thread_count = 1
        for clip in range(CLIPS_PER_EPISODE):
            frames = (
                frame for data in packets[96 * clip : 96 * (clip + 1)] for frame in decoder.decode(av.Packet(data))
            )
            kept = [to_rgb.planar(frame) for n, frame in enumerate(frames) if n % 3 == 0]
            with av.open(io.BytesIO(), "w", format="mp4") as container:
                video = container.add_stream("libx264", rate=10, options=_X264)
                video.width, video.height, video.thread_count = 256, 256, 1
                for number, picture in enumerate(kept):
                    frame = to_yuv.reformat(picture, format="yuv420p", threads=1)
                    frame.pts, frame.pict_type = number, 0
                    container.mux(video.encode(frame))
                container.mux(video.encode())
        return CLIPS_PER_EPISODE

    def work() -> int:
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            return sum(pool.map(transcode, [*cameras.values()] * len(paths))) // len(cameras)

    return work


def job(manifest: str, config: str | None = None, out: str | None = None, stall_s: float = 0) -> Callable[[], int]:
    """The whole command, after its imports. Gives the clips that it made."""
    import daft

    import daft_mcap.preparation.job  # noqa: F401
    from daft_mcap.cli.prepare import run_and_print

    daft.get_or_create_runner()  # Daft imports Ray here, where it is installed.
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
