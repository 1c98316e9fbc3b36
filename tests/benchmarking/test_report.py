import re
import sys

import pytest

from benchmarking import __main__ as command
from benchmarking.harness import Figure
from benchmarking.report import stored
from benchmarking.report.page import markdown
from benchmarking.report.write import write_report


def test_the_page_says_which_targets_are_missed():
    figures = [
        Figure("a | b", 1234.5, "MiB", at_most=1024),
        Figure("fast", 2.5, at_least=2),
        Figure("free", -0.25, "s"),
    ]
    page = markdown({"clips": stored.Result("2 cores", 3, figures)}, {})
    assert r"| [Clips](#clips) | 1 of 2 | a \| b |" in page
    assert r"| a \| b | 1,234 MiB | ≤ 1,024 MiB | **missed** |" in page
    assert "| fast | 2.50× | ≥ 2× | met |" in page
    assert "| free | −0.250 s |  |  |" in page
    assert "`python -m benchmarking clips --repeats 3` on 2 cores." in page


def test_every_stored_result_is_reported_with_its_chart(tmp_path):
    results = stored.load()
    page = write_report(results, tmp_path).read_text()
    assert len(re.findall("^## ", page, re.MULTILINE)) == len(results)
    assert set(re.findall(r"\(images/(.*?)\)", page)) == {path.name for path in tmp_path.glob("images/*")}


@pytest.mark.parametrize("figures", [[], [Figure("new", 2)]])
def test_only_a_suite_that_measures_replaces_its_result(tmp_path, monkeypatch, figures):
    monkeypatch.setattr(stored, "RESULTS", tmp_path)
    monkeypatch.setattr("benchmarking.suites.nvdec.run", lambda repeats: iter(figures))
    monkeypatch.setattr(sys, "argv", ["benchmarking", "nvdec", "--no-report"])
    stored.save("nvdec", stored.Result("a GPU", 1, [Figure("old", 1)]))
    command.main()
    assert stored.load()["nvdec"].figures == (figures or [Figure("old", 1)])


def test_one_run_is_named_once_and_a_suite_of_another_run_names_its_own():
    results = {suite: stored.Result("2 cores", 1, [Figure("a", 1)], "run") for suite in ("clips", "peers", "audit")}
    page = markdown(results, {})
    assert "All figures come from one run of `python -m benchmarking --repeats 1` on 2 cores.\n" in page
    assert page.count("2 cores") == 1
    page = markdown(results | {"audit": stored.Result("4 cores", 3, [Figure("a", 1)], "other")}, {})
    assert "on 2 cores, unless their suite names another." in page
    assert re.findall("Measured by (.*)", page) == ["`python -m benchmarking audit --repeats 3` on 4 cores."]


def test_a_contender_that_beats_its_floor_is_flagged():
    figures = [Figure("slower", 90, "frames/s", of_floor=0.9), Figure("faster", 110, "frames/s", of_floor=1.1)]
    page = markdown({"peers": stored.Result("2 cores", 1, figures)}, {})
    assert "|  | Beats the floor: faster |" in page
    assert "| faster | 110 frames/s |  | **beats the floor** |" in page
    assert "| slower | 90 frames/s |  |  |" in page


def test_a_suite_that_fails_keeps_its_figures_and_stops_no_other(tmp_path, monkeypatch):
    def failing(repeats):
        yield Figure("half", 1)
        raise RuntimeError("no peer")

    monkeypatch.setattr(stored, "RESULTS", tmp_path)
    monkeypatch.setattr("benchmarking.suites.nvdec.run", failing)
    monkeypatch.setattr("benchmarking.suites.clips.run", lambda repeats: iter([Figure("new", 2)]))
    monkeypatch.setattr(sys, "argv", ["benchmarking", "nvdec", "clips", "--no-report"])
    stored.save("nvdec", stored.Result("a GPU", 1, [Figure("old", 1)]))
    with pytest.raises(SystemExit, match=r"earlier figures: nvdec$"):
        command.main()
    assert {suite: one.figures[0].name for suite, one in stored.load().items()} == {"clips": "new", "nvdec": "old"}
