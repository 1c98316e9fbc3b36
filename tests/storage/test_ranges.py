from hypothesis import given
from hypothesis import strategies as st

from daft_mcap.storage import StorageOptions, join_ranges, open_file, read_joined


@given(ranges=st.lists(st.tuples(st.integers(0, 300), st.integers(0, 60))), gap=st.integers(0, 50))
def test_joined_ranges_come_back_apart_and_in_their_order(tmp_path, ranges, gap):
    (tmp_path / "file").write_bytes(content := bytes(range(256)))
    parts = read_joined(open_file(str(tmp_path / "file"), StorageOptions()), ranges, gap)
    assert parts == [content[offset : offset + length] for offset, length in ranges]


def test_only_a_gap_up_to_the_bound_is_read_along():
    requests = join_ranges([(0, 10), (15, 10), (31, 10)], gap_bytes=5)
    assert [(request.offset, request.length) for request in requests] == [(0, 25), (31, 10)]
