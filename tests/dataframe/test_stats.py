import numpy as np
import pytest

import daft_mcap as dm
from daft_mcap import work
from daft_mcap.samples.statistics.running import RunningStatistics, scrambled
from tests.support.pictures import numbered
from tests.support.recordings import SECOND, T0, camera, write
from tests.support.robot_topics import MS, joints, json_topic


def statistics(values):
    quantiles = np.nanquantile(values, [0.01, 0.99], axis=0)
    reduced = {name: getattr(np, f"nan{name}")(values, axis=0) for name in ("min", "max", "mean", "std")}
    return {**reduced, "q01": quantiles[0], "q99": quantiles[1]}


def assert_statistics(found, values):
    for name, expected in statistics(values.astype(np.float64)).items():
        np.testing.assert_allclose(found[name], expected, rtol=1e-7, err_msg=name)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("stats")
    for number in range(2):
        timed = [
            (T0 + step * 20 * MS, {"a": rng.normal(), "far": 5e6 + rng.normal()})
            for step in range(400)
            if not 90 < step < 150
        ]
        write(folder / f"{number}.mcap", joints("/joints", timed), camera(numbered("h264", 200)))
    return folder


@pytest.mark.parametrize("task_bytes", [None, 20_000])
def test_statistics_are_those_of_the_real_entries_of_read_samples(folder, task_bytes):
    fields = {
        "actions": dm.NumericField("/joints", "position", dtype="float64", offsets=range(5), max_staleness_s=0.1),
        "number": dm.CustomField("/joints", lambda message: message["position"][0], float),
        "text": dm.CustomField("/joints", str, str),
        "frame": dm.VideoField("/camera", (8, 12)),
    }
    stats, rows = (
        dm.compute_stats(folder, fields, 20, task_bytes=task_bytes),
        dm.read_samples(folder, fields, 20).to_pylist(),
    )
    assert {name: one["names"] for name, one in stats.items()} == {
        "actions": ["a", "far"],
        "number": None,
        "frame": ["red", "green", "blue"],
    }
    for name, found in stats.items():
        real = np.concatenate([np.asarray(row[name])[row[f"mask:{name}"]] for row in rows if row[name] is not None])
        assert found["count"] == len(real)
        assert_statistics(found, real.reshape(-1, len(found["mean"])))


def test_video_statistics_come_from_the_same_few_frames_at_any_task_size(folder):
    fields = {"frame": dm.VideoField("/camera", offsets=[-1, 0])}
    with work.measure() as done:
        first = dm.compute_stats(folder, fields, 30, video_frames=40)["frame"]
    assert 25 <= done["frames"] <= first["count"] <= 55
    again = dm.compute_stats(folder, fields, 30, video_frames=40, task_bytes=20_000)["frame"]
    assert again["count"] == first["count"]
    np.testing.assert_allclose(again["mean"], first["mean"], rtol=1e-12)


def test_nan_is_left_out_of_its_own_dimension_with_a_warning(tmp_path):
    values = np.array([[1, 2], [np.nan, 4], [3, 9]])
    path = write(
        tmp_path / "a.mcap",
        joints("/j", [(T0 + n * SECOND, dict(zip("ab", at, strict=True))) for n, at in enumerate(values)]),
    )
    with pytest.warns(dm.McapWarning, match="'x' has NaN"):
        assert_statistics(dm.compute_stats(path, {"x": dm.NumericField("/j", "position")}, 1)["x"], values)


def test_a_field_with_no_real_entry_has_nan_statistics_and_a_warning(folder):
    with pytest.warns(dm.McapWarning, match="no real entry"):
        stats = dm.compute_stats(folder, {"x": dm.NumericField("/joints", "position", offsets_s=[60])}, 1)["x"]
    assert stats["count"] == 0 and np.isnan(stats["q99"]).tolist() == [True, True]


def test_values_of_differing_width_are_an_error_that_names_the_widths(tmp_path):
    paths = [write(tmp_path / f"{width}.mcap", json_topic("/v", [(T0, {"v": [0] * width})])) for width in (2, 3)]
    with pytest.raises(dm.McapError, match="3 values in some entries and 2 in"):
        dm.compute_stats(paths, {"x": dm.NumericField("/v", "v")}, 1)


def test_past_the_exact_limit_quantiles_are_close_and_the_same_however_the_batches_fall():
    values, ranks = np.random.default_rng(0).normal(size=(900_000, 1)), scrambled(np.arange(900_000))
    totals = []
    for count in (3, 300):
        first, *rest = map(RunningStatistics.of, np.split(values, count), np.split(ranks, count))
        total = sum(rest, first)
        assert sum(len(kept) for kept, _ in total.kept) <= 400_000
        totals.append(total.results())
    assert totals[0]["q99"] == totals[1]["q99"]
    assert abs((values < totals[0]["q99"]).mean() - 0.99) < 0.001
