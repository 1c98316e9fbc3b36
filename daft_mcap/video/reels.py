# ruff: noqa
# fmt: off
from daft_mcap.video.batches import share_decoding
