"""What `prepare` does with bad input, and how it accounts for all of it."""

import json
import shutil
import sys
import tomllib
from pathlib import Path

import pytest

import daft_mcap as dm
from daft_mcap.cli import main
from daft_mcap.export.resume.writer import Output
from tests.support.caption_server import CAPTION, caption_server, completion, echo_task
from tests.support.prepare_jobs import SMALL, Job, captioned, joints, npy
from tests.support.query_errors import damage_a_chunk
from tests.support.recordings import blobs, write
from tests.support.shards import contents, read_samples, row_ids
from tests.support.twins import STATE, values_of, write_twin
from tests.support.web_server import WebServer


@pytest.fixture
def job(tmp_path, capsys):
    return Job(tmp_path, capsys)


def last_lines(printed):
    return [" ".join(line.split()) for line in printed.splitlines() if line.startswith(("Episodes  ", "Clips   "))]


def test_bad_files_stop_no_good_one_and_each_is_named_and_done_once_repaired(job):
    """Planning looks into the first three recordings, so `late` is found in mid-run."""
    for name in ("early", "good", "html", "missing", "sound", "third", "late"):
        job.add(name)
    whole = {path: path.read_bytes() for path in job.folder.glob("*.mcap")}
    damage_a_chunk(job.folder / "early.mcap", 0)
    damage_a_chunk(job.folder / "late.mcap", -3)
    (job.folder / "html.mcap").write_text("<html>")
    (job.folder / "missing.mcap").unlink()

    for _ in range(2):
        printed = job.run(status=1)
        named = {line.split(": ")[1] for line in printed.splitlines() if line.startswith("daft-mcap: ")}
        assert named == {f"{job.folder}/{name}.mcap" for name in ("early", "html", "late", "missing")}
        tasks = [facts["task"] for facts in job.facts()]
        assert [task for task in tasks if task != "late"] == ["good"] * 4 + ["sound"] * 4 + ["third"] * 4
        assert last_lines(printed) == [
            "Episodes 7 in: 3 written, 0 skipped, 4 failed",
            f"Clips 16 in: {len(tasks)} written, 0 skipped, {16 - len(tasks)} failed",
        ]
    assert not [name for name, data in contents(job.out).items() if str(job.folder).encode() in data]

    for path, data in whole.items():
        path.write_bytes(data)
    assert last_lines(job.run())[1] == "Clips 28 in: 28 written, 0 skipped, 0 failed"
    assert len(job.facts()) == len({(facts["path"], facts["window_start"]) for facts in job.facts()}) == 28
    assert not (job.out / "_job/faulty.json").exists()


def test_a_recording_that_is_repaired_after_a_kill_has_each_clip_once(job, monkeypatch):
    for name in ("first", "second", "third", "unsound"):
        job.add(name)
    whole = (job.folder / "unsound.mcap").read_bytes()
    damage_a_chunk(job.folder / "unsound.mcap", -3)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Output, "seal", lambda *_, **__: sys.exit())
        dm.prepare(job.folder, job.out, tomllib.loads(SMALL))
    (job.folder / "unsound.mcap").write_bytes(whole)
    assert dm.prepare(job.folder, job.out, tomllib.loads(SMALL)).rows_out == 16
    assert len(job.facts()) == len({(facts["path"], facts["window_start"]) for facts in job.facts()}) == 16


def test_where_no_file_can_be_read_each_is_named(job):
    job.rows = [{"path": "a.mcap"}, {"path": "b.mcap"}]
    printed = job.run(status=1)
    assert all(f"\n{job.folder}/{name}.mcap: " in printed for name in "ab")


def test_the_counts_add_up_and_what_was_to_be_skipped_is_no_failure(job):
    job.add("a")
    job.add("dark", wrist_s=3)
    job.add("short", seconds=0.5)
    (job.folder / "backup").mkdir()
    shutil.copy(job.folder / "a.mcap", job.folder / "backup")
    job.rows += [{"path": "backup/a.mcap"}, {"path": "missing.mcap"}]
    job.words(SMALL + '[input]\non_error = "skip"\n[quality]\ndrop = ["missing_frames"]')
    for _ in range(2):
        with pytest.warns(dm.McapWarning, match="missing.mcap"):
            totals = dm.prepare(job.folder / "m.jsonl", job.out, job.folder / "job.toml")
        assert totals.of("recordings") == [5, 2, 3, 0]
        assert totals.of("rows") == [8, 7, 1, 0]
    assert len(job.facts()) == 7


def test_neither_skipped_damage_nor_a_recording_without_the_topics_is_a_failure(job):
    job.add("a")
    damage_a_chunk(job.folder / "a.mcap", -3)
    write(job.folder / "log.mcap", blobs("/log", 400))
    job.rows.append({"path": "log.mcap"})
    for _ in range(2):
        with pytest.warns(dm.McapWarning, match="a.mcap"):
            printed = job.run(SMALL + '[input]\non_error = "skip"')
        assert "may lack data" in printed
        assert last_lines(printed) == [
            "Episodes 2 in: 1 written, 1 skipped, 0 failed",
            "Clips 4 in: 4 written, 0 skipped, 0 failed",
        ]
    assert len(job.facts()) == 4


def test_a_query_that_ends_early_without_an_error_is_no_success(job, monkeypatch):
    job.add("a")
    stage = Output.stage
    monkeypatch.setattr(Output, "stage", lambda self, df, *rest: stage(self, df.limit(3), *rest))
    assert last_lines(job.run(status=1))[1] == "Clips 4 in: 3 written, 0 skipped, 1 failed"


