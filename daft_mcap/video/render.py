# ruff: noqa
# fmt: off
from daft_mcap.video.batches import frame_shape, read_batch as render, read_images as render_images, read_clips as render_clips
