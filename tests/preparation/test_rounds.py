"""A large input is planned as the job runs. Here large is over two episodes, and a whole plan is the oracle."""

import json
import shutil
from contextlib import contextmanager

import pytest
from mcap.reader import make_reader

from daft_mcap.export.resume.staging import Staging
from daft_mcap.preparation import plan, preview
from daft_mcap.runtime import cache
from daft_mcap.scan.episodes import EpisodeListing
from tests.support.file_reads import noted_reads, settle
from tests.support.pictures import numbered
from tests.support.prepare_jobs import JOINTS, SMALL, Job, joints, npy
from tests.support.query_errors import damage_a_chunk
from tests.support.recordings import SECOND, T0, Topic, camera, write
from tests.support.shards import contents, read_samples

STATE = '[signals.state]\ntopic = "/joint_states"\n'


@pytest.fixture
def job(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(plan, "PLANNED_WHOLE", 2)
    monkeypatch.setattr(plan, "ROUND_SIZES", (1, 3))
    monkeypatch.setattr(preview, "SAMPLED_RECORDINGS", 1)
    monkeypatch.setattr(preview, "SEARCHED_AT_ONCE", 2)
    return Job(tmp_path, capsys)


@contextmanager
def planned_whole():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan, "PLANNED_WHOLE", 1000)
        yield


def add(job, names, seconds=2, topics=("/joint_states",), order=JOINTS):
    for name in names:
        signals = (joints(topic, seconds, 1000 * ord(name), order) for topic in topics)
        write(job.folder / f"{name}.mcap", *signals, chunk_size=2000)
        job.rows.append({"path": f"{name}.mcap", "task": name})


def run_both_ways(job, config=SMALL, status=0):
    """The counts of episodes and of clips, once the two folders are seen to be the same."""
    printed = [job.run(config, status=status)]
    with planned_whole():
        printed.append(job.run(config, job.folder / "whole", status))
    assert contents(job.out) == contents(job.folder / "whole")
    labels = "Episodes  ", "Clips   ", "daft-mcap: "
    own, whole = ([line for line in text.splitlines() if line.startswith(labels)] for text in printed)
    assert own == whole
    return [line[10:] for line in own if not line.startswith("daft-mcap")]


@pytest.mark.filterwarnings("ignore::daft_mcap.McapWarning")
def test_rounds_give_the_shards_the_report_and_the_counts_of_a_whole_plan(job):
    job.rows.append({"path": "missing.mcap"})
    add(job, "ab")
    add(job, "c", seconds=0.5)
    add(job, "d", order=JOINTS[::-1])
    (job.folder / "backup").mkdir()
    shutil.copy(job.folder / "a.mcap", job.folder / "backup")
    job.rows.append({"path": "backup/a.mcap", "task": "copy"})
    add(job, "ef")
    (job.folder / "f.mcap").write_text("<html>")
    damage_a_chunk(job.folder / "e.mcap", -3)
    assert run_both_ways(job, status=1)[0] == "8 in: 3 written, 2 skipped, 3 failed"
    assert [facts["task"] for facts in job.facts()][:6] == [*"aabbdd"]
    assert npy(read_samples(job.out)[4]["state.npy"])[0].tolist() == [100_000, 100_100, 100_200]


def test_the_first_clip_waits_for_one_round_and_a_second_run_opens_no_file(job, monkeypatch):
    add(job, "abcde")
    monkeypatch.setenv("DAFT_MCAP_PLANS", str(job.folder / "plans"))
    settle()
    opened, staged_after, open_some, stage = [], [], EpisodeListing.open, Staging.add
    monkeypatch.setattr(EpisodeListing, "open", lambda self, some: opened.extend(some) or open_some(self, some))
    monkeypatch.setattr(Staging, "add", lambda *given: staged_after.append(len(opened)) or stage(*given))
    assert "1 episode, 2 clips; 4 more will be opened" in job.run(SMALL + STATE)
    assert (staged_after[0], job.done["summaries"]) == (1, 5)
    cache("local_chunks").clear()
    with noted_reads() as read:
        assert "5 episodes, 10 clips, 10 of them done" in job.run(SMALL + STATE)
    assert not [name for name in read if name.endswith(".mcap")]


def test_an_error_in_a_late_round_loses_no_clip_and_each_round_has_its_own_delays(job):
    add(job, "abcde")
    for row, lag in zip(job.rows, [0, 0.1, 0.2, 0.3, 1e6], strict=True):
        row["lag"] = float(lag)
    config = SMALL + STATE + 'delay_s = "lag"'
    assert "over an hour" in job.run(config, status=1)
    job.rows[-1]["lag"] = 0.4
    assert "This run  2 clips" in job.run(config)
    run_both_ways(job, config)
    firsts = [npy(sample["state.npy"])[0, 0] % 1000 for sample in read_samples(job.out)[::2]]
    assert firsts == pytest.approx([0, 0.1, 0.2, 0.3, 0.4], abs=0.01)


