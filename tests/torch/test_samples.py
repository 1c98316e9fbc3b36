import subprocess
import sys

import daft
import numpy as np
import pyarrow as pa
import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler, RandomSampler, Subset, WeightedRandomSampler

import daft_mcap as dm
from daft_mcap.torch import BlockShuffle, McapIterableDataset, McapMapDataset, NoShuffle, SampleShuffle
from daft_mcap.work import measure
from tests.support.cameras import ros_image, topic_of
from tests.support.pictures import numbered
from tests.support.recordings import CAMERA, write
from tests.support.robot_topics import json_topic
from tests.support.training import (
    FIELDS,
    NUMBERS,
    STATE,
    assert_equal_to_row,
    batch_keys,
    camera_topic,
    key,
    keys,
    shown,
    state_topic,
    tick,
    tick_of,
    write_episode,
)

RICH = {
    "image": dm.VideoField(CAMERA),
    "history": dm.VideoField(CAMERA, resize=(40, 40), fit="pad", offsets=[-4, -2, 0], match="nearest"),
    "state": dm.NumericField(STATE, "position", match="linear", dtype="float64"),
    "actions": dm.NumericField(STATE, "position", offsets_s=[0, 0.1, 0.2]),
    "label": dm.CustomField(STATE, lambda message: f"at {message['position'][0]}", str),
}


def assert_all_equal(paths, fields, cameras, **options):
    rows = dm.read_samples(paths, fields, include_times=True, **options).to_pylist()
    mapped = McapMapDataset(paths, fields, include_times=True, **options)
    assert len(mapped) == len(rows) > 0
    order = np.random.default_rng(0).permutation(len(rows))
    for number, sample in zip(order, mapped.__getitems__(order), strict=True):
        assert_equal_to_row(sample, rows[number], cameras)
    whole = [row for row in rows if all(row[name] is not None for name in fields)]
    shuffle = BlockShuffle(block_size=7)
    samples = McapIterableDataset(paths, fields, shuffle=shuffle, include_times=True, **options)
    for sample, row in zip(sorted(samples, key=lambda one: (one["path"], one["time"])), whole, strict=True):
        assert_equal_to_row(sample, row, cameras)


@pytest.mark.filterwarnings("ignore::daft_mcap.McapWarning")
@pytest.mark.parametrize(
    "options",
    [
        {"rate_hz": 30},
        {"rate_hz": 47},
        {"rate_hz": 0.7},
        {"index": CAMERA},
        {"rate_hz": 10, "window": dm.WindowSpec(0.8, stride_s=0.3)},
        {"rate_hz": 10, "time_range": (tick(13), tick(44))},
    ],
    ids=str,
)
def test_samples_equal_the_rows_of_read_samples(tmp_path, options):
    paths = [write_episode(tmp_path / "a.mcap", 64, lost=[23]), write_episode(tmp_path / "b.mcap", 50, bframes=2)]
    assert_all_equal(paths, RICH, {"image", "history"}, **options)


@pytest.mark.parametrize("codec", ["jpeg", "png", "h265", "vp9", "av1"])
def test_samples_of_every_codec_equal_the_rows(tmp_path, codec):
    path = write_episode(tmp_path / "a.mcap", 25, packets=numbered(codec, 25))
    assert_all_equal(path, {name: RICH[name] for name in ("image", "history")}, {"image", "history"}, rate_hz=30)


def test_open_gops_and_two_cameras_on_one_topic_equal_the_rows(tmp_path):
    path = write_episode(tmp_path / "a.mcap", 40, packets=numbered("h264", 40, 10, 2, "open-gop=1"))
    other = camera_topic(numbered("h264", 30, first=500))
    other.messages = [(time + 10_000_000, *rest) for time, *rest in other.messages]
    both = write(tmp_path / "b.mcap", camera_topic(numbered("h264", 30)), other)
    assert_all_equal([path, both], {"image": FIELDS["image"]}, {"image"}, index=CAMERA)


