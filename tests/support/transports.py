"""Pictures as the plug-ins of ROS's `image_transport` send them, and the true picture of four upright bars."""

import gzip
import struct
from pathlib import Path

import cv2
import numpy as np

from tests.support.cameras import ros_compressed, ros_image, topic_of
from tests.support.reading import frames_of
from tests.support.recordings import CAMERA, cdr, write

BARS = np.array([(200, 40, 40), (40, 200, 40), (40, 40, 200), (128, 128, 128)], np.uint8)


def bars(height=32, width=64, values=BARS):
    return np.repeat(values[None, np.arange(width) * 4 // width], height, 0)


def assert_bars(frame, tolerance=0, values=BARS):
    """At the middle of each, in the last rows."""
    centres = frame[-4:, (np.arange(4) * 2 + 1) * frame.shape[1] // 8].astype(int)
    assert np.abs(centres - values.reshape(4, -1)).max() <= tolerance, centres[0]


def mosaic(rgb, pattern):
    planes = np.array(["rgb".index(letter) for letter in pattern]).reshape(2, 2)
    rows, columns = np.indices(rgb.shape[:2])
    return rgb[rows, columns, planes[rows % 2, columns % 2]]


def raw(encoding, values):
    return ros_image("cdr", values.tobytes(), encoding, *values.shape[:2], values[0].nbytes)


def compressed(encoding, values, codec, target="", options=()):
    """`values` is the matrix that OpenCV is given."""
    data = cv2.imencode(f".{codec}", np.ascontiguousarray(values), list(options))[1].tobytes()
    return ros_compressed("cdr", data, f"{encoding}; {codec} compressed {target}")


def zstd(encoding, values, compress=gzip.compress):
    order = values.dtype.byteorder == ">"
    fields = struct.pack("<II?II", *values.shape[:2], order, values[0].nbytes, len(encoding))
    return ros_compressed("cdr", fields + encoding.encode() + compress(values.tobytes()), "zstd")


def rvl(depth):
    """The width, the height and the code."""
    numbers, values, at, previous = [], depth.ravel().tolist(), 0, 0
    while at < len(values):
        first = next((place for place in range(at, len(values)) if values[place]), len(values))
        stop = next((place for place in range(first, len(values)) if not values[place]), len(values))
        numbers += [first - at, stop - first]
        for value in values[first:stop]:
            numbers.append(2 * (value - previous) if value >= previous else 2 * (previous - value) - 1)
            previous = value
        at = stop
    digits = ""
    for number in numbers:
        octal = f"{number:o}"[::-1]
        digits += "".join(f"{int(digit) + 8:x}" for digit in octal[:-1]) + octal[-1]
    words = [int(digits[at : at + 8].ljust(8, "0"), 16) for at in range(0, len(digits), 8)]
    return struct.pack(f"<II{len(words)}I", *depth.shape[::-1], *words)


def theora():
    """libtheora's packets, each after its length: three headers, then 40×72 pictures with a keyframe in every eight.

    They were converted as the plug-in does. The lower half is the bars, and the upper is grey, at 10 + 15 n. Picture 3
    is followed by an empty packet, which repeats it.
    """
    data, messages = Path(__file__).with_name("bars.theora").read_bytes(), []
    while data:
        end = 4 + int.from_bytes(data[:4], "little")
        numbers = ("i", not messages), ("i", 0), ("q", 0), ("q", len(messages))
        messages.append(("theora_image_transport/msg/Packet", cdr(("I", 1), ("I", 0), "cam", data[4:end], *numbers)))
        data = data[end:]
    return messages


def named(name, messages):
    topic = topic_of("cdr", messages)
    topic.name = name
    return topic


def frames(tmp_path, messages, topic=CAMERA, **arguments):
    return list(frames_of(write(tmp_path / "x.mcap", named(topic, messages)), topic, **arguments).values())
