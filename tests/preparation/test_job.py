"""`prepare`, called from Python."""

import json
import tomllib

import pyarrow as pa
import pytest

import daft_mcap as dm
from tests.support.caption_server import caption_server, completion
from tests.support.pictures import numbers_of
from tests.support.prepare_jobs import SMALL, Job, captioned, frames_of
from tests.support.recordings import SECOND, T0
from tests.support.s3_server import shared_s3
from tests.support.shards import contents, read_samples


@pytest.fixture
def job(tmp_path, capsys):
    job = Job(tmp_path, capsys)
    job.add("a", "Wave", seconds=2)
    job.words()
    return job


def test_the_function_makes_what_the_command_does_and_prints_no_result(job, capsys):
    config = {"clips": {"length_s": 1}, "video": {"resize": (64, 96)}, "shards": {"samples_per_shard": 5}}
    counts = dm.prepare(job.folder / "m.jsonl", job.folder / "own", config)
    assert (counts.recordings_in, counts.recordings_out, counts.rows_in, counts.rows_out) == (1, 1, 2, 2)
    assert capsys.readouterr().out == ""
    job.run()
    assert contents(job.folder / "own") == contents(job.out)
    assert dm.prepare([job.folder / "m.jsonl"], job.out, job.folder / "job.toml") == counts


@pytest.mark.parametrize("stride_s", [0.5, 0.2], ids=["apart", "overlapping"])
def test_clips_that_share_a_gop_decode_it_once_and_get_their_own_frames(job, stride_s):
    config = SMALL.replace("length_s = 1", f"length_s = 0.5\nstride_s = {stride_s}").replace(
        "resize", 'match = "slot"\nresize'
    )
    job.run(config)
    assert job.done["packets"] <= 2 * 60
    for sample, facts in zip(read_samples(job.out), job.facts(), strict=True):
        first = (facts["window_start"] - T0) * 30 // SECOND
        assert numbers_of(frames_of(sample["front.mp4"])) == list(range(first, first + 15, 3))


def test_a_table_of_episodes_gives_its_task_and_its_other_columns(job):
    job.rows[0]["operator"] = "B"
    job.run(out=job.folder / "listed")
    dm.prepare(dm.read_manifest(job.folder / "m.jsonl"), job.out, tomllib.loads(SMALL))
    assert [(facts["path"], facts["task"], facts["episode"]) for facts in job.facts()] == [
        ("a.mcap", "Wave", {"operator": "B"})
    ] * 2
    assert (job.out / "shard-000000.tar").read_bytes() == (job.folder / "listed/shard-000000.tar").read_bytes()


def test_bad_recordings_raise_once_the_good_ones_are_written(job):
    table = pa.table({"path": [str(job.folder / f"{name}.mcap") for name in ("gone", "a", "lost")]})
    with pytest.raises(dm.McapError, match=r"(?s)gone.mcap: .*lost.mcap: .*3 in = 1 out \+ 0 skipped \+ 2 f") as raised:
        dm.prepare(table, job.out, tomllib.loads(SMALL))
    assert raised.value.path == str(job.folder / "gone.mcap")
    assert len(job.facts()) == 2


def test_a_clip_without_a_caption_raises_with_the_cause(job):
    with caption_server(lambda _: completion("?")) as server, pytest.raises(dm.McapError) as raised:
        dm.prepare(job.folder / "a.mcap", job.out, tomllib.loads(captioned(server)))
    assert raised.match(r"(?s)a.mcap: .*not JSON.*rows: 2 in = 0 out \+ 0 skipped \+ 2 failed")


def test_io_config_serves_the_input_the_config_and_the_output(job):
    s3 = shared_s3()
    source, out = s3.new_bucket(job.folder), f"{s3.new_bucket()}/shards"
    assert dm.prepare(f"{source}/m.jsonl", out, f"{source}/job.toml", io_config=s3.io_config()).rows_out == 2
    assert json.loads(s3.contents(out)["_job/job.json"])["options"]["clips.length_s"] == 1


@pytest.mark.parametrize(
    ("config", "error", "message"),
    [
        ({"clips": {"FPS": 5}}, dm.McapError, r"^\[clips\]: there is no option 'FPS'. Did you mean fps"),
        ({"video": {"resize": None}}, dm.McapError, "resize cannot be None. False keeps the size"),
        ({"cameras": {"a": dm.VideoField("/a")}}, TypeError, "what a TOML file could"),
        (5, TypeError, "a TOML file or a dict"),
    ],
)
def test_a_bad_config_is_refused_before_anything_is_written(tmp_path, config, error, message):
    with pytest.raises(error, match=message):
        dm.prepare(tmp_path / "a.mcap", tmp_path / "out", config)
    assert not (tmp_path / "out").exists()
