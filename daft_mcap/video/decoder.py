# ruff: noqa
# fmt: off
from daft_mcap.video.decode import Decoded, decode
