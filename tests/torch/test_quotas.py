import copy
import json
import pickle
from collections import Counter
from itertools import islice

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import daft_mcap as dm
from daft_mcap.torch import BlockShuffle, McapIterableDataset, McapMapDataset, NoShuffle, SampleManifest, SampleShuffle
from daft_mcap.work import measure
from tests.support.training import FIELDS, NUMBERS, as_worker, keys, keys_in, shown, tick_of, write_episode

pytestmark = pytest.mark.filterwarnings("ignore:'set_vital' is deprecated", "ignore::daft_mcap.McapWarning")
SHUFFLES = [BlockShuffle(), NoShuffle(), SampleShuffle()]


def rank_of(folder, rank, ranks, fields=FIELDS, **options):
    return McapIterableDataset(folder, fields, 30, rank=rank, world_size=ranks, **options)


@pytest.fixture(scope="module")
def damaged(tmp_path_factory):
    """The folder, and its whole samples. The indexes show none of the damage."""
    folder = tmp_path_factory.mktemp("damaged")
    write_episode(folder / "a.mcap", 61, lost=[11, 21])
    write_episode(folder / "b.mcap", 13)
    return folder, {("a.mcap", n) for n in range(61) if not (11 < n < 20 or 21 < n < 30)} | {
        ("b.mcap", n) for n in range(13)
    }


@settings(max_examples=8, derandomize=True)
@given(st.sampled_from([*SHUFFLES[:2], BlockShuffle(7), BlockShuffle(25)]), st.integers(2, 4), st.integers(1, 3))
def test_ranks_give_as_many_samples_and_none_twice_with_no_manifest(fleet, shuffle, ranks, workers):
    folder, every = fleet
    datasets = [rank_of(folder, rank, ranks, shuffle=shuffle) for rank in range(ranks)]
    with measure() as work:
        shards = [[as_worker(dataset, worker, workers) for worker in range(workers)] for dataset in datasets]
    samples = [sample for rank in shards for shard in rank for sample in shard]
    assert len({tuple(map(len, rank)) for rank in shards}) == 1
    assert len(set(keys(samples))) == len(samples) == len(every) // ranks * ranks == len(datasets[0]) * ranks
    assert all(shown(sample["image"]) == tick_of(sample) for sample in samples)
    # Only a run of consecutive samples that begins inside a GOP has a lead-in to decode.
    runs = [set(keys(shard)) for rank in shards for shard in rank]
    lead_ins = sum(n % 10 for run in runs for name, n in run if (name, n - 1) not in run)
    assert work["frames"] == len(samples) and work["packets"] == len(samples) + lead_ins


@pytest.mark.parametrize("shuffle", SHUFFLES, ids=str)
def test_what_is_left_over_differs_in_each_epoch(fleet, shuffle):
    datasets = [rank_of(fleet[0], rank, 4, NUMBERS, shuffle=shuffle) for rank in range(4)]
    over = [frozenset(fleet[1]).difference(*map(keys, datasets)) for _ in range(2)]
    assert [len(one) for one in over] == [3, 3] and over[0] != over[1]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("shuffle", SHUFFLES, ids=str)
def test_a_rank_that_skips_takes_a_leftover_then_repeats_and_counts_that(damaged, shuffle, workers):
    folder, whole = damaged
    datasets = [rank_of(folder, rank, 3, shuffle=shuffle) for rank in range(3)]
    loaders = [DataLoader(dataset, 5, num_workers=workers) for dataset in datasets]
    batches = [list(loader) for loader in loaders]
    assert [[len(batch["time"]) for batch in rank] for rank in batches] == [[5, 5, 5, 5, 4]] * 3
    assert [len(loader) for loader in loaders] == [5] * 3
    seen = Counter(one for rank in batches for one in keys_in(rank))
    skipped, repeated = (
        sum(getattr(one, name) for one in datasets) for name in ("skipped_samples", "repeated_samples")
    )
    assert seen.keys() <= whole and len(whole - seen.keys()) <= 2 and 14 <= skipped <= 16
    assert skipped - 2 <= repeated and seen.total() - len(seen) <= repeated <= seen.total() - len(whole) + 2


def test_a_leftover_fills_a_skip_before_any_sample_is_repeated(tmp_path):
    path = write_episode(tmp_path / "a.mcap", 21, lost=[8])
    datasets = [rank_of(path, rank, 2, shuffle=NoShuffle()) for rank in range(2)]
    assert [list(map(tick_of, dataset)) for dataset in datasets] == [[*range(1, 9), 10, 0], list(range(11, 21))]
    assert [(one.skipped_samples, one.repeated_samples) for one in datasets] == [(1, 0), (0, 0)]


