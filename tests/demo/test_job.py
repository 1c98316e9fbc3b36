import json
from functools import partial

from PIL import Image

from daft_mcap.cli import main
from daft_mcap.demo import recordings
from tests.support.shards import contents, read_samples


def test_the_demo_runs_the_whole_job_and_finds_the_faults_that_it_planted(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(recordings, "write_episodes", partial(recordings.write_episodes, size=(160, 160), fps=10))
    monkeypatch.chdir(tmp_path)
    assert main(["demo"]) == 0
    assert Image.open("demo/clips.png").size == (8 * 160, 8 * 160)
    qualities = [json.loads(sample["json"])["quality"] for sample in read_samples("demo/shards")]
    assert [clip for clip, quality in enumerate(qualities) if "dark" in quality["front"]["problems"]] == [3]
    assert [clip for clip, quality in enumerate(qualities) if "missing_frames" in quality["wrist"]["problems"]] == [5]

    before = contents("demo")
    assert main(["demo"]) == 0
    assert "This run  0 clips" in capsys.readouterr().out
    assert contents("demo") == before


def test_the_demo_overwrites_nothing_of_the_users(tmp_path, capsys):
    (tmp_path / "manifest.jsonl").write_text("mine")
    assert main(["demo", "--out", str(tmp_path)]) == 1
    assert "would overwrite" in capsys.readouterr().err
    assert contents(tmp_path) == {"manifest.jsonl": b"mine"}
