import json
import struct
import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pyarrow as pa
import pytest

from daft_mcap import Limits, McapError
from daft_mcap.limits import LimitError
from daft_mcap.messages import PayloadError, SchemaError, open_decoder
from tests.support.message_examples import EXAMPLES, Packer
from tests.support.message_fuzz import trial
from tests.support.typed_messages import binary, channel, concatenate, decode, flatc, proto_channel, proto_files


@pytest.fixture(params=EXAMPLES)
def example(request):
    return EXAMPLES[request.param]()


@pytest.mark.parametrize("copies", [0, 1, 30])
def test_the_values_are_the_writers(example, copies):
    described, payloads, rows = example
    assert decode(described, payloads * copies) == rows * copies


def test_a_message_decodes_alone_as_in_a_batch(example):
    described, payloads, rows = example
    decoder = open_decoder(described, Limits(), binary(payloads))
    assert [decoder.decode(binary([payload])).to_pylist()[0] for payload in payloads] == rows


def leaves(kind, path=()):
    while pa.types.is_large_list(kind):
        kind = kind.value_type
    return (
        [leaf for one in kind for leaf in leaves(one.type, (*path, one.name))] if pa.types.is_struct(kind) else [path]
    )


def only(value, path):
    if value is None or not path:
        return value
    return [only(one, path) for one in value] if isinstance(value, list) else {path[0]: only(value[path[0]], path[1:])}


def test_any_one_nested_field_can_be_selected(example):
    described, payloads, rows = example
    decoder = open_decoder(described, Limits(), binary(payloads))
    for path in leaves(pa.struct(decoder.schema)):
        assert decoder.decode(binary(payloads), [path]).to_pylist() == only(rows, path)
    assert decoder.decode(binary(payloads), []).shape == (len(rows), 0)


def test_a_field_that_does_not_exist_is_an_error_that_lists_those_that_do():
    described, payloads, _ = EXAMPLES["ros2msg"]()
    with pytest.raises(ValueError, match=r"no field 'parts\.lable'\. 'parts' has: label, points, on"):
        decode(described, payloads, [("parts", "lable")])


def test_a_message_has_its_own_stamp_or_null(example):
    described, payloads, rows = example
    stamps = [row["header"]["stamp"] if "header" in row else row["timestamp"] for row in rows]
    expected = [stamp and 7 * 10**9 + list(stamp.values())[1] for stamp in stamps]
    assert open_decoder(described, Limits(), binary(payloads)).stamps(binary(payloads)).to_pylist() == expected


@pytest.mark.parametrize("message", [{"x": 1}, {"timestamp": 12.5}, {"timestamp": {"sec": 2**62, "nsec": 0}}])
def test_a_stamp_that_is_absent_unitless_or_out_of_range_is_null(message):
    payloads = binary([json.dumps(message).encode()])
    assert open_decoder(channel("", ""), Limits(), payloads).stamps(payloads).to_pylist() == [None]


def test_threads_share_a_decoder(example):
    described, payloads, rows = example
    decoder = open_decoder(described, Limits(), binary(payloads))
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda copies: decoder.decode(binary(payloads * copies)).to_pylist(), range(12))
    assert list(found) == [rows * copies for copies in range(12)]


def test_channels_with_one_schema_share_its_parse_and_keep_their_topics():
    described, _, _ = EXAMPLES["ros2msg"]()
    first, second = (open_decoder(replace(described, id=len(topic), topic=topic), Limits()) for topic in ("/a", "/bc"))
    assert first.codec is second.codec
    with pytest.raises(PayloadError, match="/bc"):
        second.decode(binary([b""]))


def test_a_message_cut_short_is_found_among_sound_ones(example):
    described, payloads, _ = example
    batch = [*payloads, payloads[0][: len(payloads[0]) // 2 - 1], *payloads * 9]
    decoder = open_decoder(described, Limits(), binary(payloads))
    assert decoder.sound(binary(batch)).tolist() == [row != len(payloads) for row in range(len(batch))]


@pytest.mark.parametrize("written", ["ros2msg", "ros1msg", "protobuf", "flatbuffer", "json"])
@pytest.mark.parametrize("stated", ["ros2msg", "ros1msg", "protobuf", "flatbuffer", "jsonschema"])
def test_bytes_of_another_encoding_are_an_error_that_names_the_topic(stated, written):
    described, payloads, rows = EXAMPLES[stated]()
    if stated.startswith(written):
        assert decode(described, payloads) == rows
    else:
        with pytest.raises(PayloadError, match=f"/topic .*'{described.message_encoding}'"):
            decode(described, EXAMPLES[written]()[1][:1])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"message_encoding": "cbor"}, "'cbor'.*known message encodings are cdr"),
        ({"schema_encoding": "", "schema_data": b""}, "no schema.*need a schema in ros2msg"),
        ({"schema_encoding": "ros1msg"}, "ros1msg.*need a schema in ros2msg"),
        ({"schema_data": b"}{"}, "'}{' is not a field"),
    ],
)
def test_an_unusable_channel_is_an_error_that_names_its_encoding(change, cause):
    with pytest.raises(SchemaError, match=f"/topic .*{cause}"):
        open_decoder(replace(EXAMPLES["ros2msg"]()[0], **change), Limits())


