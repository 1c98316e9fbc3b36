import threading
import time

import pytest

from daft_mcap.runtime import cores, feed_decoders, map_on_threads, run_all, start_thread, thread_pool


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


def test_no_thread_joins_a_call_while_other_calls_fill_the_cores():
    inside, done = threading.Barrier(cores(), timeout=60), threading.Event()
    others = [start_thread("test", run_all, lambda _: (inside.wait(), done.wait(60)), [0]) for _ in range(cores() - 1)]
    inside.wait()
    threads = run_all(lambda _: (time.sleep(0.002), threading.get_ident())[1], range(8))
    done.set()
    for thread in others:
        thread.join()
    assert set(threads) == {threading.get_ident()}


def test_scans_take_the_cores_that_no_decoder_uses_and_keep_their_errors():
    together = threading.Barrier(cores(), timeout=60)
    scans = [feed_decoders(together.wait) for _ in range(2 * cores())]
    assert isinstance(feed_decoders(lambda: 1 / 0).exception(60), ZeroDivisionError)
    assert [scan.exception(60) for scan in scans] == [None] * len(scans)


def test_pools_nest_in_any_order_without_a_deadlock():
    def middle(number):
        return sum(map_on_threads(lambda one: sum(run_all(abs, [one, number])), range(3), 1))

    assert run_all(middle, range(40)) == [3 + 3 * number for number in range(40)]


def test_a_closed_generator_drops_queued_jobs_and_does_not_wait_for_a_running_one():
    release = threading.Event()

    def jobs():
        with thread_pool(1) as pool:
            yield pool.submit(release.wait, 60), pool.submit(int)

    running, queued = next(generator := jobs())
    generator.close()
    assert queued.cancelled()
    assert running.cancelled() or not running.done()
    release.set()
