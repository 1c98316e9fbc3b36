"""What a release has promised. Add to the stored files; never change what is in them."""

import json
from pathlib import Path

import pyarrow as pa

import daft_mcap as dm
from docs.make_reference import MODULES, is_callable, members_of, signature_of

STORED = Path(__file__).parent / "stored"


def public_api():
    """Each callable's parameters, as text; those that can only be passed by name come after a "*"."""
    things = {f"{module.__name__}.{name}": getattr(module, name) for module in MODULES for name in module.__all__}
    things |= {f"{name}.{own}": member for name, thing in things.items() for own, member in members_of(thing).items()}
    return {name: str(signature_of(thing)) if is_callable(thing) else None for name, thing in sorted(things.items())}


def test_the_public_names_and_signatures_are_those_pinned():
    assert public_api() == json.loads((STORED / "api.json").read_text("utf-8"))


def row_ids():
    path, window, video = STORED / "reading_1.mcap", dm.WindowSpec(0.5), dm.VideoOptions(29.97, (32, 48), "crop")
    start = dm.list_topics(path).to_pydict()["start_time"][0]
    episode = pa.table({"path": [str(path)], "start_time": [start + 5], "end_time": [start + 10**8]})
    reads = {
        "messages": dm.read(path),
        "frames": dm.read(path, "/camera", video=video),
        "windows": dm.read(path, "/joints", window),
        "clips": dm.read(path, None, window, video),
        "cut by time_range": dm.read(path, None, window, time_range=(start + 5, None)),
        "episode": dm.read(episode, None, window),
        "no summary": dm.read(STORED / "reading_1_unindexed.mcap", None, window),
    }
    return {name: df.select("row_id").limit(2).to_pydict()["row_id"] for name, df in reads.items()}


def test_row_ids_of_version_2_have_not_changed():
    assert row_ids() == json.loads((STORED / "reading_2.json").read_text("utf-8"))


def test_a_row_id_of_version_1_is_what_precedes_the_last_tilde():
    version_1 = {name: [one.rpartition("~")[0] for one in ids] for name, ids in row_ids().items()}
    assert version_1 == json.loads((STORED / "reading_1.json").read_text("utf-8"))
