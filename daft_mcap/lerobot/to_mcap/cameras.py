"""An episode's camera as Foxglove messages: copied where its packets can stand alone, and encoded again otherwise."""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction

import av
import numpy as np
import pyarrow as pa
from foxglove_schemas_protobuf.CompressedImage_pb2 import CompressedImage
from foxglove_schemas_protobuf.CompressedVideo_pb2 import CompressedVideo

from daft_mcap.errors import McapError
from daft_mcap.lerobot.reading.dataset import DatasetEpisode, DatasetFiles
from daft_mcap.lerobot.reading.frames import find_samples, needed_by, stored_pictures, undecodable
from daft_mcap.lerobot.to_mcap.topics import FeatureTopic, topic_of
from daft_mcap.video.bitstream import Broken
from daft_mcap.video.bitstream.nal import START, split
from daft_mcap.video.bitstream.stills import still_decoder
from daft_mcap.video.encode import EncoderInput, VideoEncoding
from daft_mcap.video.integrity.mp4_samples import has_long_lengths
from daft_mcap.video.mp4 import Mp4Video, read_samples
from daft_mcap.video.mp4_index import Mp4Index
from daft_mcap.video.options import Framing
from daft_mcap.video.reader import read_pictures
from daft_mcap.video.track import Track

_FORMATS = {"h264": "h264", "hevc": "h265", "libdav1d": "av1", "vp9": "vp9"}
_TEMPORAL_DELIMITER = b"\x12\0"
_FRAMES_AT_ONCE = 512


def video_topic(
    files: DatasetFiles,
    index: int,
    episode: DatasetEpisode,
    camera: str,
    timestamps: np.ndarray,
    crf: int,
    threads: int,
) -> FeatureTopic:
    video, samples = find_samples(files, {index: episode}, index, camera, timestamps)
    copied = _can_copy(video.index, samples)
    name = _FORMATS[video.index.descriptions[video.index.described_by[samples[0]]].decoder] if copied else "h264"

    def messages() -> Iterator[tuple[int, CompressedVideo]]:
        fps = Fraction(files.info.fps).limit_denominator(10_000)
        encoding = VideoEncoding("h264", crf, max(round(fps), 1))
        packets = _copied(video.index, samples) if copied else _encoded(video, index, samples, encoding, fps, threads)
        try:
            with needed_by(index, camera):
                for row, data in enumerate(packets):
                    yield row, CompressedVideo(frame_id=camera, data=data, format=name)
        except Broken as error:
            raise undecodable(video.path, index, camera) from error

    return FeatureTopic(topic_of(camera), CompressedVideo, messages(), {"dtype": "video", "copied": copied})


def image_topic(files: DatasetFiles, index: int, camera: str, column: pa.ChunkedArray) -> FeatureTopic:
    def messages() -> Iterator[tuple[int, CompressedImage]]:
        for row, picture in enumerate(stored_pictures(files, column)):
            if (data := picture.as_py()) is None:
                continue
            if (decoder := still_decoder(memoryview(data))) is None:
                raise McapError(
                    f"a picture of the camera {camera} in episode {index} is not PNG, JPEG or "
                    "WebP. Leave that camera out with cameras=.",
                    path=files.folder.path,
                )
            yield row, CompressedImage(frame_id=camera, data=data, format=decoder.removeprefix("m"))

    return FeatureTopic(topic_of(camera), CompressedImage, messages(), {"dtype": "video", "copied": True})


def _can_copy(index: Mp4Index, samples: np.ndarray) -> bool:
    """Pictures that are shown in the order in which they are stored, from a keyframe on, have no B-frames."""
    first = int(samples[0])
    description = index.descriptions[index.described_by[first]]
    return bool(
        description.decoder in _FORMATS
        and has_long_lengths(description.decoder, description.extradata)
        and np.array_equal(samples, first + np.arange(len(samples)))
        and (index.entries[samples] >= first).all()
        and (index.described_by[samples] == index.described_by[first]).all()
    )


def _copied(index: Mp4Index, samples: np.ndarray) -> Iterator[bytes]:
    """Foxglove wants start codes, and the parameter sets with each keyframe."""
    description = index.descriptions[index.described_by[samples[0]]]
    has_nals = description.decoder in ("h264", "hevc")
    try:
        sets = split(description.extradata)[0] if has_nals else []
    except Broken:
        sets = []  # With `avc3` and `hev1`, they may all be in the samples.
    for first in range(0, len(samples), _FRAMES_AT_ONCE):
        some = samples[first : first + _FRAMES_AT_ONCE]
        for is_key, data in zip((index.entries[some] == some).tolist(), read_samples(index, some), strict=True):
            if has_nals:
                yield START + START.join([*(sets if is_key else []), *split(bytes(data))[0]])
            else:
                lacks_delimiter = description.decoder == "libdav1d" and data[:2] != _TEMPORAL_DELIMITER
                yield _TEMPORAL_DELIMITER * lacks_delimiter + data


def _encoded(
    video: Mp4Video, episode: int, samples: np.ndarray, encoding: VideoEncoding, fps: Fraction, threads: int
) -> Iterator[bytes]:
    context = av.CodecContext.create(encoding.encoder, "w")
    assert isinstance(context, av.VideoCodecContext)
    framing = Framing(video.index.descriptions[video.index.described_by[samples[0]]].size)
    feed = EncoderInput(context, encoding, framing.resize or (0, 0), fps, threads)
    for first in range(0, len(samples), _FRAMES_AT_ONCE):
        frames: dict[Track | bytes, list[int]] = {}
        for selection in video.selections(samples[first : first + _FRAMES_AT_ONCE], None):
            frames.setdefault(selection.track, []).append(int(selection.frames))
        for track, own in frames.items():
            assert isinstance(track, Track)
            for picture in read_pictures(track, own, framing):
                if picture is None:
                    raise undecodable(video.path, episode, video.topic)
                yield from map(bytes, context.encode(feed.next(feed.convert(picture))))
    yield from map(bytes, context.encode(None))
