import pickle

import av
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import daft_mcap as dm
from daft_mcap.torch import McapIterableDataset, McapMapDataset, NoShuffle, PooledCollator, Yuv420Collator, Yuv420Frame
from tests.support.pictures import encode_frames, numbered, still
from tests.support.recordings import CAMERA
from tests.support.training import FIELDS, write_episode

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
BT709, BT601, BT2020, LIMITED, FULL = 1, 6, 9, 1, 2


def both(**options):
    return {"rgb": dm.VideoField(CAMERA, **options), "yuv": dm.VideoField(CAMERA, output_format="yuv420p", **options)}


def colours(size=(192, 288)):
    """Smooth, saturated, and from black to white, so that a wrong range or matrix shows."""
    rows, columns = np.mgrid[: size[0], : size[1]]
    waves = [np.sin(columns / 57 + 2 * plane) * np.cos(rows / 69 + plane) for plane in range(3)]
    return (128 + 170 * np.stack(waves, -1)).clip(0, 255).astype(np.uint8)


def tagged(path, matrix, color_range, pixel_format="yuv420p"):
    frame = av.VideoFrame.from_ndarray(colours(), "rgb24").reformat(
        format=pixel_format, dst_colorspace={BT601: 5}.get(matrix, matrix), dst_color_range=color_range
    )
    packets = encode_frames("h264", [frame], 10, 0, "qp=4", pixel_format, colorspace=matrix, color_range=color_range)
    return write_episode(path, 1, packets=packets)


def distance(first, second):
    assert first.shape == second.shape and first.dtype == second.dtype == torch.uint8
    return float((first.cpu().float() - second.float()).abs().mean())


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("colours")
    kinds = [(matrix, color_range) for matrix in (BT601, BT709, BT2020) for color_range in (LIMITED, FULL)]
    kinds += [(BT709, LIMITED, "yuv444p"), (BT709, FULL, "yuv422p"), (BT709, LIMITED, "yuv420p10le")]
    paths = [tagged(folder / f"{number}.mcap", *kind) for number, kind in enumerate(kinds)]
    return paths + [write_episode(folder / f"{c}.mcap", 1, packets=[(0, still(colours(), c))]) for c in ("jpeg", "png")]


def test_to_rgb_honours_the_range_and_matrix_of_each_picture_in_a_batch(mixed):
    (batch,) = DataLoader(McapMapDataset(mixed, both(), 30), len(mixed), collate_fn=Yuv420Collator())
    original = torch.from_numpy(colours()).permute(2, 0, 1)
    assert batch["yuv"].nbytes * 2 == batch["rgb"].nbytes
    for converted, direct in zip(batch["yuv"].to_rgb("cpu"), batch["rgb"], strict=True):
        assert distance(converted, direct) < 3 and distance(converted, original) < 3


@pytest.mark.parametrize("fit", ["stretch", "crop", "pad"])
@pytest.mark.parametrize("size", [(128, 128), (151, 285)])
def test_to_rgb_is_near_the_rgb_path_at_any_size(mixed, size, fit):
    samples = McapMapDataset(mixed, both(resize=size, fit=fit), 30).__getitems__(range(len(mixed)))
    distances = [distance(sample["yuv"].to_rgb(), sample["rgb"]) for sample in samples]
    # Where it scales limited-range video, FFmpeg's own RGB is 2 to 3 levels darker than the exact values.
    assert np.mean(distances) < 3 and max(distances) < 3.5


def test_grey_pictures_stay_grey(tmp_path):
    grey = colours()[..., 0]
    paths = [write_episode(tmp_path / f"{c}.mcap", 1, packets=[(0, still(grey, c))]) for c in ("jpeg", "png")]
    for sample in McapIterableDataset(paths, both(), 30):
        assert distance(sample["yuv"].to_rgb(), torch.from_numpy(grey).expand(3, -1, -1)) < 1


def test_to_rgb_is_near_the_rgb_path_on_real_footage(shared_data, tmp_path):
    with av.open(str(shared_data / "footage/umi_gripper_fisheye_h264_444.mp4")) as container:
        frame = next(container.decode(video=0)).to_ndarray(format="rgb24")
    path = write_episode(tmp_path / "a.mcap", 1, packets=encode_frames("h264", [frame]))
    for size in (None, (224, 224), (96, 96)):
        sample = McapMapDataset(path, both(resize=size), 30)[0]
        assert distance(sample["yuv"].to_rgb(), sample["rgb"]) < 3


@pytest.mark.parametrize("workers", [0, 1])
def test_overlapping_windows_share_their_planes(tmp_path, workers):
    path = write_episode(tmp_path / "a.mcap", 16, packets=numbered("h264", 16))
    dataset = McapIterableDataset(path, both(offsets=[-4, -2, -1, 0]), 30, shuffle=NoShuffle())
    batches = list(DataLoader(dataset, 8, num_workers=workers, collate_fn=Yuv420Collator()))
    assert [batch["yuv"].nbytes // (64 * 96 * 3 // 2) for batch in batches] == [8, 12]
    for batch in batches:
        assert batch["yuv"].shape == (8, 4, 3, 64, 96) and distance(batch["yuv"].to_rgb(), batch["rgb"]) < 1.5
    twice = pickle.loads(pickle.dumps(Yuv420Frame.stack([batch["yuv"] for batch in batches])))
    assert distance(twice.to_rgb(), torch.stack([batch["rgb"] for batch in batches])) < 1.5


def test_stack_says_why_it_cannot(mixed):
    frames = [McapMapDataset(mixed[0], both(resize=size), 30)[0]["yuv"] for size in ((8, 8), (8, 10))]
    with pytest.raises(ValueError, match=r"\(3, 8, 8\), \(3, 8, 10\).*resize="):
        Yuv420Frame.stack(frames)
    with pytest.raises(TypeError, match="whose field is None"):
        Yuv420Frame.stack([frames[0], None])


@needs_gpu
def test_to_rgb_on_cuda_equals_the_cpu_also_under_autocast(mixed):
    (batch,) = DataLoader(McapMapDataset(mixed, both(), 30), len(mixed), collate_fn=Yuv420Collator())
    with torch.autocast("cuda"):
        rgb = batch["yuv"].to_rgb("cuda")
    assert rgb.is_cuda and distance(rgb, batch["yuv"].to_rgb()) < 0.01 and distance(rgb, batch["rgb"]) < 3


@needs_gpu
@pytest.mark.parametrize("collator", [Yuv420Collator, PooledCollator])
def test_a_pinned_batch_is_converted_without_waiting_for_the_gpu(fleet, collator):
    dataset = McapIterableDataset(fleet[0], both(offsets=[-1, 0]) | {"state": FIELDS["state"]}, 30)
    converted = []
    for batch in DataLoader(dataset, 32, num_workers=2, pin_memory=True, collate_fn=collator()):
        assert batch["yuv"].is_pinned() and batch["state"].is_pinned()
        torch.cuda.set_sync_debug_mode("error")
        try:
            converted.append((batch["yuv"].to_rgb("cuda", non_blocking=True), batch["rgb"]))
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert sum(len(rgb) for rgb, _ in converted) == len(fleet[1])
    assert all(distance(rgb, direct) < 1.5 for rgb, direct in converted)
