import flatbuffers
import pytest

from daft_mcap import Limits
from daft_mcap.limits import LimitError
from daft_mcap.messages import PayloadError
from tests.support.typed_messages import decode, flatc


def trees(depth, width):
    """Each level lists one child `width` times, so the bytes are few and the tree is large."""
    builder, children = flatbuffers.Builder(), []
    for _ in range(depth):
        builder.StartVector(4, len(children), 4)
        for child in children:
            builder.PrependUOffsetTRelative(child)
        vector = builder.EndVector()
        builder.StartObject(1)
        builder.PrependUOffsetTRelativeSlot(0, vector, 0)
        children = [builder.EndObject()] * width
    builder.Finish(children[0])
    return flatc("table Tree { children: [Tree]; } root_type Tree;", "Tree")[0], [bytes(builder.Output())]


def test_tables_may_share_a_part():
    assert decode(*trees(2, 2)) == [{"children": ['{"children": []}'] * 2}]


def test_shared_parts_cannot_expand_without_bound():
    with pytest.raises(PayloadError, match="shared parts expand"):
        decode(*trees(40, 2))


def test_a_recursive_message_is_held_to_the_depth_limit():
    with pytest.raises(LimitError, match=r"/topic .*max_schema_depth \(8\)"):
        decode(*trees(9, 1), limits=Limits(max_schema_depth=8))


def test_a_vector_of_unions_has_each_member_under_its_name():
    schema = "table A { n: int; } table B { s: string; } union U { A, B } table T { items: [U]; } root_type T;"
    rows = decode(*flatc(schema, "T", {"items_type": ["B", "A"], "items": [{"s": "x"}, {"n": 2}]}, {}))
    assert [row["items"] for row in rows] == [[{"A": None, "B": {"s": "x"}}, {"A": {"n": 2}, "B": None}], None]