def nested(encoding, depth, width=1):
    """Types T0, T1, … that each hold `width` of the next. Returns the channel and a sample."""
    names = [f"f{index}" for index in range(width)]
    levels = range(depth - 1, -1, -1)

    def body(level, member, number):
        inner = [member.format(name=name, kind=f"T{level + 1}", id=index + 1) for index, name in enumerate(names)]
        return number if level == depth - 1 else "".join(inner)

    if encoding in ("ros2msg", "ros1msg"):
        texts = {f"pkg__T{level}": body(level, "{kind} {name}\n", "int8 x") for level in levels}
        return channel(encoding, concatenate(texts.pop("pkg__T0"), **texts), "pkg/T0"), []
    if encoding == "omgidl":
        texts = [f"struct T{level} {{ {body(level, '{kind} {name};', 'long x;')} }};" for level in levels]
        return channel(encoding, "".join(texts), "T0"), []
    if encoding == "flatbuffer":
        texts = [f"table T{level} {{ {body(level, '{name}: {kind};', 'x: int;')} }}" for level in levels]
        return flatc("".join(texts) + "root_type T0;", "T0")
    if encoding == "protobuf":
        member = 'field {{ name: "{name}" number: {id} type: TYPE_MESSAGE type_name: ".{kind}" }}'
        texts = [f'message_type {{ name: "T{level}" {body(level, member, "")} }}' for level in levels]
        return proto_channel(proto_files('name: "t.proto"' + "".join(texts)), "T0"), []
    if encoding == "json":
        return channel("", ""), [b'{"f":' * depth + b"1" + b"}" * depth]
    types = {f"T{level}": {"properties": {name: {"$ref": f"#/T{level + 1}"} for name in names}} for level in levels}
    return channel(encoding, json.dumps({"$ref": "#/T0", **types})), []


DECLARED = ["ros2msg", "ros1msg", "omgidl", "flatbuffer", "protobuf", "jsonschema"]


@pytest.mark.parametrize("encoding", [*DECLARED, "json"])
def test_a_schema_may_nest_as_deep_as_the_limit_and_no_deeper(encoding):
    described, sample = nested(encoding, 64)
    assert len(open_decoder(described, Limits(), binary(sample)).schema) == 1
    with pytest.raises(LimitError, match=r"/topic .*max_schema_depth \(63\)"):
        open_decoder(described, Limits(max_schema_depth=63), binary(sample))


@pytest.mark.parametrize("encoding", DECLARED)
def test_a_schema_deeper_than_the_stack_is_an_error_under_any_limit(encoding):
    with pytest.raises(McapError, match="/topic"):
        open_decoder(nested(encoding, 1200)[0], Limits(max_schema_depth=10**6))


@pytest.mark.parametrize("encoding", DECLARED)
def test_a_short_schema_that_doubles_at_each_level_is_refused(encoding):
    with pytest.raises(SchemaError, match="expand to more than"):
        open_decoder(nested(encoding, 50, width=2)[0], Limits())


def lengths_that_promise_too_much():
    for field in ("string", "wstring", "uint8[]", "float64[]", "string[]", "Point[]", "Nothing[]"):
        schema = concatenate(f"{field} x", pkg__Point="float64 x", pkg__Nothing="")
        yield channel("ros2msg", schema), bytes(Packer().put("IQ", 2**32 - 1, 0))
        if field != "wstring":
            yield channel("ros1msg", schema), struct.pack("<I", 2**32 - 1)
    yield channel("ros2msg", "string[100000000] x"), bytes(Packer().put("s", ""))
    yield channel("ros1msg", concatenate("Nothing[4000000000] x", pkg__Nothing="")), b""
    yield EXAMPLES["protobuf"]()[0], b"\x1a\xf8\xff\xff\xff\x07"
    described, (payload,) = flatc("table T { x: [string]; } root_type T;", "T", {"x": ["a"] * 77})
    yield described, payload.replace(struct.pack("<I", 77), struct.pack("<I", 2**32 - 1))


def test_a_length_that_promises_more_than_the_payload_holds_is_refused_before_allocation():
    for described, payload in lengths_that_promise_too_much():
        decoder = open_decoder(described, Limits())
        tracemalloc.start()
        try:
            with pytest.raises(PayloadError):
                decoder.decode(binary([payload] * 30))
            assert tracemalloc.get_traced_memory()[1] < 1 << 20
        finally:
            tracemalloc.stop()


def test_damage_gives_rows_or_an_error_of_ours(example):
    outcomes = Counter(trial(example, seed)[1] for seed in range(150))
    assert outcomes["rows"] and outcomes["refused"]
