import numpy as np
import pytest

from daft_mcap.timeline import matching

TIMES = np.array([10, 20, 20, 40])
WANTED = np.array([5, 10, 15, 20, 30, 31, 45])


@pytest.mark.parametrize(
    ("match", "staleness", "places"),
    [
        ("previous", 100, [-1, 0, 0, 2, 2, 2, 3]),
        ("previous", 10, [-1, 0, 0, 2, 2, -1, 3]),
        ("nearest", 100, [0, 0, 0, 2, 2, 3, 3]),
        ("nearest", 4, [-1, 0, -1, 2, -1, -1, -1]),
        ("slot", 100, [0, 0, 1, 1, -1, 3, -1]),
        ("slot", 0, [-1, 0, -1, 1, -1, -1, -1]),
    ],
)
def test_each_match_picks_its_message(match, staleness, places):
    assert matching.pick(match, TIMES, WANTED, staleness, WANTED + 10).tolist() == places
    assert (matching.pick(match, TIMES[:0], WANTED, staleness) == -1).all()


def test_interpolation_never_extrapolates():
    before, after, weights = matching.linear(TIMES, WANTED)
    assert before.tolist() == [-1, 0, 0, 2, 2, 2, -1]
    assert after.tolist() == [-1, 0, 2, 2, 3, 3, -1]
    assert weights.tolist() == [0, 0, 0.5, 0, 0.5, 0.55, 0]


def test_a_missing_entry_shows_the_last_real_one_or_else_the_first():
    assert matching.hold(np.array([[0, 0, 1, 0, 1, 0]], bool)).tolist() == [[2, 2, 2, 2, 4, 4]]
