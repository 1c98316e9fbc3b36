import pytest

from benchmarking import harness
from benchmarking.harness import Contender, Timing, race

SECONDS = {"ours": 1, "close": 1.1, "far": 5}
CONTENDERS = {name: Contender(name) for name in SECONDS}


@pytest.fixture
def runs(monkeypatch):
    names = []

    def run_once(contender):
        names.append(contender.function)
        return Timing(SECONDS[contender.function], 0, 0, {"round": names.count(contender.function)})

    monkeypatch.setattr(harness, "run_once", run_once)
    return names


def test_only_contenders_near_a_target_take_turns_for_three_rounds(runs):
    timings = race(CONTENDERS, 1, [("ours", "close", 1), ("ours", "far", 1)])
    assert runs == ["ours", "close", "far", "ours", "close", "ours", "close"]
    assert {name: timing.output["round"] for name, timing in timings.items()} == {"ours": 2, "close": 2, "far": 1}


@pytest.mark.parametrize(("target", "rounds"), [(4, 1), (4.5, 3), (5.5, 3), (6.5, 1)])
def test_a_ratio_is_near_its_target_on_either_side(runs, target, rounds):
    race(CONTENDERS, 1, [("ours", "far", target)])
    assert runs.count("far") == rounds


def test_races_that_share_timings_run_no_round_twice(runs):
    taken = {}
    race({"first": CONTENDERS["ours"]}, 2, taken=taken)
    race({"ours": CONTENDERS["ours"], "far": CONTENDERS["far"]}, 1, taken=taken)
    assert runs == ["ours", "ours", "far"]
