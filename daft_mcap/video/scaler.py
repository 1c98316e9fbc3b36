# ruff: noqa
# fmt: off
from daft_mcap.video.convert import _RESIZING as RESIZING, _PLANAR_420 as PLANAR_420, _paste as paste, plane_view, Converter
class Scaler(Converter):
    draw = Converter.to_array
