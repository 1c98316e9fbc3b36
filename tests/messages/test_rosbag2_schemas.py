import struct

import pytest

from daft_mcap.messages import PayloadError
from tests.support.message_examples import Packer
from tests.support.typed_messages import SEPARATOR, channel, decode


@pytest.mark.parametrize("signs", [SEPARATOR, "=" * 16, "=" * 100], ids=len)
@pytest.mark.parametrize("last", ["bool closed", "bool closed ", "bool closed true", "bool closed # shut"])
def test_a_separator_on_a_definitions_last_line_leaves_that_field_in_place(last, signs):
    schema = f"Target target\nMode mode{signs}\nMSG: pkg/Target\nint16 gain\n{last}{signs}\nMSG: pkg/Mode\nuint8 n"
    expected = [{"target": {"gain": 300, "closed": True}, "mode": {"n": 7}}]
    assert decode(channel("ros2msg", schema), [bytes(Packer().put("hBB", 300, 1, 7))]) == expected
    assert decode(channel("ros1msg", schema), [struct.pack("<hBB", 300, 1, 7)]) == expected


@pytest.mark.parametrize("last", ["int8 ON=1", "string EMPTY=", "string RULE====="])
@pytest.mark.parametrize("newline", ["", "\n"])
def test_a_constant_before_a_separator_stays_a_constant(last, newline):
    schema = f"Mode mode\n{last}{newline}{SEPARATOR}\nMSG: pkg/Mode\nuint8 n"
    assert decode(channel("ros2msg", schema), [bytes(Packer().put("B", 7))]) == [{"mode": {"n": 7}}]


def test_a_separator_may_follow_idl_on_its_last_line():
    schema = (
        f"{SEPARATOR}\nIDL: pkg/msg/Top\nmodule pkg {{ module msg {{ struct Top {{ pkg::msg::Mode mode; }}; }}; }};"
        f"{SEPARATOR}\nIDL: pkg/msg/Mode\nmodule pkg {{ module msg {{ struct Mode {{ uint8 n; }}; }}; }};"
    )
    assert decode(channel("ros2idl", schema), [bytes(Packer().put("B", 7))]) == [{"mode": {"n": 7}}]


@pytest.mark.parametrize("separator", [SEPARATOR, "=" * 16], ids=len)
@pytest.mark.parametrize("header", [0, 4], ids=["of the body", "with the header"])
def test_cdr_padded_with_zeros_to_a_multiple_of_8_is_decoded(header, separator):
    described = channel("ros2msg", f"int32 n\nstring name\n{separator}\nMSG: pkg/Unused\n")
    names = ["x" * length for length in range(9)]
    payloads = [bytes(Packer().put("is", 5, name)) for name in names]
    padded = [payload + bytes(-(len(payload) - 4 + header) % 8) for payload in payloads]
    assert {len(one) - len(other) for one, other in zip(padded, payloads, strict=True)} == set(range(8))
    assert decode(described, padded) == [{"n": 5, "name": name} for name in names]


@pytest.mark.parametrize("rest", [b"\0\0\0\1", bytes(5), bytes(8)], ids=bytes.hex)
def test_other_bytes_after_the_last_field_are_still_an_error(rest):
    with pytest.raises(PayloadError, match="bytes follow its last field"):
        decode(channel("ros2msg", "int32 n"), [bytes(Packer().put("i", 5)) + rest])


def test_a_handmade_message_that_ends_in_zeros_is_not_taken_for_a_padded_one():
    described = channel("ros2msg", f"float64 x\nfloat64 y\n{'=' * 16}\nMSG: pkg/Unused\n")
    assert decode(described, [b"\0\1\0\0" + struct.pack("<4xdd", 1.5, 0)]) == [{"x": 1.5, "y": 0}]


@pytest.mark.parametrize("heading", ["", f"{SEPARATOR}\nACTION: pkg/action/Move\n"], ids=["bare", "headed"])
def test_an_actions_topics_have_the_types_that_ros_generates(heading):
    def rows(suffix, payload):
        schema = f"{heading}int32 order\n---\nint16 total\n---\nfloat32 done"
        return decode(channel("ros2msg", schema, f"pkg/action/Move_{suffix}"), [bytes(payload)])[0]

    uuid = "B" * 16
    goal_id = {"uuid": bytes(range(16))}
    feedback = rows("FeedbackMessage", Packer().put(uuid + "f", *range(16), 0.5))
    assert feedback == {"goal_id": goal_id, "feedback": {"done": 0.5}}

    def event():
        return Packer().put(f"BiI{uuid}q", 2, 7, 1, *range(16), 9)

    sent = rows("SendGoal_Event", event().put(f"I{uuid}iIBiI", 1, *range(16), 5, 1, 1, 8, 2))
    assert sent["request"] == [{"goal_id": goal_id, "goal": {"order": 5}}]
    assert sent["response"] == [{"accepted": True, "stamp": {"sec": 8, "nanosec": 2}}]
    result = rows("GetResult_Event", event().put("IIbh", 0, 1, 4, 21))
    assert result["response"] == [{"status": 4, "result": {"total": 21}}]


def test_a_service_may_use_a_message_of_its_own_name():
    schema = f"{SEPARATOR}\nSRV: pkg/srv/Grip\nGrip grip\n---\nbool ok\n{SEPARATOR}\nMSG: pkg/Grip\nuint8 force"
    payload = Packer().put("BiI" + "B" * 16 + "q", 0, 7, 1, *range(16), 9).put("IBI", 1, 40, 0)
    [row] = decode(channel("ros2msg", schema, "pkg/srv/Grip_Event"), [bytes(payload)])
    assert row["request"] == [{"grip": {"force": 40}}]