@pytest.mark.parametrize(
    "signal", ['topic = "/late"', 'topic = ["/late", "/joint_states"]'], ids=["one topic", "a choice of topics"]
)
def test_a_topic_that_only_a_late_episode_has_is_found(job, signal):
    add(job, "abcd")
    add(job, "e", topics=["/late"])
    run_both_ways(job, f"{SMALL}[signals.state]\n{signal}")
    assert npy(read_samples(job.out)[-1]["state.npy"])[0, 0] == 101_001


def test_a_topic_that_none_has_is_refused_before_any_clip(job):
    add(job, "abc")
    assert "Close names: /joint_states" in job.run(SMALL + STATE.replace("states", "stats"), status=1)
    assert not (job.out / "_job/job.json").exists()


@pytest.mark.filterwarnings("ignore::daft_mcap.McapWarning")
def test_a_topic_that_only_a_late_episode_has_is_taken_by_default(job):
    add(job, "abc")
    add(job, "d", topics=["/joint_states", "/joint_commands"], order=JOINTS[::-1])
    add(job, "e", topics=["/joint_states", "/joint_commands"])
    assert run_both_ways(job)[1] == "10 in: 10 written, 0 skipped, 0 failed"
    assert ["actions.npy" in sample for sample in read_samples(job.out)[::2]] == [False] * 3 + [True] * 2
    assert npy(read_samples(job.out)[-2]["actions.npy"])[0].tolist() == [101_200, 101_100, 101_000]


@pytest.mark.parametrize(("late", "made"), [("/joint_states", 4), ("/joint_commands", 6)])
def test_a_job_that_stopped_before_it_had_seen_every_episode_still_takes_their_topics(job, late, made):
    add(job, "ab")
    add(job, "c", topics=[late])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(preview.Preview, "search_on", lambda _: 1 / 0)
        assert "division by zero" in job.run(status=1)
    assert f"This run  {made} clips" in job.run()
    assert ["actions.npy" in sample for sample in read_samples(job.out)] == [False] * 4 + [made == 6] * 2
    assert "provisional" not in (job.out / "_job/job.json").read_text()


def test_a_cameras_topic_is_chosen_by_the_frames_of_every_episode(job):
    """The first episodes have all the frames on both topics."""
    for name, frames in zip("abcde", [31, 31, 5, 5, 5], strict=True):
        topics = (
            camera(numbered("h264", frames), "/front/image_raw/ffmpeg"),
            camera(numbered("h264", 31), "/front/image_raw/foxglove"),
        )
        write(job.folder / f"{name}.mcap", *topics)
        job.rows.append({"path": f"{name}.mcap"})
    run_both_ways(job)
    assert json.loads((job.out / "_job/job.json").read_text())["found"]["cameras"] == {"front": topics[1].name}


def test_a_job_whose_first_episodes_have_nothing_to_take_looks_further(job):
    write(job.folder / "a.mcap", Topic("/note", [(T0, b"{}")], "Note", "json", b"{}", "jsonschema"))
    job.rows.append({"path": "a.mcap"})
    add(job, "bc")
    assert run_both_ways(job)[1] == "4 in: 4 written, 0 skipped, 0 failed"


@pytest.mark.filterwarnings("ignore::daft_mcap.McapWarning")
@pytest.mark.parametrize("change", ["grown", "trimmed"])
def test_a_changed_episode_in_a_middle_round_continues_or_supersedes_its_old_clips(job, change):
    add(job, "a")
    add(job, "b", seconds=4)
    add(job, "cde")
    whole = (job.folder / "b.mcap").read_bytes()
    if change == "grown":
        (job.folder / "b.mcap").write_bytes(whole[: len(whole) // 2])
    run_both_ways(job)
    if change == "grown":
        (job.folder / "b.mcap").write_bytes(whole)
    else:
        job.rows[1]["end_time"] = T0 + 3 * SECOND
    clips = {"grown": 12, "trimmed": 11}[change]
    assert run_both_ways(job)[1] == f"{clips} in: {clips} written, 0 skipped, 0 failed"
    assert len(job.facts()) == {"grown": 12, "trimmed": 15}[change]


def test_a_bad_chunk_fails_the_same_clips_whatever_the_size_of_a_task(job):
    add(job, "a", seconds=12)
    damage_a_chunk(job.folder / "a.mcap", 19)
    with open(job.folder / "a.mcap", "rb") as file:
        chunk = make_reader(file).get_summary().chunk_indexes[19]
    assert T0 + 6 * SECOND < chunk.message_start_time < chunk.message_end_time < T0 + 7 * SECOND
    job.run(status=1)
    job.run(SMALL + "[input]\ntask_bytes = 1000", job.folder / "small", 1)
    assert read_samples(job.out) == read_samples(job.folder / "small")
    assert {*range(12)} - {(facts["window_start"] - T0) // SECOND for facts in job.facts()} == {6}
