import hashlib
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daft_mcap.torch.sharding.blocks import block_bounds, moved_to_keyframes
from daft_mcap.torch.sharding.layout import BlockLayout
from daft_mcap.torch.sharding.order import SampleOrder
from daft_mcap.torch.sharding.partition import Quota, WorkerRank
from daft_mcap.torch.sharding.plan import plan_epoch
from daft_mcap.torch.sharding.progress import Progress

KINDS = ["BlockShuffle", "SampleShuffle", "NoShuffle"]
sizes = st.lists(st.integers(0, 60), min_size=1, max_size=5)
layouts = st.builds(BlockLayout, st.sampled_from(KINDS), st.integers(1, 25), st.integers(1, 9), st.integers(1, 9))


def order_of(counts, layout, worker, on_manifest, epoch=0, quota=None, earlier=()):
    """Plays the cycles one sample at a time."""
    episodes = np.cumsum([0, *counts])
    progress = Progress("", layout, worker, 0, epoch, quota, list(earlier))
    plan = plan_epoch(episodes, np.arange(0, episodes[-1], 3) if on_manifest else None, progress)
    queues = [
        [sample for block in plan.blocks(queue, 0, 0) for sample in range(block.first, block.stop)]
        for queue in range(len(plan.interleave.queues))
    ]
    samples, number = [], 0
    while any(queues):
        samples += [queues[queue].pop(0) for queue in plan.interleave.cycle(number) if queues[queue]]
        number += 1
    return samples


@settings(max_examples=80)
@given(
    sizes,
    layouts,
    st.booleans(),
    st.sampled_from([None, Quota(4)]),
    st.integers(0, 50),
    st.integers(1, 5),
    st.integers(1, 4),
)
def test_each_sample_is_in_one_shard_for_any_ranks_and_workers(
    counts, layout, on_manifest, quota, epoch, ranks, workers
):
    orders = [
        [
            order_of(counts, layout, WorkerRank(rank, ranks, one, workers), on_manifest, epoch, quota)
            for one in range(workers)
        ]
        for rank in range(ranks)
    ]
    samples, total, equal = (
        [one for rank in orders for order in rank for one in order],
        sum(counts),
        on_manifest or quota,
    )
    assert len(set(samples)) == len(samples) == total - (total % ranks if equal else 0)
    assert set(samples) <= set(range(total))
    assert not equal or len({tuple(map(len, rank)) for rank in orders}) == 1


@settings(max_examples=60)
@given(sizes, layouts, st.integers(0, 50), st.lists(st.integers(1, 4), min_size=2, max_size=4), st.data())
def test_an_epoch_that_changes_ranks_again_and_again_gives_what_is_left_once(counts, layout, epoch, stages, data):
    earlier, left = [], None
    for ranks in stages:
        orders = [
            order_of(counts, layout, WorkerRank(rank, ranks, 1, 2), True, epoch, None, earlier) for rank in range(ranks)
        ]
        samples = [sample for order in orders for sample in order]
        assert len({len(order) for order in orders}) == 1 and len(set(samples)) == len(samples)
        assert left is None or (set(samples) <= left and len(left) - len(samples) == len(left) % ranks)
        consumed = data.draw(st.integers(0, len(orders[0])))
        left = {sample for order in orders for sample in order[consumed:]}
        earlier.append([ranks, consumed])


@pytest.mark.parametrize("kind", KINDS)
def test_the_samples_that_equal_steps_leave_over_change_each_epoch(kind):
    over, layout = [], BlockLayout(kind, 10, 4, 4)
    for epoch in range(4):
        orders = (order_of([500, 503], layout, WorkerRank(rank, 4), True, epoch) for rank in range(4))
        over += set(range(1003)).difference(*orders)
    assert len(over) == len(set(over)) == 12


@settings(max_examples=80)
@given(st.integers(0, 300), st.integers(1, 4), st.integers(1, 4), st.integers(1, 9), st.integers(0, 9))
def test_under_a_quota_every_rank_has_the_same_batches_and_only_its_last_is_short(count, ranks, workers, size, epoch):
    shards = [
        [Quota(size).shard(count, WorkerRank(r, ranks, w, workers), epoch) for w in range(workers)]
        for r in range(ranks)
    ]
    positions = [p for rank in shards for shard in rank for span in shard.spans.tolist() for p in range(*span)]
    assert len(set(positions)) == len(positions) == count - count % ranks
    whole, rest = divmod(count // ranks, size)
    for rank in shards:
        in_turn = [min(len(shard) - at, size) for at in range(0, count, size) for shard in rank if at < len(shard)]
        assert in_turn == [size] * whole + [rest] * (rest > 0)


def test_blocks_never_cross_an_episode_and_move_only_to_a_keyframe_of_their_own():
    episodes = np.array([0, 25, 25, 60])
    bounds = block_bounds(episodes, 10)
    assert bounds.tolist() == [0, 10, 20, 25, 35, 45, 55, 60]
    assert moved_to_keyframes(bounds, episodes, np.array([8, 24, 40]), 12).tolist() == [0, 8, 25, 35, 40, 55, 60]


def test_a_fleets_blocks_are_in_the_released_order_and_take_a_few_bytes_each():
    episodes, layout = np.arange(20_001) * 1790, BlockLayout("BlockShuffle", 120, 1, 1)
    bounds = block_bounds(episodes, 120)
    count = len(bounds) - 1
    tracemalloc.start()
    plan = plan_epoch(episodes, None, Progress("", layout, WorkerRank(), 3, 5))
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 6 * count and peak < 20 * count
    noise = np.frombuffer(hashlib.shake_128(b"('blocks', 3, 5)").digest(8 * count), "<u8")
    order = np.argsort(noise, kind="stable")
    assert np.array_equal(plan.order.runs(0, episodes[-1]), np.stack([bounds[order], bounds[order + 1]], 1))


def test_a_sample_shuffle_leaves_no_trace_of_the_order():
    order = SampleOrder(5000, (0, 0))
    samples = np.array([order.block(position)[0] for position in range(5000)])
    assert sorted(samples) == list(range(5000))
    assert abs(np.corrcoef(samples, np.arange(5000))[0, 1]) < 0.05
    assert abs(np.corrcoef(samples[1:], samples[:-1])[0, 1]) < 0.05
