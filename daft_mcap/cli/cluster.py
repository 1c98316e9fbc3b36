"""The `--ray` option."""

import daft

from daft_mcap.errors import McapError, import_extra


def join_cluster(address: str) -> None:
    ray = import_extra("ray", "ray")
    try:
        ray.init(address, logging_level="ERROR")
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise McapError(f"--ray {address}: no Ray cluster answers there. Check it with `ray status`.") from error
    daft.set_runner_ray(noop_if_initialized=True)
