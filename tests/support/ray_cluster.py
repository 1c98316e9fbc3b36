"""A real Ray cluster of two nodes on loopback.

    with RayCluster() as cluster:
        rows = cluster.run(lambda: dm.read(paths).to_arrow())    # on Daft's Ray runner
        subprocess.run(["daft-mcap", "prepare", ..., "--ray", cluster.address], env=cluster.environment)

Daft's runner is chosen once in a process, so `run` sends its function to a driver process of the cluster's own.
"""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from unittest import mock

_ROOT = Path(__file__).parents[2]
_KEPT_ON_LOOPBACK = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "AWS_EC2_METADATA_DISABLED": "true",
    "DAFT_ANALYTICS_ENABLED": "0",
    "DO_NOT_TRACK": "1",
    "DAFT_PROGRESS_BAR": "0",
}


class RayCluster:
    def __enter__(self):
        self._folder = tempfile.mkdtemp(prefix="ray-")  # Short, since it holds sockets.
        self.environment = {**os.environ, **_KEPT_ON_LOOPBACK, "PYTHONPATH": str(_ROOT), "RAY_TMPDIR": self._folder}
        self._pipe, far = multiprocessing.Pipe()
        with far:
            self._driver = subprocess.Popen(
                [sys.executable, "-m", __name__, str(far.fileno())],
                env=self.environment,
                pass_fds=[far.fileno()],
                start_new_session=True,
            )
        try:
            self.address = self._pipe.recv()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._pipe.close()
        with suppress(subprocess.TimeoutExpired):
            self._driver.wait(15)
        with suppress(ProcessLookupError):
            os.killpg(self._driver.pid, signal.SIGKILL)
        self._driver.wait()
        shutil.rmtree(self._folder, ignore_errors=True)

    def run(self, function, *arguments):
        from daft.pickle import cloudpickle

        if function.__module__.startswith("tests.") and function.__module__ != __name__:
            cloudpickle.register_pickle_by_value(sys.modules[function.__module__])
        self._pipe.send_bytes(cloudpickle.dumps((function, arguments)))
        failure, result = self._pipe.recv()
        if failure:
            raise RuntimeError(f"The Ray driver raised:\n{failure}")
        return result

    def worker_pids(self):
        """The processes in which Daft runs tasks, one on each node, once a query has run."""
        return self.run(_worker_pids)

    def object_store_bytes(self):
        """All that has been put into the nodes' object stores so far."""
        return self.run(_object_store_bytes)


def _worker_pids():
    import ray._private.state

    actors = ray._private.state.actors().values()
    return [one["Pid"] for one in actors if one["ActorClassName"] == "RaySwordfishActor" and one["State"] == "ALIVE"]


def _object_store_bytes():
    import ray
    from ray._private.internal_api import get_memory_info_reply, get_state_from_address

    state = get_state_from_address(ray.get_runtime_context().gcs_address)
    return get_memory_info_reply(state).store_stats.cumulative_created_bytes


def _drive(pipe):
    import daft
    import ray
    from daft.pickle import loads
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "object_store_memory": 300 << 20, "node_ip_address": "127.0.0.1"}
    # Ray's API server asks the clouds' metadata addresses where it is, even with usage statistics turned off.
    with mock.patch("ray._private.node.Node.start_api_server"):
        cluster = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
    try:
        cluster.add_node(**node)
        ray.init(cluster.address, log_to_driver=False)
        daft.set_runner_ray()
        pipe.send(cluster.address)
        with suppress(EOFError):
            while message := pipe.recv_bytes():
                try:
                    function, arguments = loads(message)
                    pipe.send((None, function(*arguments)))
                except Exception:
                    pipe.send((traceback.format_exc(), None))
    finally:
        ray.shutdown()
        cluster.shutdown()


if __name__ == "__main__":
    _drive(Connection(int(sys.argv[1])))
