"""ROS 1 messages: little-endian, with no padding."""

from __future__ import annotations

import pyarrow as pa

from daft_mcap.container import Channel
from daft_mcap.limits import Limits
from daft_mcap.messages.arrays import unpack
from daft_mcap.messages.cursor import Cursor
from daft_mcap.messages.packed import Dialect, Node, compile_node, read_messages
from daft_mcap.messages.ros_msg import parse_msg
from daft_mcap.messages.selection import Selection


class Ros1Codec:
    def __init__(self, root: Node) -> None:
        self.root, self.type = root, root.type

    def read(self, payloads: pa.LargeBinaryArray, selection: Selection) -> pa.Array:
        data, starts, ends = unpack(payloads)
        return read_messages(self.root, Cursor(data, starts, ends - starts), selection, max_padding=0)


def open_codec(channel: Channel, limits: Limits) -> Ros1Codec:
    return Ros1Codec(compile_node(parse_msg(channel.schema_name, channel.schema_data, limits, ros1=True), Dialect()))
