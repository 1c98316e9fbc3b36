"""Queries over `benchmarking.fleet` recordings, with rows in a form that can be compared between stores and runners."""

import hashlib

import daft
import numpy as np

import daft_mcap as dm

FRONT, JOINTS = "/camera/front/video", "/robot/joint_states"
VIDEO = dm.VideoOptions(fps=10, resize=(32, 32))


def clips(paths, **options):
    return dm.read(paths, window=dm.WindowSpec(3.2), video=VIDEO, **options)


def rows(frame: daft.DataFrame):
    """Sorted, with base names for paths and digests for values."""
    found = frame.to_pylist()
    assert found
    return sorted(
        (row.pop("path", "").rpartition("/")[2], [(name, _digest(value)) for name, value in row.items()])
        for row in found
    )


def _digest(value):
    text = repr((value.shape, value.tobytes()) if isinstance(value, np.ndarray) else value)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
