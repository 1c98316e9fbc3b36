import dataclasses
import pickle

import numpy as np
import pytest

import daft_mcap as dm

STATE = dm.NumericField("/a", "position")


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: dm.NumericField("/a", "position[0:"), ValueError, "cannot be read from '\\[0:'"),
        (lambda: dm.NumericField("/a", "a..b"), ValueError, "cannot be read"),
        (lambda: dm.NumericField("/a", "a[::0]"), ValueError, "cannot be read"),
        (lambda: dm.NumericField("/a", []), ValueError, "select must not be empty"),
        (lambda: dm.NumericField("/a", "x", names="elbow"), TypeError, "list of joint names"),
        (lambda: dm.NumericField("/a", "x", names=["a", "a"]), ValueError, "twice"),
        (lambda: dm.NumericField("/a", "x", dtype="str"), ValueError, "dtype"),
        (lambda: dm.NumericField("/a", "x", dtype="int32", match="linear"), ValueError, "interpolation"),
        (lambda: dm.NumericField("/a", "x", offsets=[0.5]), TypeError, "offsets_s takes seconds"),
        (lambda: dm.NumericField("/a", "x", offsets=[0], offsets_s=[0]), ValueError, "not both"),
        (lambda: dm.NumericField("/a", "x", offsets_s=0.1), TypeError, "must be a list"),
        (lambda: dm.NumericField("/a", "x", offsets_s=[float("nan")]), ValueError, "finite"),
        (lambda: dm.NumericField("/a", "x", max_staleness_s=-1), ValueError, "max_staleness_s"),
        (lambda: dm.NumericField("/a", "x", clock="wall"), ValueError, '"log", "publish" or "header"'),
        (lambda: dm.VideoField("/a", match="linear"), ValueError, "match of a VideoField"),
        (lambda: dm.VideoField("/a", resize=256), TypeError, "height, width"),
        (lambda: dm.VideoField("/a", output_format="nv12"), ValueError, "output_format"),
        (lambda: dm.TransformField("base", "/base"), ValueError, "both"),
        (lambda: dm.CustomField("/a", "data", str), TypeError, "function"),
        (lambda: dm.ConcatField([STATE, STATE]), TypeError, r"as in \(a, b\)"),
        (lambda: dm.ConcatField(STATE, dm.NumericField("/b", "x", offsets=[0])), ValueError, "same offsets"),
        (lambda: dm.read_samples("a.mcap", {"x": STATE}), ValueError, "one of rate_hz"),
        (lambda: dm.read_samples("a.mcap", [STATE], 10), TypeError, "dict of names"),
        (lambda: dm.read_samples("a.mcap", {"time": STATE}, 10), ValueError, "taken"),
        (lambda: dm.read_samples("a.mcap", {"x": STATE}, 10, window=3.2), TypeError, "WindowSpec"),
        (lambda: dm.read_samples("a.mcap", {"x": STATE}, 10, window=dm.WindowSpec(0.25)), ValueError, "holds 2.5"),
        (
            lambda: dm.read_samples("a.mcap", {"x": STATE}, index="/a", window=dm.WindowSpec(1)),
            ValueError,
            "needs rate_hz",
        ),
        (
            lambda: dm.read_samples("a.mcap", {"x": dm.VideoField("/a", output_format="yuv420p")}, 1),
            ValueError,
            "daft_mcap.torch",
        ),
    ],
)
def test_a_bad_argument_is_refused_before_anything_is_read(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_fields_are_plain_values_whatever_sequence_they_were_given():
    field = dm.NumericField("/a", ["x"], np.array(["j"]), np.float64, offsets=np.arange(2))
    assert field == dm.NumericField("/a", ("x",), ["j"], "float64", offsets=range(2))
    joined = dm.ConcatField(dm.ConcatField(field, field), STATE, offsets_s=np.arange(2) / 50, match="nearest")
    assert [(part.offsets, part.offsets_s, part.match) for part in joined.fields] == [(None, (0, 0.02), "nearest")] * 3
    assert hash(pickle.loads(pickle.dumps(joined))) == hash(joined)
    with pytest.raises(dataclasses.FrozenInstanceError):
        joined.match = "slot"
