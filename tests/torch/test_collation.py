from datetime import datetime

import pyarrow as pa
import pytest
import torch
from torch.utils.data import DataLoader

from daft_mcap.torch import McapIterableDataset, McapMapDataset, NoShuffle, PooledCollator
from tests.support.training import NUMBERS, write_episode

IRREGULAR = {
    "score": [0.5, None],
    "operator": [None, "b"],
    "takes": [3, None],
    "recorded": [datetime(2025, 1, 1), datetime(2025, 1, 2)],
    "tags": [["a"], ["b", "c"]],
    "notes": [{"text": None}, {"text": "slow"}],
}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder = tmp_path_factory.mktemp("columns")
    paths = [write_episode(folder / name, 2) for name in ("a.mcap", "b.mcap")]
    return pa.table({"path": paths, "weight": [1.5, 2.5], "goal": [[1, 2], [3, 4]], **IRREGULAR})


def assert_whole(batch):
    assert {name: list(batch[name]) for name in IRREGULAR} == {name: [a, a, b, b] for name, (a, b) in IRREGULAR.items()}
    assert batch["weight"].tolist() == [1.5, 1.5, 2.5, 2.5] and batch["state"].shape == (4, 2)
    assert torch.stack(batch["goal"], 1).tolist() == [[1, 2], [1, 2], [3, 4], [3, 4]]


@pytest.mark.parametrize("options", [{}, {"collate_fn": PooledCollator(), "num_workers": 1}], ids=["plain", "pooled"])
def test_nulls_times_and_uneven_lists_of_the_episode_table_collate(table, options):
    mapped = McapMapDataset(table, NUMBERS, 30)
    for dataset in mapped, McapIterableDataset(table, NUMBERS, 30, shuffle=NoShuffle(), transform=dict):
        assert_whole(next(iter(DataLoader(dataset, 4, **options))))
    assert {name: mapped[3][name] for name in IRREGULAR} == {name: both[1] for name, both in IRREGULAR.items()}


def test_they_pass_through_accelerates_dispatcher(table):
    from accelerate import PartialState
    from accelerate.data_loader import prepare_data_loader

    loader = DataLoader(McapIterableDataset(table, NUMBERS, 30, shuffle=NoShuffle()), 4)
    PartialState(cpu=True)
    try:
        assert_whole(next(iter(prepare_data_loader(loader, torch.device("cpu"), put_on_device=True))))
    finally:
        PartialState._reset_state()


def test_a_column_that_a_transform_fills_in_is_stacked(table):
    dataset = McapMapDataset(table, NUMBERS, 30, transform=lambda sample: sample | {"score": sample["score"] or 0.0})
    assert next(iter(DataLoader(dataset, 4)))["score"].tolist() == [0.5, 0.5, 0, 0]
