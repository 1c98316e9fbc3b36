import subprocess
import sys
from pathlib import Path

import daft
import numpy as np
import pyarrow as pa
import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler, RandomSampler, Subset, WeightedRandomSampler

import daft_mcap as dm
from daft_mcap.torch import (
    BlockShuffle,
    McapIterableDataset,
    McapMapDataset,
    NoShuffle,
    PooledCollator,
    SampleManifest,
    SampleShuffle,
)
from daft_mcap.work import measure
from tests.support.cameras import ros_image, topic_of
from tests.support.pictures import numbered
from tests.support.recordings import CAMERA, write
from tests.support.robot_topics import joints, json_topic, ros_topic, trajectory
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
    every_row = SampleManifest.build(mapped, required_fields=[])
    mapped = McapMapDataset(paths, fields, include_times=True, sample_manifest=every_row, **options)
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


@pytest.mark.parametrize(
    ("encoding", "dtype", "channels"),
    [("mono16", "uint16", 1), ("32FC3", "float32", 3), ("8UC2", "uint8", 2), ("16SC1", "int16", 1)],
)
def test_pictures_of_every_type_of_number_keep_their_values_and_collate(tmp_path, encoding, dtype, channels):
    pictures = np.random.default_rng(0).integers(0, 30000, (5, 6, 8, channels)).astype(dtype)
    messages = [ros_image("cdr", one.tobytes(), encoding, 6, 8, one[0].nbytes) for one in pictures]
    path = write(tmp_path / "a.mcap", topic_of("cdr", messages))
    fields = {"raw": dm.VideoField(CAMERA), "past": dm.VideoField(CAMERA, resize=(4, 4), fit="pad", offsets=[-1, 0])}
    assert_all_equal(path, fields, {"raw", "past"}, index=CAMERA)
    for options in {}, {"collate_fn": PooledCollator(), "num_workers": 1}:
        batch = next(iter(DataLoader(McapMapDataset(path, fields, index=CAMERA), 5, **options)))
        np.testing.assert_array_equal(batch["raw"].movedim(1, -1).numpy(), pictures, strict=True)


@pytest.mark.filterwarnings("ignore::daft_mcap.McapWarning")
def test_trajectories_dead_topics_and_lost_chunks_equal_the_rows(tmp_path):
    goals = [(tick(n), trajectory(tick(n), ["a"], [(0, [n]), (1000, [n + 30])])) for n in (3, 33)]
    arm = joints("/arm", [(tick(n), {"a": n}) for n in range(50)])
    path = Path(
        write(tmp_path / "a.mcap", ros_topic("/goal", goals), arm, state_topic(90), chunk_size=600, compression="NONE")
    )
    path.write_bytes(path.read_bytes().replace(b"[20.5, -1.5]", b"[21.5, -1.5]"))
    fields = {
        "goal": dm.TrajectoryField("/goal", offsets=range(3)),
        "both": dm.ConcatField(dm.NumericField("/arm", "position"), FIELDS["state"]),
    }
    assert_all_equal(path, fields, (), rate_hz=30, on_error="skip")
    batch = next(iter(DataLoader(McapMapDataset(path, fields, 30, on_error="skip"), 90)))
    ticks = [number for _, number in batch_keys(batch)]
    assert 20 not in ticks and max(ticks) == 64 and batch["both"][:, 1].tolist() == [n + 0.5 for n in ticks]
    np.testing.assert_allclose(batch["goal"][:, 0, 0][batch["mask:goal"][:, 0]].max(), 63, atol=1e-4)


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


@pytest.mark.parametrize("kind", [McapMapDataset, McapIterableDataset])
def test_a_sample_over_max_row_bytes_is_refused_before_it_is_allocated(tmp_path, kind):
    small = write_episode(tmp_path / "a.mcap", 10, packets=numbered("h264", 10, size=(32, 48)))
    large = write_episode(tmp_path / "b.mcap", 10)
    with pytest.raises(dm.McapError, match=r"a sample of image would take 2\.8 GiB, over max_row_bytes \(1 GiB\)"):
        kind(small, {"image": dm.VideoField(CAMERA, resize=(1000, 1000), offsets=range(1000))}, 30)
    dataset = kind([small, large], FIELDS, 30, max_row_bytes=10_000)
    with measure() as work, pytest.raises(dm.McapError, match="would take 18 KiB, over max_row_bytes") as refused:
        list(DataLoader(dataset, None))
    assert refused.value.path == large and work["frames"] <= 10
    assert len(list(DataLoader(kind([small, large], FIELDS, 30, max_row_bytes=20_000), None))) == 20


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