def test_a_recording_with_another_joint_fails_until_the_joints_are_named(job):
    write(job.folder / "a.mcap", joints("/joint_states", 1, 0, ["lift"]))
    write(job.folder / "b.mcap", joints("/joint_states", 1, 1000, ["pan", "lift"]))
    job.rows = [{"path": "a.mcap"}, {"path": "b.mcap"}]
    config = SMALL + '[signals.state]\ntopic = "/joint_states"\n'
    assert f"{job.folder}/b.mcap: " in job.run(config, status=1)
    job.run(config + 'names = ["lift"]')
    assert [npy(sample["state.npy"])[0].tolist() for sample in read_samples(job.out)] == [[0], [1000]]


def test_a_clip_without_a_caption_fails_each_run_until_it_gets_one(job):
    job.add("good", seconds=1)
    job.add("bad", seconds=1)
    with caption_server(lambda request: completion("?") if request.task == "bad" else echo_task(request)) as server:
        for _ in range(4):
            printed = job.run(captioned(server), status=1)
            assert "not JSON" in printed
            assert last_lines(printed)[1] == "Clips 2 in: 1 written, 0 skipped, 1 failed"
    assert [request.task for request in server.requests].count("good") == 1
    with caption_server(echo_task) as server:
        job.run(captioned(server))
    captions = [CAPTION | {"summary": task, "error": None} for task in ("good", "bad")]
    assert [facts["caption"] for facts in job.facts()] == captions


@pytest.mark.parametrize(
    ("answer", "cause"), [(completion("?"), "not JSON"), ((400, {}, "no pictures, please"), "no pictures, please")]
)
def test_where_every_caption_fails_the_job_stops_early_with_the_cause(job, answer, cause):
    job.add("a", seconds=12)
    with caption_server(lambda _: answer) as server:
        assert cause in job.run(captioned(server).replace("length_s = 1", "length_s = 0.1"), status=1)
    assert len(server.requests) < 60


def test_a_published_folder_holds_no_source_path_and_no_credential(job):
    (job.folder / "private/day").mkdir(parents=True)
    job.add("private/day/a", "Wave", wrist_s=3)
    job.add("private/day/b", "Wave", seconds=0.5)
    with WebServer(job.folder) as files, caption_server() as server:
        job.rows = [{"path": f"{files.url}/private/day/{name}.mcap?sig=hush"} for name in "abc"]
        job.run(captioned(server).replace(server.url, f"{server.url}?key=hush"), status=1)
    assert {facts["path"] for facts in job.facts()} == {"a.mcap"}
    for data in contents(job.out).values():
        assert not any(word in data for word in (b"hush", b"private", b"127.0.0.1", str(job.folder).encode()))


@pytest.mark.parametrize("compression", ["NONE", "LZ4", "ZSTD"])
def test_fifty_simulated_episodes_of_one_name_are_fifty_episodes(tmp_path, capsys, compression):
    for seed in range(50):
        write_twin(tmp_path / f"runs/{seed}/episode.mcap", seed, compression)
    shutil.copytree(tmp_path / "runs/7", tmp_path / "runs/copy")
    (config := tmp_path / "job.toml").write_text(f'[clips]\nlength_s = 2\nfps = 20\n[signals]\nstate = "{STATE}"')
    assert main(["prepare", f"{tmp_path}/runs", f"--out={tmp_path}/out", f"--config={config}"]) == 0
    assert last_lines(capsys.readouterr().out)[0] == "Episodes 51 in: 50 written, 1 skipped, 0 failed"
    samples = read_samples(tmp_path / "out")
    found = {json.loads(one["json"])["path"]: npy(one["state.npy"])[:, 0].tolist() for one in samples}
    assert found == {f"{seed}/episode.mcap": values_of(seed)[:40] for seed in range(50)}
    assert len(samples) == len(set(row_ids(tmp_path / "out"))) == 50


@pytest.mark.parametrize("source", ["bags/**/*.mcap", "bags"])
def test_a_folder_of_format_1_that_was_begun_on_a_glob_over_bags_gets_each_clip_once(tmp_path, request, capsys, source):
    """One bag has a clip packed and a clip staged. Today its depth would not be taken, its camera would be matched
    otherwise, and the other bag's extra joint would be refused.
    """
    shutil.copytree(request.config.rootpath / "tests/stored/prepare_1", tmp_path, dirs_exist_ok=True)
    first_shard = (tmp_path / "out/shard-000000.tar").read_bytes()
    for made in (6, 0):
        assert main(["prepare", f"{tmp_path}/{source}", f"--out={tmp_path}/out", f"--config={tmp_path}/job.toml"]) == 0
        printed = "".join(capsys.readouterr())
        assert f"This run  {made} clips" in printed
        assert last_lines(printed)[1] == "Clips 8 in: 8 written, 0 skipped, 0 failed"
    samples = read_samples(tmp_path / "out")
    assert sorted(npy(one["state.npy"])[0].tolist() for one in samples) == [
        [first] for first in (0, 10, 20, 30, 100, 110, 120, 130)
    ]
    assert all("depth.mp4" in one for one in samples)
    assert (tmp_path / "out/shard-000000.tar").read_bytes() == first_shard
    telling = [name for name, data in contents(tmp_path / "out").items() if b"/tmp/robot" in data]
    assert [name.partition("-")[0] for name in telling] == ["shard"] * 2


def test_a_stored_list_of_faulty_episodes_opens_and_is_kept_for_those_that_a_run_does_not_meet(job):
    job.add("good")
    job.run()
    stored = Path(__file__).parents[1] / "stored/output_2/faulty.json"
    shutil.copy(stored, job.out / "_job")
    job.add("other")
    damage_a_chunk(job.folder / "other.mcap", -3)
    job.run(status=1)
    faulty = json.loads((job.out / "_job/faulty.json").read_text())
    assert len(faulty) == 2 and set(json.loads(stored.read_text())) < set(faulty)