def test_depth_keeps_its_values_and_has_no_yuv(tmp_path):
    depths = np.random.default_rng(0).integers(0, 65536, (5, 6, 8), np.uint16)
    path = write(
        tmp_path / "a.mcap", topic_of("cdr", [ros_image("cdr", d.tobytes(), "16UC1", 6, 8, 16) for d in depths])
    )
    samples = McapIterableDataset(path, {"depth": dm.VideoField(CAMERA)}, index=CAMERA, shuffle=NoShuffle())
    np.testing.assert_array_equal(next(iter(DataLoader(samples, 5)))["depth"].numpy(), depths[:, None], strict=True)
    with pytest.raises(ValueError, match="'depth' is uint16 depth"):
        McapMapDataset(path, {"depth": dm.VideoField(CAMERA, output_format="yuv420p")}, 30)


def test_a_table_curated_in_daft_trains_as_it_is(fleet):
    folder, _ = fleet
    table = daft.from_pydict(
        {
            "path": [f"{folder}/ep1.mcap", f"{folder}/ep1.mcap", f"{folder}/ep0.mcap"],
            "start_time": [tick(13), tick(75), None],
            "end_time": [tick(40), tick(99), None],
            "task": ["pour", "wipe", "fail"],
        }
    ).where(daft.col("task") != "fail")
    assert_all_equal(table, RICH, {"image", "history"}, rate_hz=30)
    with pytest.raises(ValueError, match="has a column 'task'"):
        McapMapDataset(table, {"task": FIELDS["state"]}, 30)


def test_the_map_dataset_works_with_every_standard_sampler(fleet):
    folder, every = fleet
    dataset = McapMapDataset(folder, FIELDS, 30)
    samplers = [
        RandomSampler(dataset, num_samples=40, generator=torch.Generator().manual_seed(0)),
        WeightedRandomSampler([1.0] * 5 + [0.0] * (len(dataset) - 5), 20),
        DistributedSampler(dataset, 7, 3),
    ]
    for sampler in samplers:
        order = list(sampler)
        batches = list(DataLoader(dataset, 16, sampler=order))
        assert [one for batch in batches for one in batch_keys(batch)] == [every[number] for number in order]
        assert [shown(image) for batch in batches for image in batch["image"]] == [every[n][1] for n in order]
    assert batch_keys(next(iter(DataLoader(Subset(dataset, [200, 3]), 2)))) == [every[200], every[3]]
    assert (key(dataset[-1]), key(dataset[torch.tensor(5)]), dataset.__getitems__([])) == (every[-1], every[5], [])
    with pytest.raises(IndexError, match="no sample 283: the dataset has 283"):
        dataset[283]


def test_a_batch_decodes_the_samples_of_one_gop_in_one_pass(fleet):
    dataset = McapMapDataset(fleet[0], FIELDS, 30)
    with measure() as work:
        dataset.__getitems__([18, 95 + 113, 12, 15, 95 + 111])
    assert (work["seeks"], work["packets"], work["frames"]) == (2, 9 + 4, 5)


