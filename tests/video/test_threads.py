import threading

import pytest

from daft_mcap.runtime.object_pool import ObjectPool
from daft_mcap.runtime.process import cores
from daft_mcap.runtime.threads import run_all


def test_each_job_runs_once_and_results_keep_their_order_also_when_jobs_share_out_their_own():
    ran = []

    def inner(number):
        ran.append(number)
        return number

    assert run_all(lambda tens: run_all(inner, range(tens, tens + 10)), range(0, 300, 10)) == [
        list(range(tens, tens + 10)) for tens in range(0, 300, 10)
    ]
    assert sorted(ran) == list(range(300))


def test_the_error_is_that_of_the_first_job_that_fails_whichever_fails_sooner():
    later_has_failed = threading.Event()

    def work(number):
        if number == 1 and cores() > 1:
            later_has_failed.wait(10)
        if number == 3:
            later_has_failed.set()
        if number in (1, 3):
            raise ValueError(number)

    with pytest.raises(ValueError, match="1"):
        run_all(work, range(4))


def test_a_spare_goes_to_one_taker_of_its_kind_and_only_a_few_are_kept():
    spares = ObjectPool()
    spares.give_back("front", "a")
    spares.give_back("wrist", "b")
    assert [spares.take(kind) for kind in ("side", "front", "front", "wrist")] == [None, "a", None, "b"]
    for kind in range(10_000):
        spares.give_back(kind, "c")
    assert (spares.take(0), spares.take(9_999)) == (None, "c")
