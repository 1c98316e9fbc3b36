import pytest

from daft_mcap.jobs.inputs import RelativePaths


@pytest.mark.parametrize(
    ("inputs", "manifest", "expected"),
    [
        (["/data/set"], None, {"/data/set/day/a.mcap": "day/a.mcap"}),
        (["/data/set/"], None, {"/data/set/day/a.mcap": "day/a.mcap"}),
        (["/data/set/*/a.mcap"], None, {"/data/set/day/a.mcap": "day/a.mcap"}),
        (["/data/a.mcap"], None, {"/data/a.mcap": "a.mcap"}),
        (["/data/bag"], None, {"/data/bag": "bag"}),
        (["/d/1/a.mcap", "/d/2/a.mcap"], None, {"/d/1/a.mcap": "1/a.mcap", "/d/2/a.mcap": "2/a.mcap"}),
        (["/home/me/a.mcap", "/mnt/x"], None, {"/home/me/a.mcap": "a.mcap", "/mnt/x/b.mcap": "b.mcap"}),
        (["s3://p", "s3://q/r"], None, {"s3://p/x/a.mcap": "x/a.mcap", "s3://q/r/b.mcap": "b.mcap"}),
        ([], "/data/m.csv", {"/data/day/a.mcap": "day/a.mcap", "https://host/x/b.mcap": "b.mcap"}),
        ([], "/home/me/m.csv", {"/home/you/1/a.mcap": "1/a.mcap", "/home/you/2/a.mcap": "2/a.mcap"}),
        ([], "/data/bag/m.csv", {"/data/bag": "bag"}),
    ],
)
def test_a_path_is_relative_to_the_root_of_its_input(inputs, manifest, expected):
    relative = RelativePaths(expected, inputs, manifest)
    assert {path: relative[path] for path in expected} == expected
