import pytest

from tests.support.fuzzing import TARGETS, attempt


@pytest.mark.parametrize("target", TARGETS)
def test_mutated_input_gives_rows_or_an_mcap_error(tmp_path, target):
    outcomes = [attempt(tmp_path, target, seed) for seed in range(400)]
    assert set(outcomes) <= {"rows", "McapError"}
    assert outcomes.count("rows") > 100
