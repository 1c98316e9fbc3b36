import pyarrow as pa
import pytest
from daft import col

import daft_mcap as dm
from tests.support.recordings import SECOND, T0, Topic, write

STARTS = [T0 + SECOND, T0 + 5 * SECOND]
TIMES = [start + step * SECOND // 10 for start in STARTS for step in range(10)]


@pytest.fixture
def path(tmp_path):
    messages = [(T0 + n * SECOND // 10, b'{"n": %d}' % n) for n in range(100)]
    return write(tmp_path / "a.mcap", Topic("/a", messages, None, "json"))


@pytest.fixture
def labels(path):
    ends = [start + SECOND for start in STARTS]
    return pa.table({"path": [path] * 2, "window_start": STARTS, "window_end": ends, "label": ["pick", "place"]})


def test_a_table_of_labels_means_its_spans(labels):
    assert dm.read(labels).to_pydict()["log_time"] == TIMES
    typed = dm.read_topic(labels, "/a").to_pydict()
    assert (typed["log_time"], typed["label"]) == (TIMES, ["pick"] * 10 + ["place"] * 10)
    samples = dm.read_samples(labels, {"n": dm.NumericField("/a", "n")}, rate_hz=10).to_pydict()
    assert (samples["time"], samples["window_start"]) == (TIMES, [STARTS[0]] * 10 + [STARTS[1]] * 10)


def test_the_windows_that_were_read_can_be_read_again(path):
    windows = dm.read(path, window=dm.WindowSpec(1)).where(col("window_start").is_in(STARTS))
    windows = windows.select("path", "row_id", "window_start", "window_end").collect()
    halves = dm.read(windows, window=dm.WindowSpec(0.5)).to_pydict()
    assert halves["window_start"] == TIMES[::5]
    assert [time for times in halves["log_time"] for time in times] == TIMES
    assert halves["source_row_id"][::2] == windows.to_pydict()["row_id"]
    assert [row["window_start"] for row in dm.iter_windows(windows, window=dm.WindowSpec(0.5))] == TIMES[::5]


def test_a_window_is_narrowed_to_its_episode(labels):
    table = labels.append_column("end_time", pa.array([STARTS[0] + SECOND // 2] * 2)).slice(0, 1)
    assert dm.read(table).to_pydict()["log_time"] == TIMES[:5]


def test_episodes_found_in_windows_mean_their_own_times(labels):
    episodes = dm.find_episodes(labels, "/a", start=col("n") % 10 == 5)
    assert dm.read(episodes).to_pydict()["log_time"] == TIMES[5:10] + TIMES[15:]
