import random

import pytest

from daft_mcap import Limits
from daft_mcap.messages import PayloadError, SchemaError, open_decoder
from tests.support.message_examples import PROTO_FILES, protobuf
from tests.support.typed_messages import decode, proto_channel, proto_class, proto_files, proto_payloads, proto_plain


def one_message(fields, syntax="proto3"):
    return proto_files(f'name: "t.proto" syntax: "{syntax}" message_type {{ name: "T" {fields} }}')


@pytest.mark.parametrize("order", [[1, 0], [0, 1, 0, 1], [1]])
def test_descriptors_may_be_out_of_order_repeated_or_leave_out_well_known_types(order):
    _, payloads, rows = protobuf()
    assert decode(proto_channel([PROTO_FILES[index] for index in order], "pkg.Top"), payloads) == rows


def test_two_schemas_may_define_one_name_differently():
    for kind, value in (("TYPE_STRING", "a"), ("TYPE_INT32", 5)):
        files = one_message(f'field {{ name: "x" number: 1 type: {kind} }}')
        assert decode(proto_channel(files, "T"), proto_payloads(files, "T", f"x: {value!r}")) == [{"x": value}]


def test_an_unset_proto2_field_is_its_stated_default_or_null():
    fields = 'field { name: "a" number: 1 type: TYPE_INT32 default_value: "4" }'
    fields += 'field { name: "b" number: 2 type: TYPE_INT32 }'
    assert decode(proto_channel(one_message(fields, "proto2"), "T"), [b""]) == [{"a": 4, "b": None}]


def test_a_field_that_the_schema_lacks_is_passed_over_and_one_of_another_type_is_an_error():
    described = proto_channel(one_message('field { name: "x" number: 1 type: TYPE_INT32 }'), "T")
    assert decode(described, [b"\x08\x05\x10\x01"]) == [{"x": 5}]
    with pytest.raises(PayloadError, match="'x' has another type"):
        decode(described, [b"\x0d\0\0\x80\x3f"])


def test_a_nested_field_of_another_type_is_an_error_and_never_a_zero():
    with pytest.raises(PayloadError, match="'seconds' has another type"):
        decode(protobuf()[0], [b"\x0a\x05\x0d\0\0\x80\x3f"])


def test_a_missing_import_or_message_is_named():
    with pytest.raises(SchemaError, match=r"import 'gone\.proto'"):
        open_decoder(proto_channel(proto_files('name: "t.proto" dependency: "gone.proto"'), "T"), Limits())
    with pytest.raises(SchemaError, match=r"'pkg\.Gone'.*do not define"):
        open_decoder(proto_channel(PROTO_FILES, "pkg.Gone"), Limits())


KINDS = [
    "BOOL",
    "INT32",
    "INT64",
    "SINT32",
    "SINT64",
    "UINT32",
    "UINT64",
    "FIXED32",
    "SFIXED32",
    "FLOAT",
    "FIXED64",
    "SFIXED64",
    "DOUBLE",
    "STRING",
    "BYTES",
]


def every_kind(syntax):
    scalars = "".join(
        f'field {{ name: "one{index}" number: {index + 1} type: TYPE_{kind} }}'
        f'field {{ name: "many{index}" number: {index + 300} type: TYPE_{kind} label: LABEL_REPEATED }}'
        for index, kind in enumerate(KINDS)
    )
    inner = "TYPE_GROUP" if syntax == "proto2" else "TYPE_MESSAGE"
    return one_message(
        f"""{scalars} oneof_decl {{ name: "either" }} nested_type {{ name: "Inner" {scalars} }}
        field {{ name: "inner" number: 20 type: {inner} type_name: ".T.Inner" }}
        field {{ name: "inners" number: 21 type: TYPE_MESSAGE type_name: ".T.Inner" label: LABEL_REPEATED }}
        field {{ name: "left" number: 22 type: TYPE_MESSAGE type_name: ".T.Inner" oneof_index: 0 }}
        field {{ name: "right" number: 23 type: TYPE_INT32 oneof_index: 0 }}""",
        syntax,
    )


def random_text(descriptor, rng):
    def value(field):
        if field.message_type:
            return f"{{ {random_text(field.message_type, rng)} }}"
        if field.cpp_type == field.CPPTYPE_STRING:
            return repr("é" * rng.choice([0, 1, 90]))
        bits = {field.CPPTYPE_BOOL: 1, field.CPPTYPE_INT64: 64, field.CPPTYPE_UINT64: 64}.get(field.cpp_type, 32)
        number = rng.getrandbits(rng.choice([1, bits]))
        signed = field.cpp_type in (field.CPPTYPE_INT32, field.CPPTYPE_INT64)
        return number - 2**bits if signed and number >= 2 ** (bits - 1) else number

    left_out = rng.choice(["left", "right"])
    return " ".join(
        f"{'Inner' if field.type == field.TYPE_GROUP else field.name}: {value(field)}"
        for field in descriptor.fields
        if field.name != left_out and rng.random() < (0.6 if field.number in range(20, 24) else 0.2)
        for _ in range(rng.randrange(4) if field.is_repeated else 1)
    )


@pytest.mark.parametrize("syntax", ["proto2", "proto3"])
@pytest.mark.parametrize("count", [3, 120])
def test_random_and_merged_messages_equal_the_librarys(syntax, count):
    rng, files = random.Random(count), every_kind(syntax)
    kind = proto_class(files, "T")
    parts = proto_payloads(files, "T", *(random_text(kind.DESCRIPTOR, rng) for _ in range(count)))
    payloads = [b"".join(rng.choices(parts, k=rng.choice([1, 1, 3]))) for _ in parts]
    assert decode(proto_channel(files, "T"), payloads) == [proto_plain(kind.FromString(one)) for one in payloads]
