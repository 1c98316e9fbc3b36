import dataclasses
import json
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest
from torch.utils.data import DataLoader

import daft_mcap as dm
from daft_mcap.torch import McapIterableDataset, McapMapDataset, SampleManifest
from tests.support.recordings import SECOND, T0, write
from tests.support.robot_topics import json_topic, texts

TICK = SECOND // 10


@dataclass(frozen=True)
class Difference(dm.DerivedField):
    left: str
    right: str
    scale: float = 1

    shape = (2,)
    names = ("a", "b")

    def inputs(self):
        return [dm.NumericField(self.left, "x"), dm.NumericField(self.right, "x")]

    def compute(self, times, left, right):
        return self.scale * (left.values - right.values)


@dataclass(frozen=True)
class Age(dm.DerivedField):
    topic: str

    shape = (1,)
    dtype = "int64"

    def inputs(self):
        return [self.topic]

    def compute(self, times, last):
        return (times - last.times) // TICK


@dataclass(frozen=True)
class Order(dm.DerivedField):
    dtype = str

    def inputs(self):
        return ["/said", dm.NumericField("/state", "x")]

    def decode(self, message):
        return message["data"].upper()

    def compute(self, times, said, state):
        return [f"{text} {x[0]:g}" for text, x in zip(said.values, state.values, strict=True)]


@dataclass(frozen=True)
class Giving(dm.DerivedField):
    given: Any = dataclasses.field(compare=False)
    of: Any = "/state"
    shape: Any = (2,)
    dtype: Any = "int32"

    def inputs(self):
        return [self.of]

    def compute(self, times, _):
        return [self.given] * len(times)


FIELDS = {
    "error": Difference("/command", "/state", offsets=[-1, 0], max_staleness_s=0),
    "joined": dm.ConcatField(dm.NumericField("/state", "x"), Age("/said"), offsets=[0, 1]),
    "order": Order(),
}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """Ten ticks. The command lacks the fifth, and something is said at the first and the seventh."""
    state = json_topic("/state", [(T0 + n * TICK, {"x": [n, 0]}) for n in range(10)])
    command = json_topic("/command", [(T0 + n * TICK, {"x": [3 * n, 1]}) for n in range(10) if n != 4])
    said = texts("/said", [(T0, "pick"), (T0 + 6 * TICK, "drop")])
    return write(tmp_path_factory.mktemp("derived") / "a.mcap", state, command, said)


def column(path, field, name="x", rate_hz=10, **options):
    return dm.read_samples(path, {"x": field}, rate_hz, **options).to_pydict()[name]


def test_a_users_field_has_offsets_and_masks_and_can_be_joined(path):
    rows = dm.read_samples(path, FIELDS, 10, include_times=True).to_pydict()
    assert [one.tolist() for one in rows["error"][3:6]] == [[[4, 1], [6, 1]], [[6, 1], [6, 1]], [[10, 1], [10, 1]]]
    assert [one.tolist() for one in rows["mask:error"][3:6]] == [[True, True], [True, False], [False, True]]
    assert rows["error"][0].dtype == np.float32
    assert rows["joined"][5].tolist() == [[5, 0, 5], [6, 0, 0]]
    assert rows["order"][5:7] == ["PICK 5", "DROP 6"] and rows["time:order"][5] == T0 + 5 * TICK


def test_its_match_and_windows_apply_to_each_input(path):
    field = Difference("/command", "/state", match="linear")
    (window,) = column(path, field, rate_hz=20, window=dm.WindowSpec(1))
    assert window[:19, 0].tolist() == list(range(19))


def test_it_may_be_the_input_of_another(path):
    field = Giving([7, 8], of=dm.ConcatField(Difference("/command", "/state"), Age("/state")), max_staleness_s=0)
    assert column(path, field, "mask:x") == [n != 4 for n in range(10)]


