import copy
import pickle

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import daft_mcap as dm
from daft_mcap.runtime import buffers
from daft_mcap.torch import McapIterableDataset, PooledCollator, Yuv420Collator
from tests.support.recordings import CAMERA

SAMPLES = [
    {"big": torch.full((40_000,), float(n)), "half": torch.full((80_000,), n, dtype=torch.bfloat16), "n": n}
    for n in range(79)
]


def is_right(batch, name="big"):
    return type(batch[name]) is torch.Tensor and bool((batch[name] == batch["n"][:, None]).all())


@pytest.mark.parametrize("workers", [0, 2])
def test_batches_share_a_few_buffers_and_one_that_is_kept_is_never_overwritten(workers):
    loader = DataLoader(SAMPLES, 2, num_workers=workers, collate_fn=PooledCollator())
    for _ in range(2):
        kept, addresses = [], set()
        for number, batch in enumerate(loader):
            assert is_right(batch) and is_right(batch, "half") and batch["half"].dtype == torch.bfloat16
            addresses.add(batch["big"].data_ptr())
            if number % 10 == 0:
                kept.append((int(batch["n"][1]), batch["big"][1, 5:] if number % 20 else batch["big"].numpy()[1]))
        assert len(kept) == 4 and all((values == n).all() for n, values in kept)
        assert not workers or len(addresses) <= 24


def test_a_full_pool_falls_back_to_fresh_memory():
    batches = list(DataLoader(SAMPLES, 2, num_workers=1, collate_fn=PooledCollator(max_pool_bytes=1 << 20)))
    assert len(batches) == 40 and all(map(is_right, batches))


def test_a_collator_may_wrap_it_and_send_views_and_copies():
    pooled = PooledCollator()

    def collate(samples):
        batch = pooled(samples)
        copies = {"deep": copy.deepcopy(batch["half"]), "pickled": pickle.loads(pickle.dumps(batch["half"]))}
        return {"n": batch["n"], "view": batch["big"][:, :9], "big": batch["big"].add_(0), **copies}

    kept = [batch | {"big": is_right(batch)} for batch in DataLoader(SAMPLES, 2, num_workers=1, collate_fn=collate)]
    assert all(batch["big"] and all(is_right(batch, name) for name in ("view", "deep", "pickled")) for batch in kept)


def test_it_gives_the_batches_of_the_plain_collator(fleet):
    fields = {name: dm.VideoField(CAMERA, resize=(160, 160), output_format=name) for name in ("rgb24", "yuv420p")}
    dataset = McapIterableDataset(f"{fleet[0]}/ep3.mcap", fields, 30)
    dataset.set_epoch(0)
    plain = list(DataLoader(dataset, 8, collate_fn=Yuv420Collator()))
    for batch, expected in zip(DataLoader(dataset, 8, num_workers=1, collate_fn=PooledCollator()), plain, strict=True):
        assert batch["path"] == expected["path"]
        for name in ("rgb24", "mask:rgb24", "time"):
            assert type(batch[name]) is torch.Tensor
            torch.testing.assert_close(batch[name], expected[name], rtol=0, atol=0)
        assert torch.equal(batch["yuv420p"].to_rgb(), expected["yuv420p"].to_rgb())


def test_a_pictures_memory_is_reused_only_when_its_last_view_is_gone():
    picture = buffers.empty((3, 301, 300), "uint8")
    address, view = picture.ctypes.data, torch.from_numpy(picture[1:].reshape(2, -1))[1]
    del picture
    other = buffers.empty((3, 301, 300), "uint8")
    assert not np.shares_memory(other, view.numpy())
    del view
    assert buffers.empty((3, 301, 300), "uint8").ctypes.data == address