def test_a_rank_with_no_whole_sample_of_its_own_still_meets_its_quota(tmp_path):
    path = write_episode(tmp_path / "a.mcap", 20, lost=[0])
    dataset = McapIterableDataset(
        path, {"image": dm.VideoField(FIELDS["image"].topic)}, 30, shuffle=NoShuffle(), rank=0, world_size=3
    )
    assert min(map(tick_of, dataset)) >= 10 and dataset.repeated_samples == len(dataset) == 6
    path = write_episode(tmp_path / "b.mcap", 10, lost=[0])
    with pytest.raises(dm.McapError, match="No sample of the dataset has every field"):
        list(rank_of(path, 0, 2))


@pytest.mark.parametrize("shuffle", SHUFFLES[:2], ids=str)
def test_a_rank_resumes_anywhere_in_its_quota(damaged, shuffle):
    dataset = rank_of(damaged[0] / "a.mcap", 0, 2, shuffle=shuffle)
    order, states = [], []
    for sample in dataset:
        order += keys([sample])
        states.append(json.loads(json.dumps(dataset.state_dict())))
    assert dataset.repeated_samples > 1
    for count, state in list(enumerate(states, 1))[::-3]:
        dataset.load_state_dict(state)
        assert keys(dataset) == order[count:]


def test_a_worker_that_had_not_begun_follows_its_rank_to_another_number_of_ranks(fleet):
    manifest = SampleManifest.build(McapMapDataset(fleet[0], NUMBERS, 30))

    def loader(rank, ranks):
        return StatefulDataLoader(rank_of(fleet[0], rank, ranks, NUMBERS, sample_manifest=manifest), 8, num_workers=2)

    before = [loader(rank, 2) for rank in range(2)]
    seen = [one for rank in before for one in keys_in(islice(rank, 1))]
    (second := loader(0, 1)).load_state_dict(before[0].state_dict())
    seen += keys_in(second)
    assert len(set(seen)) == len(seen) == len(fleet[1]) - 1


@pytest.mark.parametrize(
    ("context", "persistent"), [(None, False), ("fork", False), ("fork", True), ("spawn", False), ("spawn", True)]
)
def test_each_pass_has_a_new_order_without_set_epoch(fleet, context, persistent):
    def orders(dataset, context, epochs):
        options = {"multiprocessing_context": context, "num_workers": 2 if context else 0}
        loader = DataLoader(dataset, 8, persistent_workers=persistent, **options)
        for epoch in epochs:
            # Then the workers of every pass have the same seeds.
            torch.manual_seed(0)
            if epoch is not None:
                dataset.set_epoch(epoch)
            yield keys_in(loader)

    path = f"{fleet[0]}/ep3.mcap"
    passes = list(orders(rank_of(path, 1, 2, NUMBERS), context, [None, None]))
    fixed = list(orders(rank_of(path, 1, 2, NUMBERS), context and "fork", [0, 1, None]))
    assert passes[0] != passes[1] and fixed == [*passes, passes[1]]


def test_a_pass_that_is_abandoned_or_has_other_workers_counts_as_one(fleet):
    dataset, fixed = (McapIterableDataset(f"{fleet[0]}/ep3.mcap", NUMBERS, 30) for _ in range(2))
    next(iter(DataLoader(dataset, 8, num_workers=1)))
    for epoch, workers in enumerate([2, 0, 1], 1):
        fixed.set_epoch(epoch)
        assert keys_in(DataLoader(dataset, 8, num_workers=workers)) == keys_in(
            DataLoader(fixed, 8, num_workers=workers)
        )


def test_two_loaders_at_once_each_give_every_sample_once(fleet):
    dataset = McapIterableDataset(f"{fleet[0]}/ep3.mcap", NUMBERS, 30)
    for batches in [iter(DataLoader(dataset, 8, num_workers=2)) for _ in range(2)]:
        assert sorted(keys_in(batches)) == fleet[1][-61:]


def test_copies_and_forked_ranks_count_their_own_passes(fleet):
    dataset = McapIterableDataset(f"{fleet[0]}/ep3.mcap", NUMBERS, 30)
    first = keys(dataset)
    context = torch.multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    for _ in range(2):
        (rank := context.Process(target=lambda: results.put(keys(dataset)))).start()
        rank.join()
    others = [results.get(), results.get(), keys(copy.deepcopy(dataset)), keys(pickle.loads(pickle.dumps(dataset)))]
    assert others == [keys(dataset)] * 4 and first != others[0]


@pytest.mark.parametrize("stateful", [False, True])
def test_after_a_resumed_epoch_comes_the_next(fleet, stateful):
    def loader():
        dataset = McapIterableDataset(f"{fleet[0]}/ep3.mcap", NUMBERS, 30)
        return (StatefulDataLoader if stateful else DataLoader)(dataset, 8, num_workers=2 if stateful else 1)

    whole, resumed = loader(), loader()
    epochs = [keys_in(whole) for _ in range(3)]
    begun = loader() if stateful else DataLoader(loader().dataset, 8)
    keys_in(begun)
    seen = keys_in(islice(begun, 3))
    saver, taker = (begun, resumed) if stateful else (begun.dataset, resumed.dataset)
    taker.load_state_dict(saver.state_dict())
    assert [seen + keys_in(resumed), keys_in(resumed)] == epochs[1:]
