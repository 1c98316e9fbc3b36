"""Runs a function in a process with no network, since MediaPipe has no switch for its usage metrics."""

import json
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

# A network namespace of its own, in which only the loopback interface exists.
NO_NETWORK = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def offline(function, **arguments):
    """The JSON result of `function`, which is "module:name", and what the process wrote to stderr."""
    if not shutil.which("unshare") or subprocess.run([*NO_NETWORK, "true"]).returncode:
        pytest.skip("no network namespace can be made here, so MediaPipe's usage metrics cannot be blocked")
    command = [*NO_NETWORK, sys.executable, "-m", __name__, function, json.dumps(arguments, default=str)]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1]), done.stderr


if __name__ == "__main__":
    module, name = sys.argv[1].split(":")
    print("\n" + json.dumps(getattr(import_module(module), name)(**json.loads(sys.argv[2]))))
