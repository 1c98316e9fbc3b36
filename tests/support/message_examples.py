"""For each encoding, one schema that uses all its features, with payloads and their values."""

import json
import struct

from tests.support.typed_messages import channel, concatenate, flatc, proto_channel, proto_files, proto_payloads

_MSG = concatenate(
    "Header header\nstring[] names\nfloat64[] values\nPart[] parts\nPoint[2] corners\nuint8[] blob",
    pkg__Part="string label\nPoint[] points\nbool on",
    pkg__Point="int8 tag\nfloat64 x",
)


class Packer:
    """Writes CDR or ROS 1 by hand, for what no library here writes."""

    def __init__(self, header=b"\0\1\0\0", alignment=8):
        self.header, self.alignment, self.body = header, alignment, bytearray()
        self.order = ">" if header and not header[1] & 1 else "<"

    def put(self, codes, *values):
        for code, value in zip(codes, values, strict=True):
            if code == "s":
                data = value.encode() + b"\0" * bool(self.header)
                self.put("I", len(data)).body += data
            else:
                self.body += bytes(-len(self.body) % min(struct.calcsize(code), self.alignment))
                self.body += struct.pack(self.order + code, value)
        return self

    def delimited(self, write):
        """`write(self)`, after the count of the bytes that it writes."""
        start = len(self.put("I", 0).body)
        write(self)
        struct.pack_into(self.order + "I", self.body, start - 4, len(self.body) - start)
        return self

    def __bytes__(self):
        return self.header + self.body


def ros(ros1=False):
    payloads, rows = [], []
    for count in range(4):
        points = [{"tag": -place, "x": place / 2} for place in range(count)]
        packer = Packer(b"", 1).put("I", count) if ros1 else Packer()
        packer.put("iIs", 7, count, "f" * count).put("I" + "s" * count, count, *["né"] * count)
        packer.put("I" + "d" * count, count, *range(count)).put("I", count)
        for _ in range(count):
            packer.put("sI", "p", count)
            for point in points:
                packer.put("bd", *point.values())
            packer.put("?", True)
        payloads.append(bytes(packer.put("bdbd", 1, 2, 3, 4).put("I" + "B" * count, count, *[9] * count)))
        header = {"stamp": {"sec": 7, "nanosec": count}, "frame_id": "f" * count}
        rows.append(
            {
                "header": {"seq": count, **header} if ros1 else header,
                "names": ["né"] * count,
                "values": list(map(float, range(count))),
                "parts": [{"label": "p", "points": points, "on": True}] * count,
                "corners": [{"tag": 1, "x": 2.0}, {"tag": 3, "x": 4.0}],
                "blob": b"\x09" * count,
            }
        )
    return channel("ros1msg" if ros1 else "ros2msg", _MSG), payloads, rows


_IDL = """
#include "absent.idl"
module geo { // a comment with struct { in it
  const long ROWS = (1 << 1) * 1;
  const string NOTE = "; } /*";
  enum Colour { RED, @value(5) GREEN, BLUE };
  typedef double Row[ROWS];
  /* forward */ struct Top;
  @final struct Stamp { long sec; unsigned long nanosec; };
  @final struct Base { Stamp timestamp; };
  @final union Choice switch (Colour) {
    case RED: short small; case GREEN: case geo::BLUE: string<8> word; default: octet other;
  };
  @extensibility(APPENDABLE) struct Inner { @key unsigned long long id; };
  @final struct Top : Base {
    Row grid[ROWS];
    @range(min=0, max=(1+2)) int8 a, b;
    sequence<sequence<string>, 4> words;
    sequence<Choice> choices;
    @optional float maybe;
    ::geo::Inner inner;
    map<octet, boolean> flags;
    wstring wide;
  };
};
"""


