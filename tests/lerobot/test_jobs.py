"""Both conversions do all of their input once, account for it, and keep its paths to themselves."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
from mcap.reader import make_reader

import daft_mcap as dm
from daft_mcap.cli import main
from daft_mcap.lerobot.writing.publish import Publication
from daft_mcap.work import measure
from tests.support.lerobot_episodes import FIELDS, episodes_of, joint_topic, write_episode
from tests.support.lerobot_sets import FRONT, write_dataset
from tests.support.recordings import write
from tests.support.shards import contents
from tests.support.twins import STATE, values_of, write_twin

pytestmark = pytest.mark.filterwarnings("ignore::daft_mcap.McapWarning")


def convert(paths, out, fields=FIELDS, **options):
    return dm.write_lerobot(paths, fields, out, **{"fps": 30, "task": "sort", "codec": "h264", **options}).to_pydict()


def counts(summary, unit):
    """In, out, skipped and failed."""
    return [summary["totals"][0][f"{unit}_{name}"] for name in ("in", "out", "skipped", "failed")]


def damage_chunk(path, fraction=0.5):
    """In place, so that the size and the summary stay. Returns what was there."""
    whole = Path(path).read_bytes()
    with open(path, "rb") as file:
        chunks = make_reader(file).get_summary().chunk_indexes
    chunk = chunks[int(len(chunks) * fraction)]
    at = chunk.chunk_start_offset + chunk.chunk_length // 2
    Path(path).write_bytes(whole[:at] + bytes(byte ^ 255 for byte in whole[at : at + 20]) + whole[at + 20 :])
    return whole


@pytest.mark.parametrize("compression", ["NONE", "LZ4", "ZSTD"])
def test_fifty_twins_give_fifty_episodes_and_a_true_copy_counts_once(tmp_path, compression):
    for seed in range(50):
        write_twin(tmp_path / f"in/{seed:02d}/episode.mcap", seed, compression, seconds=2)
    shutil.copytree(tmp_path / "in/07", tmp_path / "in/copy")
    summary = convert(tmp_path / "in", tmp_path / "out", {"state": dm.NumericField(STATE, "position")}, fps=20)
    assert episodes_of(tmp_path / "out", "observation.state") == [values_of(seed, 2) for seed in range(50)]
    assert (counts(summary, "recordings"), counts(summary, "rows")) == ([51, 50, 1, 0], [2040, 2000, 40, 0])


def test_a_twin_is_not_taken_for_the_one_that_an_earlier_run_converted(tmp_path):
    first, second = (write_twin(tmp_path / f"{seed}/episode.mcap", seed) for seed in range(2))
    options = {"fields": {"state": dm.NumericField(STATE, "position")}, "fps": 20}
    with pytest.raises(dm.McapError):
        convert([first, tmp_path / "missing.mcap"], tmp_path / "out", **options)
    convert(second, tmp_path / "out", **options)
    assert episodes_of(tmp_path / "out", "observation.state") == [values_of(1)]
    with pytest.raises(dm.McapError, match="a finished dataset of other episodes"):
        convert(first, tmp_path / "out", **options)


def test_every_bad_file_is_named_after_the_good_ones_are_done_and_the_rerun_finishes(tmp_path, capsys):
    paths = [write_episode(tmp_path / f"in/{n}.mcap", 100 * n, 6) for n in range(5)]
    wholes = {paths[0]: damage_chunk(paths[0], 0), paths[2]: Path(paths[2]).read_bytes()}
    Path(paths[2]).write_bytes(b"not a recording")
    blind = write(tmp_path / "in/blind.mcap", joint_topic("/joint_states", range(9)))
    command = ["to-lerobot", str(tmp_path / "in"), "--out", str(tmp_path / "out"), "--task", "x", "--codec", "h264"]
    assert main(command) == 1
    printed = capsys.readouterr().err
    assert [path in printed for path in [*paths, blind]] == [True, False, True, False, False, True]
    assert "recordings: 6 in = 3 out + 0 skipped + 3 failed\nrows: 27 in = 18 out + 0 skipped + 9 failed\n" in printed
    assert not (tmp_path / "out/meta/info.json").exists()

    kept = {path: path.stat().st_mtime_ns for path in (tmp_path / "out").rglob("*.mp4")}
    Path(blind).unlink()
    for path, whole in wholes.items():
        Path(path).write_bytes(whole)
    assert main(command) == 0
    assert capsys.readouterr().out.endswith(
        "5 in = 5 out + 0 skipped + 0 failed\nrows: 30 in = 30 out + 0 skipped + 0 failed\n"
    )
    assert episodes_of(tmp_path / "out", "observation.images.camera") == [
        [100 * e + n for n in range(6)] for e in range(5)
    ]
    assert sum(path.exists() and path.stat().st_mtime_ns == time for path, time in kept.items()) == 2


def test_a_recording_with_no_task_does_not_stop_the_others(tmp_path):
    paths = [
        write_episode(tmp_path / "a.mcap", metadata=[("run", {"task": "wipe"})]),
        write_episode(tmp_path / "b.mcap"),
    ]
    with pytest.raises(dm.McapError, match="text of its task") as caught:
        convert(paths, tmp_path / "out", task=None)
    assert caught.value.path == paths[1] and "2 in = 1 out + 0 skipped + 1 failed" in str(caught.value)


def test_a_file_that_was_skipped_is_added_once_it_is_repaired(tmp_path):
    paths, out = [write_episode(tmp_path / f"in/{n}.mcap", 100 * n, 6) for n in range(3)], tmp_path / "out"
    whole = Path(paths[1]).read_bytes()
    Path(paths[1]).write_bytes(b"not a recording")
    summary = convert(tmp_path / "in", out, on_error="skip")
    assert counts(summary, "recordings") == [3, 2, 1, 0] and convert(tmp_path / "in", out, on_error="skip") == summary
    videos = {name: data for name, data in contents(out).items() if name.endswith(".mp4")}

    Path(paths[1]).write_bytes(whole)
    with measure() as work:
        summary = convert(tmp_path / "in", out, on_error="skip")
    assert work["packets"] == 6 and counts(summary, "recordings") == [3, 3, 0, 0]
    assert videos.items() <= contents(out).items()
    convert([paths[0], paths[2], paths[1]], tmp_path / "clean")
    assert published(out) == published(tmp_path / "clean")
    assert convert(tmp_path / "in", out) == summary


def published(out):
    return {name: data for name, data in contents(out).items() if not name.startswith("_job")}


@pytest.mark.parametrize("finished", [True, False])
def test_a_damaged_chunk_that_was_skipped_is_converted_once_it_is_repaired(tmp_path, monkeypatch, finished):
    path, out = write_episode(tmp_path / "a.mcap", 0, 40, chunk_size=1500), tmp_path / "out"
    paths = [path, write_episode(tmp_path / "b.mcap", 100, 4)]
    whole = damage_chunk(path)
    if finished:
        assert len(convert(paths, out, on_error="skip")["length"]) == 3
    else:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Publication, "write", Mock(side_effect=KeyboardInterrupt))
            convert(paths, out, on_error="skip")
    Path(path).write_bytes(whole)
    convert(paths, out, on_error="skip")
    assert episodes_of(out, FRONT) == [list(range(40)), [100, 101, 102, 103]]
    assert len(list(out.rglob("*.mp4"))) == 2


def test_a_file_that_has_grown_takes_the_place_of_its_beginning(tmp_path):
    path, out = Path(write_episode(tmp_path / "a.mcap", 0, 40, chunk_size=1500)), tmp_path / "out"
    paths, whole = [path, write_episode(tmp_path / "b.mcap", 100, 4)], path.read_bytes()
    path.write_bytes(whole[: len(whole) // 2])
    assert 0 < convert(paths, out, on_error="skip")["length"][0] < 40
    path.write_bytes(whole)
    with measure() as work:
        convert(paths, out)
    assert episodes_of(out, FRONT) == [list(range(40)), [100, 101, 102, 103]] and work["packets"] == 40


def test_a_finished_dataset_is_kept_from_another_recording_at_the_same_path_and_once_edited(tmp_path):
    paths, out = [write_episode(tmp_path / "a.mcap", 0, 4), tmp_path / "b.mcap"], tmp_path / "out"
    convert(paths, out, on_error="skip")
    (out / "meta/info.json").write_text(json.dumps({**json.loads((out / "meta/info.json").read_text()), "edited": 1}))
    before = contents(out)
    write_episode(paths[1], 100, 4)
    with pytest.raises(dm.McapError, match="has been edited"):
        convert(paths, out)
    write_episode(tmp_path / "a.mcap", 50, 4)
    with pytest.raises(dm.McapError, match="a finished dataset of other episodes"):
        convert(paths, out)
    assert contents(out) == before


def test_no_output_holds_a_source_path(tmp_path):
    paths = [write_episode(tmp_path / "private-site/private-run.mcap", 0, 4), tmp_path / "private-site/lost.mcap"]
    out = tmp_path / "private-set"
    with pytest.raises(dm.McapError):
        convert(paths, out)
    unfinished = contents(out)
    convert(paths, out, on_error="skip")
    dm.lerobot_to_mcap(out, tmp_path / "back")
    for files in (unfinished, contents(out), contents(tmp_path / "back")):
        assert [name for name, data in files.items() if b"private-" in data or tmp_path.name.encode() in data] == []


def test_from_lerobot_does_the_good_episodes_names_every_bad_file_and_finishes_once_repaired(tmp_path, capsys):
    root, out = write_dataset(tmp_path / "set", (2, 3, 4, 5), per_file=1), tmp_path / "out"
    bad = [root / "data/chunk-000/file-000.parquet", root / f"videos/{FRONT}/chunk-000/file-002.mp4"]
    wholes = [path.read_bytes() for path in bad]
    for path in bad:
        path.write_bytes(b"cut short")
    assert main(["from-lerobot", str(root), "--out", str(out)]) == 1
    printed = capsys.readouterr().err
    assert all(str(path) in printed for path in bad)
    assert "recordings: 4 in = 2 out + 0 skipped + 2 failed\nrows: 14 in = 8 out + 0 skipped + 6 failed\n" in printed
    assert sorted(path.name for path in out.glob("*.*")) == ["episode_000001.mcap", "episode_000003.mcap"]
    for path, whole in zip(bad, wholes, strict=True):
        path.write_bytes(whole)
    assert main(["from-lerobot", str(root), "--out", str(out)]) == 0
    assert capsys.readouterr().out.endswith("rows: 14 in = 14 out + 0 skipped + 0 failed\n")


def test_from_lerobot_follows_a_dataset_that_has_grown_but_not_one_that_was_replaced(tmp_path):
    root, out = write_dataset(tmp_path / "set", (2, 3), cameras=()), tmp_path / "out"
    dm.lerobot_to_mcap(root, out)
    write_dataset(root, (2, 3, 4), cameras=())
    summary = dm.lerobot_to_mcap(root, out).to_pydict()
    assert summary["length"] == [2, 3, 4] and counts(summary, "rows") == [9, 9, 0, 0]
    (root / "meta/stats.json").write_text('{"action": {"mean": [1, 2, 3]}}')
    with pytest.raises(dm.McapError, match="content was"):
        dm.lerobot_to_mcap(root, out)


WITHOUT_PANDAS = """
import sys
class NoPandas:
    def find_spec(self, name, *_):
        if name == "pandas":
            raise ModuleNotFoundError("No module named 'pandas'", name=name)
sys.meta_path.insert(0, NoPandas())
import daft_mcap as dm
from daft_mcap.cli import main
from daft_mcap.lerobot.writing.publish import Publication
root, mcap, back, custom = sys.argv[1:]
assert main(["from-lerobot", root, "--out", mcap]) == main(["to-lerobot", mcap, "--out", back]) == 0
dm.write_lerobot(mcap, {"count": dm.CustomField("/action", len, int)}, custom, 30)
"""


def test_both_conversions_work_without_pandas(tmp_path):
    root = write_dataset(tmp_path / "set", (3,))
    command = [sys.executable, "-c", WITHOUT_PANDAS, root, *(tmp_path / name for name in ("mcap", "back", "custom"))]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert episodes_of(tmp_path / "back", FRONT) == [[0, 1, 2]]
