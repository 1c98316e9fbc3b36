import random
import struct

import numpy as np
import pytest

from daft_mcap import Limits
from daft_mcap.messages import PayloadError, SchemaError, open_decoder
from tests.support.message_examples import Packer
from tests.support.typed_messages import SEPARATOR, channel, concatenate, decode, plain, ros_store

NUMBERS = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float32", "float64"]


def random_types(rng):
    types = {}
    for name in ("A", "B", "C", "Top"):
        kinds = [*NUMBERS, "string", "string", *list(types) * 3]
        types[name] = [
            (rng.choice(kinds), rng.choice(["", "", "[]", "[<=3]", "[2]"])) for _ in range(rng.randint(1, 4))
        ]
    return types


def random_value(store, types, kind, suffix, layout, rng):
    """`layout` draws the lengths, so that messages can share them."""
    if suffix:
        count = 2 if suffix == "[2]" else layout.randrange(4)
        values = [random_value(store, types, kind, "", layout, rng) for _ in range(count)]
        return np.array(values, kind) if kind in NUMBERS else values
    if kind in types:
        return store.types[f"pkg/msg/{kind}"](
            *(random_value(store, types, *field, layout, rng) for field in types[kind])
        )
    if kind == "string":
        return "é" * layout.randrange(2) + "x" * layout.randrange(6)
    if kind == "bool":
        return rng.random() < 0.5
    return rng.randrange(-999, 999) / 8 if "float" in kind else rng.randint(np.iinfo(kind).min, np.iinfo(kind).max)


@pytest.mark.parametrize("seed", range(60))
def test_random_types_decode_to_what_rosbags_wrote(seed):
    rng = random.Random(seed)
    types = random_types(rng)
    texts = {
        f"pkg__{name}": "".join(f"{kind}{suffix} f{index}\n" for index, (kind, suffix) in enumerate(fields))
        for name, fields in types.items()
    }
    schema = concatenate(texts.pop("pkg__Top"), **texts)
    store, layouts = ros_store("pkg/msg/Top", schema), rng.choice([1, 2, 1000])
    messages = [
        random_value(store, types, "Top", "", random.Random(seed + rng.randrange(layouts)), rng)
        for _ in range(rng.choice([1, 5, 60]))
    ]
    rows, mixed = plain(messages), seed % 2
    cdr = [store.serialize_cdr(one, "pkg/msg/Top", little_endian=not mixed or rng.random() < 0.5) for one in messages]
    ros1 = [store.serialize_ros1(one, "pkg/msg/Top") for one in messages]
    last = list(rows[0])[-1]
    for encoding, payloads in (("ros2msg", cdr), ("ros1msg", ros1)):
        described, payloads = channel(encoding, schema), list(map(bytes, payloads))
        assert decode(described, payloads) == rows
        assert decode(described, payloads, [(last,)]) == [{last: row[last]} for row in rows]


@pytest.mark.parametrize("header", [b"\0\1\0\0", b"\0\0\0\0"])
def test_wide_strings_keep_characters_outside_the_basic_plane(header):
    payload = Packer(header).put("IIII", 3, ord("ハ"), 0xD83E, 0xDD16).put("III", 1, 1, ord("é")).put("h", -2)
    schema = "wstring<=9 text\nwstring[] more\nint16 after"
    assert decode(channel("ros2msg", schema), [bytes(payload)]) == [{"text": "ハ🤖", "more": ["é"], "after": -2}]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_constants_defaults_comments_and_line_endings_change_nothing(newline):
    lines = [
        "\ufeff# café",
        "string GREETING=a # b",
        "int8 lower = -1",
        'string<=8 name "a=b # c"',
        "\tint16[2]\tpair [1, 2]#",
        "",
    ]
    payload = bytes(Packer().put("shh", "x", 3, 4))
    assert decode(channel("ros2msg", newline.join(lines)), [payload]) == [{"name": "x", "pair": [3, 4]}]


def test_two_packages_with_a_type_of_one_name_each_keep_their_own():
    schema = concatenate(
        "a/msg/Box left\nb/Box right",
        a__Box="Size size",
        b__msg__Box="Size size",
        a__Size="int32 mm",
        b__Size="float32 m",
    )
    rows = decode(channel("ros2msg", schema), [bytes(Packer().put("if", 5, 0.5))])
    assert rows == [{"left": {"size": {"mm": 5}}, "right": {"size": {"m": 0.5}}}]


def test_a_type_is_never_borrowed_from_another_package():
    with pytest.raises(SchemaError, match="'Size', which the schema does not define"):
        open_decoder(channel("ros2msg", concatenate("Size size", other__Size="int32 mm")), Limits())


def test_a_type_that_contains_itself_is_refused():
    with pytest.raises(SchemaError, match="pkg/Top contains itself"):
        open_decoder(channel("ros2msg", "Top[] children"), Limits())


