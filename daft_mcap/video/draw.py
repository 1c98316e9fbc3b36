# ruff: noqa
# fmt: off
from daft_mcap.video.reader import convert_checked, role_in
def paint_frame(track, frame, picture, framing, dtype, size, paint):
    return convert_checked(track, framing, dtype, size, paint, frame, picture)
