import io
import json
from itertools import islice
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import daft_mcap as dm
from daft_mcap.torch import BlockShuffle, McapIterableDataset, McapMapDataset, NoShuffle, SampleManifest, SampleShuffle
from daft_mcap.work import measure
from tests.support.training import FIELDS, NUMBERS, keys, keys_in, write_episode

pytestmark = pytest.mark.filterwarnings("ignore:'set_vital' is deprecated", "ignore::daft_mcap.McapWarning")
BLOCKS = BlockShuffle(block_size=14, buffer_size=70, min_fill=28)
STORED = Path(__file__).parents[1] / "stored" / "training_1"


def through_a_file(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.fixture(scope="module")
def manifest(fleet):
    return SampleManifest.build(McapMapDataset(fleet[0], FIELDS, 30))


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize("shuffle", [BLOCKS, SampleShuffle(), NoShuffle()], ids=str)
def test_a_resumed_epoch_gives_the_same_remaining_samples_in_order(tmp_path, shuffle, listed):
    paths = [write_episode(tmp_path / "a.mcap", 42, lost=[17]), write_episode(tmp_path / "b.mcap", 15)]
    manifest = SampleManifest.build(McapMapDataset(paths, FIELDS, 30)) if listed else None
    dataset = McapIterableDataset(paths, FIELDS, 30, shuffle=shuffle, sample_manifest=manifest)
    dataset.set_epoch(3)
    states, order = [dataset.state_dict()], []
    for sample in dataset:
        order += keys([sample])
        states.append(json.loads(json.dumps(dataset.state_dict())))
    for consumed in (0, 1, 23, 40, len(order) - 1, len(order)):
        resumed = McapIterableDataset(paths, FIELDS, 30, shuffle=shuffle, sample_manifest=manifest)
        resumed.load_state_dict(states[consumed])
        assert keys(resumed) == order[consumed:]
    dataset.set_epoch(4)
    assert keys(resumed) == keys(dataset)
    resumed.load_state_dict(states[23])
    resumed.set_epoch(4)
    assert sorted(keys(resumed)) == sorted(order)


def test_resuming_decodes_only_what_is_left_and_the_lead_in_of_the_open_blocks(fleet):
    dataset = McapIterableDataset(fleet[0], FIELDS, 30, shuffle=BLOCKS)
    assert len(list(islice(dataset, 230))) == 230
    dataset.load_state_dict(dataset.state_dict())
    with measure() as work:
        assert len(list(dataset)) == 53
    assert work["frames"] == 53 and work["packets"] < 53 + 5 * 10


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
def test_a_stateful_loader_resumes_twice_and_goes_on_to_the_next_epoch(fleet, workers, persistent):
    def loader(epoch, state=None):
        dataset = McapIterableDataset(fleet[0], FIELDS, 30, shuffle=BLOCKS)
        made = StatefulDataLoader(dataset, 16, num_workers=workers, persistent_workers=persistent)
        made.load_state_dict(through_a_file(state or {}))
        dataset.set_epoch(epoch)
        return made

    whole = keys_in(loader(2))
    first = loader(2)
    order = keys_in(islice(first, 3))
    second = loader(2, first.state_dict())
    order += keys_in(islice(second, 13))
    third = loader(2, second.state_dict())
    assert order + keys_in(third) == whole
    third.dataset.set_epoch(3)
    assert keys_in(third) == keys_in(loader(3, third.state_dict())) != whole


@pytest.mark.parametrize(("workers", "stages"), [(0, (3, 2, 4)), (2, (2, 3))])
def test_on_a_manifest_a_job_resumes_on_other_numbers_of_ranks(fleet, manifest, workers, stages):
    state, seen = {}, []
    for stage, ranks in enumerate(stages, 1):
        steps = []
        for rank in range(ranks):
            options = {"shuffle": BLOCKS, "sample_manifest": manifest, "rank": rank, "world_size": ranks}
            loader = StatefulDataLoader(McapIterableDataset(fleet[0], FIELDS, 30, **options), 8, num_workers=workers)
            loader.load_state_dict(through_a_file(state))
            batches = list(islice(loader, 3 if stage < len(stages) else None))
            steps.append([len(batch["time"]) for batch in batches])
            seen += keys_in(batches)
        state = loader.state_dict()
        assert steps == [steps[0]] * ranks
    assert len(seen) == len(set(seen)) >= len(fleet[1]) - max(workers, 1) * sum(ranks - 1 for ranks in stages)


def test_a_state_that_does_not_fit_is_refused(fleet, manifest):
    def dataset(rate_hz=30, **options):
        return McapIterableDataset(fleet[0], FIELDS, rate_hz, **{"shuffle": BLOCKS} | options)

    next(iter(begun := dataset()))
    state = begun.state_dict()
    for other, text in [
        (dataset(10), "other samples"),
        (dataset(sample_manifest=manifest), "other samples"),
        (dataset(seed=1), "saved with seed=0"),
        (dataset(shuffle=NoShuffle()), "BlockShuffle, but"),
        (dataset(rank=0, world_size=2), "rank 0 of 1, but this is rank 0 of 2.*sample_manifest"),
    ]:
        with pytest.raises(dm.McapError, match=text):
            other.load_state_dict(state)
            iter(other)
    begun.load_state_dict(state)
    with pytest.raises(dm.McapError, match="StatefulDataLoader, with the same num_workers"):
        list(DataLoader(begun, num_workers=2))
    with pytest.raises(dm.McapError, match=r"format 3, .* Upgrade"):
        begun.load_state_dict(state | {"version": 3})
    with pytest.raises(ValueError, match="A loader's state goes to the loader"):
        begun.load_state_dict(StatefulDataLoader(dataset()).state_dict())


def test_a_dataset_that_plain_workers_read_does_not_pretend_to_know_its_state(fleet):
    dataset = McapIterableDataset(fleet[0], NUMBERS, 30, shuffle=NoShuffle())
    next(iter(DataLoader(dataset, num_workers=1)))
    with pytest.raises(dm.McapError, match="only they know how far"):
        dataset.state_dict()


@pytest.mark.parametrize("case", range(4))
def test_stored_states_and_manifests_of_format_1_give_the_same_samples(case):
    stored = json.loads((STORED / "states.json").read_text())[case]
    dataset = McapIterableDataset(
        STORED,
        FIELDS,
        30,
        shuffle={"BlockShuffle": BlockShuffle(), "SampleShuffle": SampleShuffle()}[stored["state"]["layout"]["kind"]],
        sample_manifest=SampleManifest.load(STORED / "samples.parquet") if stored["manifest"] else None,
        rank=0,
        world_size=stored["resumed_on"],
    )
    dataset.load_state_dict(stored["state"])
    assert [f"{name} {number}" for name, number in keys(dataset)] == stored["remaining"]