@pytest.mark.parametrize("shuffle", [NoShuffle(), SampleShuffle()], ids=str)
def test_a_transform_may_change_its_sample_in_place(fleet, shuffle):
    def spoil(sample):
        seen = shown(sample["image"]), float(sample["state"][0]), bool(sample["mask:state"])
        for name in ("image", "state", "mask:state"):
            sample[name].zero_()
        return seen

    samples = McapIterableDataset(f"{fleet[0]}/ep2.mcap", FIELDS, 90, shuffle=shuffle, transform=spoil)
    assert sorted(samples) == [(n // 3, n // 3 + 0.5, True) for n in range(19)]


def test_values_of_varying_size_come_one_tensor_each_and_an_empty_one_is_not_missing(tmp_path):
    clouds = [[0.5, 1.5], [], [2.5, 3.5, 4.5], [5.5]]
    path = write(tmp_path / "a.mcap", json_topic("/cloud", [(tick(n), {"x": x}) for n, x in enumerate(clouds)]))
    fields = {
        "numeric": dm.NumericField("/cloud", "x"),
        "arrow": dm.CustomField("/cloud", lambda message: message["x"], pa.list_(pa.float32())),
        "daft": dm.CustomField("/cloud", lambda message: message["x"], daft.DataType.tensor(daft.DataType.float32())),
        "pair": dm.CustomField("/cloud", lambda message: message["x"], "float32", offsets=[-1, 0]),
        "count": dm.CustomField("/cloud", lambda message: len(message["x"]), int, offsets=[-1, 0]),
    }
    samples = list(McapIterableDataset(path, fields, 30, shuffle=NoShuffle(), max_consecutive_skipped_samples=0))
    for name in ("numeric", "arrow", "daft"):
        assert [(one[name].dtype, one[name].tolist()) for one in samples] == [(torch.float32, x) for x in clouds]
    assert [part.tolist() for part in samples[2]["pair"]] == clouds[1:3]
    assert (samples[2]["count"].dtype, samples[2]["count"].tolist()) == (torch.int64, [0, 3])
    with pytest.raises(TypeError, match="'x' gave a value that is not of its dtype, int64"):
        McapMapDataset(path, {"x": dm.CustomField("/cloud", lambda message: message["x"], int)}, 30)[0]


def test_an_exception_in_a_custom_field_reaches_the_training_loop(fleet):
    with pytest.raises(KeyError, match="speed"):
        list(McapIterableDataset(fleet[0], {"x": dm.CustomField(STATE, lambda message: message["speed"], float)}, 30))


def test_a_change_of_size_is_an_error_that_suggests_resize(tmp_path):
    path = write_episode(tmp_path / "a.mcap", 20, packets=numbered("h264", 10) + numbered("h264", 10, size=(32, 48)))
    with pytest.raises(dm.McapError, match=r"changes size.*resize=\(64, 96\)"):
        list(McapIterableDataset(path, FIELDS, 30))


def test_a_field_that_cannot_be_resolved_is_none_in_the_map_dataset(tmp_path):
    paths = [write_episode(tmp_path / "a.mcap", 3), write(tmp_path / "b.mcap", state_topic(3))]
    sample = McapMapDataset(paths, FIELDS, 30)[4]
    assert (sample["image"], bool(sample["mask:image"]), tick_of(sample), sample["state"][0]) == (None, False, 1, 1.5)


def test_a_dataset_with_no_sample_is_empty(fleet):
    options = {"rate_hz": 30, "time_range": (0, 1)}
    assert keys(McapIterableDataset(fleet[0], FIELDS, **options)) == []
    assert len(McapMapDataset(fleet[0], FIELDS, **options)) == 0


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"shuffle": True}, TypeError, "shuffle must be BlockShuffle"),
        ({"shuffle": BlockShuffle}, TypeError, "shuffle must be BlockShuffle"),
        ({"seed": -1}, ValueError, "seed must be at least 0"),
        ({"transform": "flip"}, TypeError, "transform must be a function"),
        ({"sample_manifest": "samples.parquet"}, TypeError, "SampleManifest.load"),
        ({"max_consecutive_skipped_samples": 1.5}, TypeError, "must be a whole number"),
        ({"rank": 1}, ValueError, "both rank and world_size"),
        ({"rank": 2, "world_size": 2}, ValueError, "below world_size"),
    ],
)
def test_a_bad_argument_is_refused_before_anything_is_read(options, error, text):
    with pytest.raises(error, match=text):
        McapIterableDataset("absent.mcap", NUMBERS, 30, **options)


def test_block_shuffle_checks_its_numbers():
    with pytest.raises(ValueError, match="block_size must be at least 1"):
        BlockShuffle(0)
    with pytest.raises(ValueError, match=r"min_fill \(9\) is over buffer_size \(8\)"):
        BlockShuffle(buffer_size=8, min_fill=9)


def test_training_does_not_import_daft(fleet):
    script = (
        "import sys, daft_mcap as dm, daft_mcap.torch as t;"
        f"d = t.McapIterableDataset({fleet[0]!r}, {{'x': dm.VideoField({CAMERA!r})}}, 30);"
        "print(len(list(d)), len(t.SampleManifest.build(d)), 'daft' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["283", "283", "False"]
