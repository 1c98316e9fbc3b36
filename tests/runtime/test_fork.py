import threading
from contextlib import ExitStack

import pytest

from daft_mcap import runtime
from daft_mcap.errors import Warner
from tests.support.forks import in_fork

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def test_a_child_works_although_its_parent_held_every_lock_and_thread():
    release, loading, warner = threading.Event(), threading.Event(), Warner()
    warner.first("a.mcap", "cause")

    def child():
        with runtime.lock("test"):
            return [
                runtime.cache("tail_sizes").load("key", lambda: "the child's"),
                runtime.object_pool("decoders").take("kind", lambda: "new"),
                runtime.shared_pool("decode").submit(abs, -1).result(),
                runtime.run_all(abs, [-1, -2]),
                list(runtime.read_ahead(abs, [-1, -2], 2)),
                [warner.first(path, "cause") for path in ("a.mcap", "b.mcap")],
            ]

    def load():
        runtime.cache("tail_sizes").load("key", lambda: (loading.set(), release.wait(60)))

    runtime.object_pool("decoders").give_back("kind", "the parent's")
    with ExitStack() as held:
        held.callback(runtime.start_thread("test", load).join)
        held.callback(release.set)
        assert loading.wait(60)
        for _ in range(runtime.cores()):
            runtime.shared_pool("decode").submit(release.wait, 60)
        for lock in (runtime.lock("test"), runtime.cache("tail_sizes")._lock, runtime.object_pool("decoders")._lock):
            held.enter_context(lock)
        assert in_fork(child) == ["the child's", "new", 1, [1, 2], [1, 2], [False, True]]
    assert runtime.object_pool("decoders").take("kind", str) == "the parent's"
