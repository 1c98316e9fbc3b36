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
    assert sorted(re.findall(r"benchmarking (\w+) --repeats", page)) == sorted(results)
    assert set(re.findall(r"\(images/(.*?)\)", page)) == {path.name for path in tmp_path.glob("images/*")}


@pytest.mark.parametrize("figures", [[], [Figure("new", 2)]])
def test_only_a_suite_that_measures_replaces_its_result(tmp_path, monkeypatch, figures):
    monkeypatch.setattr(stored, "RESULTS", tmp_path)
    monkeypatch.setattr("benchmarking.suites.nvdec.run", lambda repeats: iter(figures))
    monkeypatch.setattr(sys, "argv", ["benchmarking", "nvdec", "--no-report"])
    stored.save("nvdec", stored.Result("a GPU", 1, [Figure("old", 1)]))
    command.main()
    assert stored.load()["nvdec"].figures == (figures or [Figure("old", 1)])