def idl(header=b"\0\1\0\0"):
    version_2 = header[1] > 1

    def sized(packer, write):
        return packer.delimited(write) if version_2 else write(packer)

    payloads, rows = [], []
    for maybe in (None, 0.5):
        packer = Packer(header, 4 if version_2 else 8).put("iIddddbb", 7, 1, 1, 2, 3, 4, -1, -2)
        sized(packer, lambda packer: sized(packer.put("I", 1), lambda packer: packer.put("Iss", 2, "a", "bc")))
        sized(packer, lambda packer: packer.put("IihisiB", 3, 0, -3, 6, "blue", 2, 9))
        if version_2:
            packer.put("?", bool(maybe))
        else:
            packer.body += bytes(-len(packer.body) % 4)
            packer.put("HH", 6, 4 * bool(maybe))
        if maybe:
            packer.put("f", maybe)
        sized(packer, lambda packer: packer.put("Q", 2**64 - 1))
        packer.put("IB?", 1, 4, True)
        payloads.append(bytes(packer.put("IHH", 4, 0xD83E, 0xDD16)))
        unset = {"small": None, "word": None, "other": None}
        rows.append(
            {
                "timestamp": {"sec": 7, "nanosec": 1},
                "grid": [[1.0, 2.0], [3.0, 4.0]],
                "a": -1,
                "b": -2,
                "words": [["a", "bc"]],
                "choices": [
                    {"discriminator": 0, **unset, "small": -3},
                    {"discriminator": 6, **unset, "word": "blue"},
                    {"discriminator": 2, **unset, "other": 9},
                ],
                "maybe": maybe,
                "inner": {"id": 2**64 - 1},
                "flags": [{"key": 4, "value": True}],
                "wide": "🤖",
            }
        )
    return channel("omgidl", _IDL, "geo::Top"), payloads, rows


PROTO_FILES = proto_files(
    """name: "top.proto" package: "pkg" syntax: "proto3" dependency: "google/protobuf/timestamp.proto"
    enum_type { name: "Level" value { name: "LOW" number: 0 } value { name: "HIGH" number: 3 } }
    message_type { name: "Nothing" }
    message_type { name: "Top"
      field { name: "timestamp" number: 1 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" }
      field { name: "name" number: 2 type: TYPE_STRING }
      field { name: "values" number: 3 type: TYPE_DOUBLE label: LABEL_REPEATED }
      field { name: "level" number: 4 type: TYPE_ENUM type_name: ".pkg.Level" }
      field { name: "big" number: 5 type: TYPE_UINT64 oneof_index: 0 }
      field { name: "nothing" number: 6 type: TYPE_MESSAGE type_name: ".pkg.Nothing" oneof_index: 0 }
      field { name: "blob" number: 7 type: TYPE_BYTES }
      field { name: "gains" number: 8 type: TYPE_MESSAGE type_name: ".pkg.Top.GainsEntry" label: LABEL_REPEATED }
      field { name: "children" number: 9 type: TYPE_MESSAGE type_name: ".pkg.Top" label: LABEL_REPEATED }
      field { name: "step" number: 10 type: TYPE_SINT32 }
      oneof_decl { name: "either" }
      nested_type { name: "GainsEntry" options { map_entry: true }
        field { name: "key" number: 1 type: TYPE_STRING } field { name: "value" number: 2 type: TYPE_FLOAT } } }"""
)


def protobuf():
    payloads = proto_payloads(
        PROTO_FILES,
        "pkg.Top",
        """timestamp { seconds: 7 nanos: 1 } name: "né" values: [1, 2] level: HIGH big: 18446744073709551615
        blob: "\\377" gains { key: "b" value: 2 } gains { key: "a" value: 0.5 }
        children { children { name: "leaf" } }""",
        "",
        "nothing {}",
    )
    payloads[2] += b"\x50\x03"
    empty = {"timestamp": None, "name": "", "values": [], "level": 0, "big": None, "nothing": None}
    empty |= {"blob": b"", "gains": [], "children": [], "step": 0}
    full = {"timestamp": {"seconds": 7, "nanos": 1}, "name": "né", "values": [1.0, 2.0], "level": 3, "big": 2**64 - 1}
    full |= {"blob": b"\xff", "gains": [{"key": "a", "value": 0.5}, {"key": "b", "value": 2.0}]}
    full |= {"children": ['{"children": [{"name": "leaf"}]}']}
    return (
        proto_channel(PROTO_FILES, "pkg.Top"),
        payloads,
        [empty | full, empty, empty | {"nothing": True, "step": -2}],
    )


