"""Tells a camera's picture from depth, which the encodings alone do not."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Literal

from daft_mcap.video.raw import layout_of
from daft_mcap.video.transports import base_topic, source_encoding

Role = Literal["colour", "infrared", "depth", "lost depth", "values"]
"""Infrared is any 16-bit grey that is not depth. Lost depth was cut to 8 bits before it was recorded."""

_TELLING = re.compile(
    r"(?P<depth>depth|disparity|distance|(?<![a-z])range(?![a-z]))"
    r"|infra|therm|intensity|amplitude|reflec|signal|(?<![a-z])(near|[nsl]w?)?ir(?![a-z])"
)


@lru_cache(maxsize=256)
def role_of(topic: str, name: str, dtype: str, channels: int | None) -> Role:
    """`name` is the message's format, and the last two describe the decoded picture."""
    if channels or not dtype.startswith(("uint8", "uint16", "float")):
        return "values"
    if dtype.startswith("float"):
        return "depth"
    encoding = source_encoding(name)
    if dtype == "uint16":
        return "depth" if _is_depth(topic, encoding) else "infrared"
    source = layout_of(encoding)
    was_deeper = source is not None and source.pixel_format is None and source.channels == 1
    return "lost depth" if was_deeper and _is_depth(topic, encoding) else "colour"


def _is_depth(topic: str, encoding: str) -> bool:
    """ROS means `16UC1` for depth and `mono16` for light, but drivers use both for both. So the name comes first.

    Its last telling part decides, as in `/depth_camera/ir/image`, and there the first word, as in `depth_to_infra1`.
    """
    for part in reversed(base_topic(topic).lower().split("/")):
        if word := _TELLING.search(part):
            return word["depth"] is not None
    return encoding != "mono16"
