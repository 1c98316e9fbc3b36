import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from daft_mcap.runtime import split_by_weight, split_evenly


@given(st.lists(st.integers(1, 30)), st.integers(1, 60), st.integers(1, 5))
def test_parts_cover_the_items_and_each_is_as_full_as_its_bounds_allow(weights, limit, most):
    parts = [weights[part] for part in split_by_weight(weights, limit, most)]
    assert [weight for part in parts for weight in part] == weights
    assert all(len(part) == 1 or (0 < sum(part) <= limit and len(part) <= most) for part in parts)
    assert all(len(a) == most or sum(a) + b[0] > limit for a, b in zip(parts, parts[1:], strict=False))  # noqa: RUF007


def test_items_of_one_group_count_once():
    assert split_by_weight([1] * 6, 99, 2, "aabbcc") == [slice(0, 4), slice(4, 6)]


def test_an_even_split_leaves_no_small_last_part():
    assert split_evenly(np.ones(10, np.int64), 9).tolist() == [4, 9]