def test_its_statistics_are_those_of_its_real_entries(path):
    stats = dm.compute_stats(path, {**FIELDS, "error": Difference("/command", "/state", max_staleness_s=0)}, 10)
    assert list(stats) == ["error", "joined"]
    assert (stats["error"]["names"], stats["error"]["count"]) == (["a", "b"], 9)
    assert stats["error"]["mean"] == pytest.approx([82 / 9, 1]) and stats["joined"]["max"].tolist() == [9, 0, 5]


@pytest.mark.parametrize("kind", [McapMapDataset, McapIterableDataset])
def test_spawned_workers_give_what_read_samples_does(path, kind):
    rows = {row["time"]: row for row in dm.read_samples(path, FIELDS, 10).to_pylist()}
    samples = list(DataLoader(kind(path, FIELDS, 10), None, num_workers=1, multiprocessing_context="spawn"))
    assert sorted(sample["time"] for sample in samples) == sorted(rows)
    for sample in samples:
        for name in (*FIELDS, *(f"mask:{name}" for name in FIELDS)):
            assert np.array_equal(sample[name], rows[sample["time"]][name])


def test_a_manifest_knows_it_by_its_arguments(path, tmp_path):
    def dataset(scale, **options):
        return McapMapDataset(path, {"x": Difference("/command", "/state", scale, max_staleness_s=0)}, 10, **options)

    SampleManifest.build(dataset(1)).save(tmp_path / "samples.parquet")
    manifest = SampleManifest.load(tmp_path / "samples.parquet")
    assert len(dataset(1, sample_manifest=manifest)) == 9
    with pytest.raises(dm.McapError, match="has other options now"):
        dataset(2, sample_manifest=manifest)


def test_it_is_a_feature_of_a_lerobot_dataset(path, tmp_path):
    dm.write_lerobot(path, {"error": Difference("/command", "/state")}, tmp_path / "out", fps=10, task="pick")
    feature = json.loads((tmp_path / "out/meta/info.json").read_text())["features"]["error"]
    assert feature == {"dtype": "float32", "shape": [2], "names": ["a", "b"]}


def test_row_ids_cover_its_class_version_arguments_and_timing(path):
    class Other(Difference):
        pass

    newer = type("Difference", (Difference,), {"version": 2})
    topics = "/command", "/state"
    fields = [Difference(*topics), Other(*topics), newer(*topics), Difference(*topics, 2)]
    fields += [Difference(*topics, match="nearest"), Difference(*topics)]
    ids = [column(path, field, "row_id")[0] for field in fields]
    assert len(set(ids)) == 5 and ids[0] == ids[-1]


@pytest.mark.parametrize(
    ("field", "error", "message"),
    [
        (Giving(1), ValueError, r"gave the shape \(1,\) for 1 times, not \(1, 2\)"),
        (Giving([1, 0.5]), TypeError, "not of its dtype, int32"),
        (Giving([1, math.nan]), TypeError, "not of its dtype, int32"),
        (Giving(["1", "2"], dtype="float32"), TypeError, "not of its dtype, float32"),
        (Giving(None, shape=None), TypeError, "gave None"),
        (Giving(1, shape=2), TypeError, "shape of Giving must be a list"),
        (Giving(1, of=dm.VideoField("/state")), TypeError, "other than cameras"),
        (Giving(1, of=dm.NumericField("/state", "x", offsets=[1])), ValueError, "Give that to the Giving itself"),
        (Giving(1, match="linear"), ValueError, "with a topic as input"),
        (Giving(1, of="/nowhere"), ValueError, "/nowhere"),
        (Difference("/command", "/state", scale=abs), TypeError, "cannot go into row_id"),
    ],
)
def test_a_mistake_is_named(path, field, error, message):
    with pytest.raises(error, match=message):
        McapMapDataset(path, {"x": field}, 10)[0]


def test_only_a_vector_can_be_joined():
    for field in (Order(), Giving(1, shape=(2, 2))):
        with pytest.raises(TypeError, match="ConcatField joins"):
            dm.ConcatField(field)
