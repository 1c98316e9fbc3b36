import json
import math
import pickle

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daft_mcap import Limits
from daft_mcap.messages import PayloadError, needs_sample, open_decoder
from tests.support.typed_messages import binary, channel, decode

BARE = channel("", "", "")


def dumps(*messages):
    return [json.dumps(message).encode() for message in messages]


def test_keys_that_come_and_go_are_typed_columns_with_nulls():
    payloads = dumps({"a": 1}, {"b": {"c": "2024-01-01"}}, {"a": 1.5, "b": {"d": [True]}})
    assert needs_sample(BARE)
    assert decode(BARE, payloads) == [
        {"a": 1.0, "b": None},
        {"a": None, "b": {"c": "2024-01-01", "d": None}},
        {"a": 1.5, "b": {"c": None, "d": [True]}},
    ]


def test_whole_numbers_stay_exact():
    rows = [{"ns": 1_700_000_000_123_456_789, "hash": 2**64 - 1}, {"ns": -1, "hash": 0}]
    assert decode(BARE, dumps(*rows)) == rows


def test_a_key_with_no_one_type_is_json_text():
    assert decode(BARE, dumps({"x": 1, "y": None}, {"x": "1"})) == [{"x": "1", "y": None}, {"x": '"1"', "y": None}]


def test_a_message_that_is_not_an_object_is_the_column_value():
    assert decode(BARE, [b"[1, 2]", b"[]", b"null"]) == [{"value": [1, 2]}, {"value": []}, {"value": None}]


def test_line_breaks_a_byte_order_mark_and_nan_are_read():
    for payloads in ([b'{\r\n "x": NaN\n}\n'], [b'\xef\xbb\xbf{"x": NaN}']):
        assert math.isnan(decode(BARE, payloads)[0]["x"])


def test_the_sample_adds_what_the_schema_leaves_out():
    described = channel("jsonschema", '{"properties": {"n": {"type": "integer"}, "extra": {"type": "object"}}}')
    payloads = dumps({"n": 2.0, "extra": {"a": 1}, "more": "x"})
    decoder = pickle.loads(pickle.dumps(open_decoder(described, Limits(), binary(payloads))))
    assert decoder.schema.field("n").type == pa.int64()
    assert decoder.decode(binary(payloads)).to_pylist() == [{"n": 2, "extra": {"a": 1}, "more": "x"}]


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (b'{"n": 1.5}', "'n' is 1.5, and its type is integer.*sample_messages"),
        (b'{"n": true}', "'n' is true"),
        (b'{"n": "1"}', "'n' is \"1\""),
        (b'{"n": 1, "late": 2}', "new key 'late'.*sample_messages"),
        (b'{"n": 1}{"n": 2}', "not JSON"),
        (b'{"n": 1}}\n{"value": {"n": 2}', "not JSON"),
        (b"", "not JSON"),
        (b"[" * 100_000, "not JSON"),
    ],
    ids=range(8),
)
def test_a_message_that_does_not_fit_the_sample_is_an_error(payload, cause):
    decoder = open_decoder(BARE, Limits(), binary([b'{"n": 1}']))
    with pytest.raises(PayloadError, match=cause):
        decoder.decode(binary([b'{"n": 1}', payload]))


def fits(found, written):
    """Whether a decoded value says what was written."""
    if isinstance(found, dict):
        return set(written) <= set(found) and all(fits(one, written.get(key)) for key, one in found.items())
    if isinstance(found, list):
        return len(found) == len(written) and all(map(fits, found, written))
    return found == written or found == json.dumps(written)


values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**53), 2**53) | st.floats(allow_nan=False) | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=6,
)


@settings(max_examples=200)
@given(st.lists(values, min_size=1, max_size=3))
def test_any_sampled_json_keeps_its_values(messages):
    rows = [{"x": message} for message in messages]
    assert fits(decode(BARE, dumps(*rows)), rows)
