import pyarrow as pa
import pytest

from daft_mcap.messages import SchemaError, conform, unite


def points(**fields):
    return pa.schema({"points": pa.large_list(pa.struct(fields.items()))})


def test_the_union_has_every_field_and_a_file_that_lacks_one_gives_nulls():
    old, new = points(x=pa.float32()), points(x=pa.int32(), y=pa.bool_()).append(pa.field("name", pa.large_string()))
    united = unite("/t", [("a", old), ("b", new)])
    batch = pa.RecordBatch.from_pylist([{"points": []}, {"points": [{"x": 0.5}, None]}, {"points": None}], old)[1:]
    conformed = conform(batch, united)
    assert conformed.schema == points(x=pa.float64(), y=pa.bool_()).append(new.field("name"))
    assert conformed.to_pylist() == [
        {"points": [{"x": 0.5, "y": None}, None], "name": None},
        {"points": None, "name": None},
    ]


@pytest.mark.parametrize(
    ("old", "new"),
    [(pa.int64(), pa.float64()), (pa.uint64(), pa.int8()), (pa.int8(), pa.large_string()), (pa.bool_(), pa.int8())],
)
def test_types_that_no_type_holds_are_an_error_that_names_both_files_and_the_field(old, new):
    files = [("a.mcap", points(y=old)), ("b.mcap", points(x=old)), ("c.mcap", points(x=new))]
    with pytest.raises(SchemaError, match=r"/t: the field 'points\.x' is \w+ in b\.mcap and \w+ in c\.mcap"):
        unite("/t", files)