def test_empty_messages_give_rows_with_no_columns_and_take_a_byte_inside_others():
    assert decode(channel("ros2msg", ""), [b"\0\1\0\0", b"\0\1\0\0\0", b"\0\1\0\3\0\0\0\0"]) == [{}] * 3
    schema = concatenate("Nothing one\nNothing[] more\nuint8 after", pkg__Nothing="int8 ONLY_A_CONSTANT=1")
    rows = [{"one": True, "more": [True, True], "after": 7}]
    assert decode(channel("ros2msg", schema), [bytes(Packer().put("BIBBB", 0, 2, 0, 0, 7))]) == rows
    assert decode(channel("ros1msg", schema), [struct.pack("<IB", 2, 7)]) == rows


def test_ros1_has_signed_bytes_and_durations():
    rows = decode(
        channel("ros1msg", "byte b\nchar c\nduration d\ntime t"), [struct.pack("<bBiiII", -1, 200, -2, -3, 2**31, 4)]
    )
    assert rows == [{"b": -1, "c": 200, "d": {"sec": -2, "nanosec": -3}, "t": {"sec": 2**31, "nanosec": 4}}]


def test_a_service_event_has_its_request_and_response():
    payload = Packer().put("BiI" + "B" * 16 + "q", 2, 7, 1, *range(16), 9).put("IIs", 0, 1, "done")
    info = {"event_type": 2, "stamp": {"sec": 7, "nanosec": 1}, "client_gid": bytes(range(16)), "sequence_number": 9}
    rows = decode(channel("ros2msg", "int64 a\n---\nstring b", "pkg/srv/Add_Event"), [bytes(payload)])
    assert rows == [{"info": info, "request": [], "response": [{"b": "done"}]}]


def test_a_message_with_more_fields_than_its_schema_is_an_error():
    with pytest.raises(PayloadError, match="4 bytes follow its last field"):
        decode(channel("ros2msg", "float32 data"), [bytes(Packer().put("d", 0.1))])


def test_only_a_handmade_schema_may_count_alignment_from_before_the_header():
    payload = b"\0\1\0\0" + struct.pack("<id", 1, 2.5)
    schema = "Count count\nfloat64 value\n{}\nMSG: pkg/Count\nint32 n"
    sound = bytes(Packer().put("id", 1, 2.5))
    assert (
        decode(channel("ros2msg", schema.format("=" * 16)), [payload, sound]) == [{"count": {"n": 1}, "value": 2.5}] * 2
    )
    with pytest.raises(PayloadError):
        decode(channel("ros2msg", schema.format(SEPARATOR)), [payload])


def test_text_that_is_not_utf8_is_an_error_only_where_it_is_selected():
    described, payloads = channel("ros1msg", "string text\nint8 n"), [b"\1\0\0\0\xe9\5"]
    assert decode(described, payloads, [("n",)]) == [{"n": 5}]
    with pytest.raises(PayloadError, match="not UTF-8"):
        decode(described, payloads)


def test_ros2idl_may_use_a_type_before_its_section():
    schema = f"""{SEPARATOR}\nIDL: pkg/msg/Top\n#include "other/msg/Nothing.idl"
        module pkg {{ module msg {{
          typedef double double__2[2];
          module Top_Constants {{ const uint8 ON = 1; const double GAIN = 1.5e-3; }};
          @verbatim (language="comment", text="a \\" ) b" "\\n" "c")
          struct Top {{
            other::msg::Nothing nothing; @default (value="(1, 2)") double__2 pair; sequence<uint8, 4> data;
          }};
        }}; }};\n{SEPARATOR}\nIDL: other/msg/Nothing
        module other {{ module msg {{ struct Nothing {{ uint8 structure_needs_at_least_one_member; }}; }}; }};"""
    rows = decode(channel("ros2idl", schema), [bytes(Packer().put("BddIB", 0, 1, 2, 1, 7))])
    assert rows == [{"nothing": True, "pair": [1.0, 2.0], "data": b"\7"}]


def test_an_appendable_struct_may_hold_fields_that_its_schema_lacks():
    payload = Packer(b"\0\x09\0\0", 4).delimited(lambda packer: packer.put("ids", 1, 2.5, "newer"))
    assert decode(channel("omgidl", "struct T { long a; double b; };", "T"), [bytes(payload)]) == [{"a": 1, "b": 2.5}]


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ("@mutable struct T { long a; };", "mutable"),
        ("struct T { long double a; };", "'long double' is not defined"),
        ("struct T { long a }", "'}' where ';' should follow"),
        ("struct T { long a[N]; };", "'N' is not a whole number"),
        ("struct T { sequence<T> a; };", "T contains itself"),
        ("struct U { long a; };", "'T' is not defined"),
    ],
)
def test_idl_that_cannot_be_used_is_an_error_that_says_why(schema, cause):
    with pytest.raises(SchemaError, match=cause):
        open_decoder(channel("omgidl", schema, "T"), Limits())


def test_lists_of_names_are_shared_only_where_their_bytes_are_the_same():
    for names in ([["a", "bc"]] * 40, [["a", "bc"]] * 39 + [["a", "bd"]], [[]] * 40, [[""]] * 40):
        payloads = [bytes(Packer().put("I" + "s" * len(row) + "d", len(row), *row, 0.5)) for row in names]
        assert decode(channel("ros2msg", "string[] names\nfloat64 x"), payloads) == [
            {"names": row, "x": 0.5} for row in names
        ]
