import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.pictures import numbered
from tests.support.recordings import camera, write

QUOTAS = {
    "v1": {"cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "100000"},
    "v2": {"cpu.max": "100000 100000", "cgroup.controllers": "cpu"},
}
# In a mount namespace of its own, a folder stands in for what a container sees of its cgroup.
CONTAINER = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount --bind "$0" /sys/fs/cgroup && exec "$@"']
PROGRAM = """
import json, pathlib, sys, threading
import daft_mcap as dm
from daft_mcap.runtime import cores

dm.read(sys.argv[1], video=dm.VideoOptions()).collect()
native = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
decoding = [thread for thread in threading.enumerate() if "decode" in thread.name]
print(json.dumps([cores(), len(decoding), sum(name.startswith("DAFTCPU") for name in native)]))
"""


@pytest.mark.parametrize("version", QUOTAS)
def test_a_quota_of_one_core_bounds_the_threads(tmp_path, version):
    for name, text in QUOTAS[version].items():
        (tmp_path / "cgroup" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "cgroup" / name).write_text(text)
    container = [*CONTAINER, tmp_path / "cgroup"]
    if not shutil.which("unshare") or subprocess.run([*container, "true"]).returncode or os.cpu_count() == 1:
        pytest.skip("no mount namespace can be made here, or there is one core anyway")
    path = write(tmp_path / "x.mcap", camera(numbered("h264", 40)))
    done = subprocess.run([*container, sys.executable, "-c", PROGRAM, path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    cores, decoding, computing = json.loads(done.stdout.splitlines()[-1])
    assert (cores, decoding) == (1, 0)
    # Daft looks only for the version of cgroups that the kernel uses.
    if (version == "v1") == (":cpu" in Path("/proc/self/cgroup").read_text()):
        assert computing == 1
