import importlib
import sys

import pytest
from daft import col

import daft_mcap as dm
from daft_mcap.cli.cluster import join_cluster

FEATURES = {
    "torch": lambda: importlib.import_module("daft_mcap.torch"),
    "ray": lambda: join_cluster("auto"),
    "caption": lambda: dm.caption({"x": col("x")}),
    "hands": lambda: dm.track_hands(col("x")),
}


@pytest.mark.parametrize(
    ("extra", "module"),
    [
        ("torch", "torch"),
        ("ray", "ray"),
        ("caption", "torch"),
        ("caption", "transformers"),
        ("caption", "llguidance"),
        ("hands", "ai_edge_litert.interpreter"),
        ("hands", "cv2"),
    ],
)
def test_a_feature_names_the_extra_that_it_lacks(monkeypatch, extra, module):
    monkeypatch.delitem(sys.modules, "daft_mcap.torch", raising=False)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(dm.McapError, match=rf"pip install '\.\[{extra}\]'"):
        FEATURES[extra]()
