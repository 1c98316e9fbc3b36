from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daft_mcap.torch.sharding.order import BlockOrder, SampleOrder, block_bounds, moved_to_keyframes
from daft_mcap.torch.sharding.partition import Quota, Sharding, WorkerRank


def deal_of(counts, size, kind, strands, head_start, equal, epoch=0):
    episodes = np.cumsum([0, *counts])
    total = int(episodes[-1])
    order = (
        SampleOrder(total, (0, epoch))
        if kind == "sample"
        else BlockOrder.of(block_bounds(episodes, size), (0, epoch) if kind == "block" else None)
    )
    return Sharding(order, total, strands, head_start, equal, 0, epoch)


def drawn(deal, seat, earlier=()):
    """Plays the rounds one draw at a time."""
    rounds = deal.rounds(seat, earlier)
    queues = [[deal.order.block(p)[0] for span in one.spans.tolist() for p in range(*span)] for one in rounds.strands]
    samples, number = [], 0
    while any(queues):
        samples += [queues[strand].pop(0) for strand in rounds.turns(number) if queues[strand]]
        number += 1
    return samples


deals = st.builds(
    deal_of,
    st.lists(st.integers(0, 60), min_size=1, max_size=5),
    st.integers(1, 25),
    st.sampled_from(["block", "sample", "none"]),
    st.integers(1, 9),
    st.integers(1, 9),
    st.booleans(),
    st.integers(0, 50),
)


@settings(max_examples=80)
@given(deals, st.integers(1, 5), st.integers(1, 4))
def test_each_sample_is_dealt_once_for_any_ranks_and_workers(deal, ranks, workers):
    seats = [[drawn(deal, WorkerRank(rank, ranks, one, workers)) for one in range(workers)] for rank in range(ranks)]
    samples = [sample for rank in seats for worker in rank for sample in worker]
    assert len(set(samples)) == len(samples) == deal.count - (deal.count % ranks if deal.equal else 0)
    assert set(samples) <= set(range(deal.count))
    assert not deal.equal or len({tuple(map(len, rank)) for rank in seats}) == 1


@settings(max_examples=60)
@given(
    deals.map(lambda deal: replace(deal, equal=True)), st.lists(st.integers(1, 4), min_size=2, max_size=4), st.data()
)
def test_an_epoch_that_changes_ranks_again_and_again_deals_what_is_left_once(deal, stages, data):
    earlier, left = [], None
    for ranks in stages:
        orders = [drawn(deal, WorkerRank(rank, ranks, 1, 2), earlier) for rank in range(ranks)]
        samples = [sample for order in orders for sample in order]
        assert len({len(order) for order in orders}) == 1 and len(set(samples)) == len(samples)
        assert left is None or (set(samples) <= left and len(left) - len(samples) == len(left) % ranks)
        draws = data.draw(st.integers(0, len(orders[0])))
        left = {sample for order in orders for sample in order[draws:]}
        earlier.append([ranks, draws])


@pytest.mark.parametrize("kind", ["block", "sample", "none"])
def test_the_samples_that_equal_steps_leave_over_change_each_epoch(kind):
    over = []
    for epoch in range(4):
        deal = deal_of([500, 503], 10, kind, 4, 4, True, epoch)
        over += set(range(1003)).difference(*(drawn(deal, WorkerRank(rank, 4, 0, 1)) for rank in range(4)))
    assert len(over) == len(set(over)) == 12


@settings(max_examples=80)
@given(st.integers(0, 300), st.integers(1, 4), st.integers(1, 4), st.integers(1, 9), st.integers(0, 9))
def test_under_a_quota_every_rank_has_the_same_batches_and_only_its_last_is_short(count, ranks, workers, size, epoch):
    shares = [
        [Quota(size).share(count, WorkerRank(r, ranks, w, workers), epoch) for w in range(workers)]
        for r in range(ranks)
    ]
    positions = [p for rank in shares for share in rank for span in share.spans.tolist() for p in range(*span)]
    assert len(set(positions)) == len(positions) == count - count % ranks
    whole, rest = divmod(count // ranks, size)
    for rank in shares:
        in_turn = [min(len(share) - at, size) for at in range(0, count, size) for share in rank if at < len(share)]
        assert in_turn == [size] * whole + [rest] * (rest > 0)


def test_blocks_never_cross_an_episode_and_move_only_to_a_keyframe_of_their_own():
    episodes = np.array([0, 25, 25, 60])
    bounds = block_bounds(episodes, 10)
    assert bounds.tolist() == [0, 10, 20, 25, 35, 45, 55, 60]
    assert moved_to_keyframes(bounds, episodes, np.array([8, 24, 40]), 12).tolist() == [0, 8, 25, 35, 40, 55, 60]


def test_a_sample_shuffle_leaves_no_trace_of_the_order():
    order = SampleOrder(5000, (0, 0))
    samples = np.array([order.block(position)[0] for position in range(5000)])
    assert sorted(samples) == list(range(5000))
    assert abs(np.corrcoef(samples, np.arange(5000))[0, 1]) < 0.05
    assert abs(np.corrcoef(samples[1:], samples[:-1])[0, 1]) < 0.05
