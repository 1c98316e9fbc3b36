"""Runs in LeRobot's environment: edits a dataset with LeRobot's own tools, into folders beside it.

python -m tests.support.lerobot_tools FOLDER
"""

import sys
from pathlib import Path

from lerobot.datasets.dataset_tools import delete_episodes, merge_datasets, split_dataset
from lerobot.datasets.lerobot_dataset import LeRobotDataset


def main(folder):
    whole = LeRobotDataset("local/whole", folder / "whole")
    merged = merge_datasets([whole, whole], "local/merged", folder / "merged")
    merge_datasets([whole, merged], "local/apart", folder / "apart", concatenate_videos=False, concatenate_data=False)
    delete_episodes(whole, [0], folder / "first deleted", "local/first")
    delete_episodes(merged, [1, 3], folder / "some deleted", "local/some")
    parts = split_dataset(merged, {"train": [0, 4, 5], "test": [1, 2, 3]}, folder)
    merge_datasets([parts["test"], parts["train"]], "local/rejoined", folder / "rejoined")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
