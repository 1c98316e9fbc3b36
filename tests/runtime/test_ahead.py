import itertools
import threading

import pytest

from daft_mcap.runtime import ReadAhead, read_ahead, thread_pool


def test_results_keep_their_order_whichever_ends_first():
    last_is_done = threading.Event()

    def work(number):
        last_is_done.set() if number == 3 else last_is_done.wait(60)
        return number

    assert list(read_ahead(work, range(4), 4)) == [0, 1, 2, 3]


@pytest.mark.parametrize("threads", [0, 3])
def test_it_runs_no_further_ahead_than_its_threads(threads):
    items = itertools.count()
    assert list(itertools.islice(read_ahead(abs, items, threads), 5)) == [0, 1, 2, 3, 4]
    assert next(items) == 5 + threads


@pytest.mark.parametrize(
    ("work", "items"), [(lambda n: 2 // n, lambda: [2, 1, 0, 1]), (abs, lambda: (2 // n for n in [2, 1, 0, 1]))]
)
def test_an_error_of_the_work_or_of_the_items_comes_after_the_results_before_it(work, items):
    results = read_ahead(work, items(), 4)
    assert [next(results), next(results)] == [1, 2]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_a_queue_starts_only_what_fits_its_weight():
    with thread_pool(1) as pool:
        queue = ReadAhead(abs, [3, 3, 9, 1], pool, weigh=abs)
        queue.fill(10, weight=8)
        assert [queue.pop().result() for _ in range(len(queue))] == [3, 3]
        queue.fill(10, weight=8)
        assert not queue
        queue.fill(1)
        assert (queue.pop().result(), len(queue)) == (9, 0)
