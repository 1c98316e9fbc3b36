import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from daft_mcap.runtime import per_process
from daft_mcap.storage import prefetch
from daft_mcap.storage.options import RetryPolicy
from daft_mcap.storage.prefetch import fetch_ahead
from daft_mcap.storage.retries import RequestFailure, with_retries

MIB = 1 << 20
CONTENT = bytes(range(251)) * 40


@pytest.fixture
def settle(monkeypatch):
    """Gives the bytes still held once the test's own fetching threads have ended."""
    monkeypatch.setattr(prefetch, "_fetcher", per_process(prefetch._Fetcher))
    threads = ThreadPoolExecutor(64)
    monkeypatch.setattr(prefetch, "shared_pool", lambda _: threads)

    def held_bytes():
        threads.shutdown()
        return prefetch._fetcher().held_bytes

    return held_bytes


@given(st.lists(st.tuples(st.integers(0, 11_000), st.integers(0, 3000))))
def test_any_ranges_come_back_in_their_order(ranges):
    fetched = fetch_ahead(lambda offset, length: CONTENT[offset : offset + length], ranges)
    assert list(fetched) == [CONTENT[offset : offset + length] for offset, length in ranges]


def requests_for(ranges):
    asked = []
    list(fetch_ahead(lambda *request: asked.append(request) or b"", ranges))
    return sorted(asked)


def test_neighbours_share_a_request_and_what_lies_between_others_is_not_fetched():
    touching = [(index * MIB // 2, MIB // 2) for index in range(30)]
    assert [length // MIB for _, length in requests_for(touching)] == [1, 2, 4, 4, 4]
    apart = [(index * 110_000, 100_000) for index in range(5)]
    assert requests_for(apart) == apart


def test_requests_are_in_flight_together():
    together = threading.Barrier(8, timeout=30)
    assert len(list(fetch_ahead(lambda *_: bytes(together.wait()), [(index * MIB, 10) for index in range(8)]))) == 8


def test_a_reader_that_stops_early_wastes_little_and_frees_the_budget(settle):
    asked = []
    reader = fetch_ahead(lambda _, length: asked.append(length) or bytes(length), [(i * MIB, MIB) for i in range(999)])
    next(reader)
    reader.close()
    assert settle() == 0
    assert sum(asked) <= 12 * MIB


def test_all_readers_share_one_budget_and_none_is_starved(monkeypatch, settle):
    monkeypatch.setattr(prefetch, "budget", lambda _: 5000)
    readers = [fetch_ahead(lambda _, length: bytes(length), [(i * MIB, 1000) for i in range(20)]) for _ in range(10)]
    held = [prefetch._fetcher().held_bytes for _ in range(20) for reader in readers if next(reader)]
    assert (len(held), max(held), settle()) == (200, 5000, 0)


def test_closing_ends_the_retries_of_requests_made_ahead(settle):
    failed = threading.Event()

    def fail():
        failed.set()
        raise RequestFailure("HTTP 503", 503)

    retry_policy = RetryPolicy(tries=1000, first_backoff_s=10)
    reader = fetch_ahead(
        lambda offset, _: with_retries("f", retry_policy, fail) if offset else b"x", [(0, 1), (MIB, 1)]
    )
    next(reader)
    assert failed.wait(30)
    reader.close()
    assert settle() == 0


def test_an_error_comes_in_its_turn(settle):
    reader = fetch_ahead(lambda offset, _: bytes(1 // (MIB - offset) + 1), [(0, 1), (MIB, 1), (MIB // 2, 1)])
    assert next(reader) == b"\0"
    with pytest.raises(ZeroDivisionError):
        next(reader)
    assert settle() == 0
