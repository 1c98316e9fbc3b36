"""Memory stays well below a file's size, however its messages are laid out."""

import tracemalloc

import pytest
from mcap.writer import IndexType

import daft_mcap as dm
from tests.support.recordings import SECOND, blobs, write

LAYOUTS = {
    "unindexed": {
        "index_types": IndexType.NONE,
        "repeat_channels": False,
        "repeat_schemas": False,
        "use_statistics": False,
        "use_summary_offsets": False,
    },
    "tangled": {"order": lambda all_: [entry for first in range(40) for entry in all_[first::40]]},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_memory_is_bounded_without_an_index_or_an_order(tmp_path, layout):
    topic, window = blobs("/a", 4000, SECOND // 10, size=64 << 10), dm.WindowSpec(0.5)
    path = write(tmp_path / "big.mcap", topic, chunk_size=2 << 20, **LAYOUTS[layout])
    # What a first read imports must not count.
    list(dm.iter_windows(write(tmp_path / "small.mcap", blobs("/a", 10)), window=window))
    tracemalloc.start()
    try:
        count = sum(len(row["data"]) for row in dm.iter_windows(path, window=window, task_bytes=16 << 20))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert count == 4000
    assert peak < 0.6 * 4000 * (64 << 10)
