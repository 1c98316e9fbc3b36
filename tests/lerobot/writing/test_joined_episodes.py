import pytest

import daft_mcap as dm
from tests.support.lerobot_sets import change_table, write_dataset


def test_two_episodes_under_one_number_are_an_error(tmp_path):
    root = write_dataset(tmp_path, (5, 5, 5, 5))
    change_table(root / "data/chunk-000/file-001.parquet", episode_index=[2] * 10)
    for episodes in (None, [2]):
        with pytest.raises(dm.McapError, match="no rows of episode 3, and two of another"):
            dm.read_lerobot(root, True, episodes=episodes).collect()
