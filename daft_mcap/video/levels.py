# ruff: noqa
# fmt: off
from daft_mcap.video.convert import as_frame, to_8_bits
