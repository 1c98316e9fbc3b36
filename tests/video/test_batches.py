import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import daft_mcap as dm
from daft_mcap import work
from daft_mcap.container import Reader
from daft_mcap.samples.opening import open_sampler, sampling
from daft_mcap.scan.arguments import scan_options
from daft_mcap.scan.episodes import open_catalog
from daft_mcap.storage import StorageOptions
from daft_mcap.video.batches import read_entries
from daft_mcap.video.options import Framing
from tests.support.pictures import numbered, plain_decode
from tests.support.recordings import camera, write


@pytest.fixture(params=[("h264", 0), ("h264", 2), ("png", 0)], ids=str)
def batches(request, tmp_path):
    """Each batch's selections, with the pictures that they should give."""
    codec, bframes = request.param
    packets = numbered(codec, 40, bframes=bframes)
    catalog = open_catalog(write(tmp_path / "a.mcap", camera(packets)), scan_options(StorageOptions()))
    sampler = open_sampler(sampling({"x": dm.VideoField("/camera", offsets=[-5, 0])}, index="/camera"), catalog)
    (episode,) = catalog.episodes
    entries = sampler.resolve(episode, sampler.rows(episode)[:], Reader(episode.recording))["x"]
    frames, parts = plain_decode(codec, packets), [slice(at, at + 3) for at in range(0, 40, 3)]
    expected = np.array([[frames[n - 5 * (n >= 5)], frames[n]] for n in range(40)])
    return list(zip(entries.batches(parts), (expected[part] for part in parts), strict=True))


def check(batch):
    selections, expected = batch
    np.testing.assert_array_equal(read_entries(selections, 2, Framing(), "uint8").clips, expected)


def test_batches_in_any_order_and_on_any_threads_decode_each_packet_once_and_keep_nothing(batches):
    with work.measure() as done, ThreadPoolExecutor(4) as threads:
        list(threads.map(check, [batches[at] for at in np.random.default_rng(0).permutation(len(batches))]))
    assert done["packets"] == done["frames"] == 40
    assert not any(
        reader.kept or reader._decoding for selections, _ in batches for reader in selections[0].readers.values()
    )


def test_a_batch_decodes_no_further_than_it_needs(batches):
    with work.measure() as done:
        check(batches[0])
    assert done["frames"] == 3


def test_a_batch_that_is_run_again_or_in_another_process_gives_the_same_pictures(batches):
    for batch in [*batches, batches[4], pickle.loads(pickle.dumps(batches[5]))]:
        check(batch)