_FBS = """
namespace pkg;
enum Level : short { Low, High = 3 }
struct Time { sec: uint32; nsec: uint32; }
struct Cell { tag: byte; values: [double:2]; }
table Word { text: string; }
table Tree { name: string; children: [Tree]; }
union Either { Word, Tree }
table Top {
  timestamp: Time; gone: int (deprecated); name: string; gain: double = 1.5; level: Level = High; maybe: int = null;
  on: bool = true; blob: [ubyte]; values: [float]; cells: [Cell]; words: [Word]; labels: [string]; either: Either;
}
root_type Top;
"""


def flatbuffer():
    full = {"timestamp": {"sec": 7, "nsec": 1}, "name": "né", "gain": 0.0, "level": 0, "maybe": 0, "on": False}
    full |= {"values": [0.5, 2.0], "cells": [{"tag": -1, "values": [1.0, 2.0]}] * 2, "labels": ["a", "", "bc"]}
    tree = {"name": "root", "children": [{"name": "branch", "children": [{"name": "leaf"}]}]}
    described, payloads = flatc(
        _FBS,
        "pkg.Top",
        full | {"blob": [255], "words": [{"text": "w"}, {}], "either_type": "Word", "either": {"text": "x"}},
        {},
        {"either_type": "Tree", "either": tree},
    )
    full |= {"blob": b"\xff", "words": [{"text": "w"}, {"text": None}]}
    full |= {"either_type": 1, "either": {"Word": {"text": "x"}, "Tree": None}}
    empty = dict.fromkeys(full) | {"gain": 1.5, "level": 3, "on": True, "either_type": 0}
    branch = json.dumps({"name": "branch", "children": [{"name": "leaf", "children": None}]})
    either = {"Word": None, "Tree": {"name": "root", "children": [branch]}}
    return described, payloads, [full, empty, empty | {"either_type": 2, "either": either}]


def json_with_schema():
    whole = {"type": "integer"}
    schema = {
        "$defs": {"time": {"type": "object", "properties": {"sec": whole, "nsec": whole}}},
        "type": "object",
        "properties": {
            "timestamp": {"$ref": "#/$defs/time"},
            "gain": {"type": ["number", "null"]},
            "level": {"oneOf": [{"const": 0}, {"const": 3}]},
            "blob": {"type": "string", "contentEncoding": "base64"},
            "points": {"type": "array", "items": {"properties": {"x": {"type": "number"}}}},
            "child": {"$ref": "#"},
        },
    }
    full = {"timestamp": {"sec": 7, "nsec": 1}, "gain": 2, "level": 3, "blob": "/w==", "points": [{"x": 1}, None]}
    full |= {"child": {"gain": 1}}
    rows = [full | {"blob": b"\xff", "child": '{"gain": 1}'}, dict.fromkeys(full)]
    return channel("jsonschema", json.dumps(schema)), [json.dumps(full).encode(), b"{}"], rows


def json_without_schema():
    rows = [{"timestamp": {"sec": 7, "nsec": 1}, "name": "né", "grid": [[1.5], []], "points": [{"x": 1}, {"x": None}]}]
    return channel("", b"", ""), [json.dumps(rows[0]).encode(), b"{}"], [*rows, dict.fromkeys(rows[0])]


EXAMPLES = {
    "ros2msg": ros,
    "ros1msg": lambda: ros(ros1=True),
    "omgidl": idl,
    "omgidl big-endian": lambda: idl(b"\0\0\0\0"),
    "omgidl version 2": lambda: idl(b"\0\7\0\0"),
    "protobuf": protobuf,
    "flatbuffer": flatbuffer,
    "jsonschema": json_with_schema,
    "json": json_without_schema,
}
