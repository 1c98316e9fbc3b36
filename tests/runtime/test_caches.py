import threading

from daft_mcap.runtime import map_on_threads
from daft_mcap.runtime.caches import Cache, ObjectPool


def test_the_least_recently_used_goes_and_the_newest_stays_however_heavy():
    cache = Cache(10)
    for key in "abb":
        cache.put(key, key, 5)
    cache.get("a")
    cache.put("c", "c", 5)
    assert list(map(cache.get, "abc")) == ["a", None, "c"]
    cache.put("d", "d", 99)
    assert list(map(cache.get, "acd")) == [None, None, "d"]


def test_threads_that_want_one_key_load_it_once_even_if_it_is_none():
    cache, loads, together = Cache(10), [], threading.Barrier(8, timeout=60)
    map_on_threads(lambda _: (together.wait(), cache.load("key", lambda: loads.append(1))), range(8), 8)
    assert loads == [1]


def test_a_renewed_value_is_not_discarded_for_the_stale_one():
    cache, stale = Cache(10), object()
    renewed = cache.put("key", object())
    assert [cache.discard("key", one) for one in (stale, renewed, renewed)] == [False, True, False]


def test_an_idle_object_goes_to_one_taker_of_its_kind_and_only_a_few_are_kept():
    pool = ObjectPool(6)
    pool.give_back("front", "a")
    pool.give_back("wrist", "b")
    assert [pool.take(kind, str) for kind in ("side", "front", "front", "wrist")] == ["", "a", "", "b"]
    for kind in range(10_000):
        pool.give_back(kind, "c")
    assert (pool.take(0, str), pool.take(9_999, str)) == ("", "c")
