"""FFmpeg on the CPU: the default decoder."""

from __future__ import annotations

import av
import numpy as np

from daft_mcap.storage import Buffer
from daft_mcap.video.decoders import CodecParameters

_LARGE_PACKET = 64 << 10
"""NumPy copies these, since it lets go of the GIL."""
_BYTE = np.dtype(np.uint8)
_OPTIONS = {
    # H.264 marks concealed pictures by itself, and must tolerate missing references to begin at a recovery point.
    # Being strict makes it wait for reordered pictures, where it would otherwise drop the first of them.
    "h264": {"strict": "strict"},
    "png": {"err_detect": "crccheck+explode"},
    "av1": {"max_frame_delay": "1"},
}


class FfmpegDecoder:
    def __init__(self, parameters: CodecParameters) -> None:
        self._parameters, self._halvings = parameters, _halvings(parameters)
        self._context = self._open()

    def decode(self, data: Buffer, pts: int, is_keyframe: bool) -> list[av.VideoFrame]:
        # FFmpeg reads a little past a packet's end, so it gets a padded copy.
        packet = av.Packet(len(data))
        if len(data) < _LARGE_PACKET:
            packet.update(data)  # type: ignore[arg-type]
        else:
            np.frombuffer(packet, _BYTE)[...] = np.frombuffer(data, _BYTE)  # type: ignore[call-overload]
        # Unless a PNG is marked as a keyframe, the decoder adds it to the one before.
        packet.pts, packet.is_keyframe = pts, is_keyframe
        try:
            return self._context.decode(packet)
        except av.error.PatchWelcomeError:
            if not self._halvings:
                raise
        # FFmpeg cannot halve every chroma layout.
        return self._open(halve=False).decode(packet)

    def flush(self) -> list[av.VideoFrame]:
        try:
            return self._context.decode(None)
        finally:
            self._context.flush_buffers()

    def _open(self, halve: bool = True) -> av.VideoCodecContext:
        codec, (height, width) = self._parameters.codec, self._parameters.size
        context = av.CodecContext.create("libdav1d" if codec == "av1" else codec, "r")
        assert isinstance(context, av.VideoCodecContext)
        context.thread_count = 1
        context.options = {
            # The size that was checked against the limits also binds the decoder, whatever else the packets say.
            "max_pixels": str(min((height + 256) * (width + 256), (1 << 31) - 1)),
            "lowres": str(self._halvings * halve),
            **_OPTIONS.get(codec, {"err_detect": "explode"}),
        }
        if self._parameters.extradata:
            context.extradata = self._parameters.extradata
        return context


def _halvings(parameters: CodecParameters) -> int:
    """How many times a JPEG can be halved by the decoder, which then skips most of its work."""
    sides = list(zip(parameters.size, parameters.least_size, strict=True))
    fitting = (n for n in (3, 2, 1) if all(side % (1 << n) == 0 and side >> n >= least for side, least in sides))
    return next(fitting, 0) if parameters.codec == "mjpeg" else 0
