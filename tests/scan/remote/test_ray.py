"""A real cluster of two nodes gives what the native runner gives."""

import os
import shutil
import signal
import subprocess
import sys
import warnings

import pyarrow as pa
import pytest
from daft import col

import daft_mcap as dm
from tests.support.fleet_rows import FRONT, JOINTS, clips, rows
from tests.support.query_errors import ROUTES, caught, damage_a_chunk, damaged_recording
from tests.support.ray_cluster import RayCluster
from tests.support.recordings import write
from tests.support.robot_topics import texts
from tests.support.s3_server import shared_s3
from tests.support.training import NUMBERS, state_topic, tick
from tests.support.web_server import WebServer

TASK_BYTES = 1 << 20


@pytest.fixture(scope="module")
def cluster():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DAFT_MCAP_THREADS", "3")
        patch.setenv("DAFT_MCAP_MEMORY", "1GiB")
        cluster = RayCluster().__enter__()
    yield cluster
    cluster.__exit__()


@pytest.fixture
def server(fleet):
    with WebServer(fleet.parent) as server:
        yield server


def urls(server, fleet):
    return [f"{server.url}/fleet/{path.name}" for path in sorted(fleet.iterdir())]


def shards(files):
    found = {name: data for name, data in files.items() if name.endswith(".tar")}
    assert found
    return found


# First, since Daft keeps every CPU of a cluster for the first driver that runs a query.
def test_prepare_makes_the_same_shards_on_ray_and_names_a_damaged_recording(cluster, server, fleet, tmp_path):
    (config := tmp_path / "job.toml").write_text("[video]\nresize = [32, 32]\n[shards]\nsamples_per_shard = 2\n")
    inputs = [*urls(server, fleet), str(tmp_path / "damaged.mcap")]
    shutil.copy(fleet / "episode_0.mcap", inputs[-1])
    for chunk in (0, -2):
        damage_a_chunk(inputs[-1], chunk)
    dm.prepare(inputs[:-1], tmp_path / "native", config)
    options = ["--out", tmp_path / "ray", "--config", config, "--ray", cluster.address]
    assert not cluster.worker_pids()
    command = [sys.executable, "-m", "daft_mcap.cli", "prepare", *inputs, *options]
    ended = subprocess.run(command, env=cluster.environment, timeout=300, stderr=subprocess.PIPE, text=True)
    assert (ended.returncode, f"daft-mcap: {inputs[-1]}: the chunk" in ended.stderr) == (1, True), ended.stderr
    native, ray = (
        {path.name: path.read_bytes() for path in tmp_path.glob(f"{name}/*.tar")} for name in ("native", "ray")
    )
    assert shards(ray) == shards(native)


def test_rows_are_the_same_on_ray(cluster, server, fleet):
    io_config = server.io_config()

    def query():
        return rows(clips("s3://fleet/", io_config=io_config, task_bytes=TASK_BYTES))

    assert cluster.run(query) == rows(clips(fleet))


def test_sidecars_spans_and_labels_reach_the_workers(cluster, tmp_path):
    (tmp_path / "in").mkdir()
    for name in "ab":
        write(tmp_path / "in" / f"{name}.mcap", state_topic(200), chunk_size=1)
    write(tmp_path / "in" / "a.steps.mcap", texts("/step", [(tick(0), "reach"), (tick(100), "lift")]))
    with WebServer(tmp_path) as server:
        table = pa.table({"path": ["s3://in/a.mcap", "s3://in/b.mcap"], "start_time": [tick(99), tick(198)]})
        table = table.append_column("end_time", [[tick(101), None]]).append_column("score", [[1, 2]])
        fields = {**NUMBERS, "step": dm.TextField("/step", default=""), "score": dm.LabelField(table, "score")}
        spec, io_config = dm.SampleSpec(fields, 30, sidecars=["{stem}.steps.mcap"]), server.io_config()
        found = cluster.run(lambda: dm.read_samples("s3://in/", spec, spans=table, io_config=io_config).to_pylist())
    values = sorted((row["state"][0], row["step"], row["score"]) for row in found)
    assert values == [(99.5, "reach", 1), (100.5, "lift", 1), (198.5, "", 2), (199.5, "", 2)]


@pytest.mark.parametrize("route", ROUTES)
def test_an_error_on_a_worker_is_an_mcap_error_with_its_path(cluster, tmp_path, route):
    path = damaged_recording(tmp_path / "a.mcap")
    found, message, is_dafts = cluster.run(lambda: caught(route, path))
    assert (found, f"{path}: th" in message, is_dafts) == (path, True, route != "udf")


def write_shards(paths, out, io_config):
    fields = {"front": dm.VideoField(FRONT, resize=(256, 256)), "state": dm.NumericField(JOINTS, "position")}
    samples = dm.read_samples(
        paths, fields, rate_hz=10, window=dm.WindowSpec(1.6, drop_partial=True), task_bytes=TASK_BYTES
    )
    samples = dm.skip_written(samples, out, io_config=io_config).with_column("mp4", dm.encode_mp4(col("front"), fps=10))
    members = {"front.mp4": "mp4", "state.npy": "state", "json": ["path", "window_start"]}
    dm.write_webdataset(samples, out, members, samples_per_shard=4, io_config=io_config)


def test_a_killed_worker_changes_no_shard_and_no_frame_enters_the_object_store(cluster, server, fleet):
    s3, paths = shared_s3(), urls(server, fleet)
    bucket = s3.new_bucket()
    write_shards(paths, f"{bucket}/native", s3.io_config())
    cluster.run(lambda: dm.list_topics(paths).into_partitions(2).collect().count_rows())
    workers, stored = cluster.worker_pids(), cluster.object_store_bytes()
    assert len(workers) == 2
    alive = list(workers)

    def kill_at_the_second_episode(request):
        # Both, since nothing tells which of them has a task in hand.
        while alive and request.path.endswith("1.mcap") and not request.headers["Range"].startswith("bytes=-"):
            os.kill(alive.pop(), signal.SIGKILL)

    server.fault = kill_at_the_second_episode
    cluster.run(write_shards, paths, f"{bucket}/ray", s3.io_config())
    assert not alive
    assert shards(s3.contents(f"{bucket}/ray")) == shards(s3.contents(f"{bucket}/native"))
    one_raw_clip = 16 * 256 * 256 * 3
    assert cluster.object_store_bytes() - stored < one_raw_clip / 3


def test_very_many_files_are_planned_on_the_cluster(cluster, fleet, tmp_path):
    content = (fleet / "episode_0.mcap").read_bytes()
    for number in range(11):
        os.link(fleet / "episode_0.mcap", tmp_path / f"{number}.mcap")
    (tmp_path / "11.mcap").write_bytes(content[:1_000_000])

    def plan(paths, spread, **options):
        from unittest import mock

        from daft_mcap.scan import opening

        with (
            mock.patch.multiple(opening, SPREAD_FROM=2 if spread else 99, _BATCH=3),
            mock.patch.object(opening, "open_recording", wraps=opening.open_recording) as opened_here,
            warnings.catch_warnings(record=True) as caught,
        ):
            warnings.simplefilter("always")
            found = rows(dm.list_topics(paths, **options))
        return (
            found,
            sorted(str(one.message) for one in caught if one.category is dm.McapWarning),
            opened_here.call_count,
        )

    with WebServer(tmp_path) as server:
        paths = [f"{server.url}/{number}.mcap" for number in range(13)]
        found, warned, opened_here = plan(paths, spread=False, on_error="skip")
        assert (len(warned), opened_here) == (2, 13)
        assert cluster.run(lambda: plan(paths, spread=True, on_error="skip")) == (found, warned, 1)
        with pytest.raises(RuntimeError, match=r"MissingFileError: .*12\.mcap: not found"):
            cluster.run(lambda: plan(paths, spread=True))


def test_the_driver_keeps_the_plans_that_the_cluster_made(cluster, server, tmp_path):
    def plan_twice(config):
        from unittest import mock

        import ray

        from daft_mcap.scan import opening
        from daft_mcap.work import measure

        def remote(**options):
            asked.append(options)
            return real(runtime_env={"env_vars": {"DAFT_MCAP_PLANS": str(tmp_path / "node")}}, **options)

        asked, real = [], ray.remote
        with (
            mock.patch.object(opening, "SPREAD_FROM", 2),
            mock.patch.object(ray, "remote", remote),
            mock.patch.dict(os.environ, DAFT_MCAP_PLANS=str(tmp_path / "driver")),
            measure() as done,
        ):
            for _ in range(2):
                dm.list_topics("s3://fleet", io_config=config)
        return len(asked), done["summaries"]

    assert cluster.run(plan_twice, server.io_config()) == (1, 0)


def test_a_large_input_is_divided_by_its_sizes_and_planned_by_the_workers(cluster, fleet):
    def read(lazily):
        from unittest import mock

        from daft_mcap.dataframe import lazy_scan
        from daft_mcap.scan import lazy, reading
        from daft_mcap.work import measure

        with (
            mock.patch.object(reading, "PLANNED_AT_THE_CALL", 0 if lazily else 99),
            mock.patch.object(lazy, "_FIRST_FILES", 1),
            mock.patch.object(lazy_scan, "shares", wraps=lazy_scan.shares) as divided,
            measure() as done,
        ):
            video = dm.VideoOptions(2, (32, 32))
            found = rows(dm.read(fleet, [FRONT, JOINTS], dm.WindowSpec(3.2), video, task_bytes=TASK_BYTES))
        return found, done["summaries"], divided.call_count

    assert cluster.run(lambda: read(lazily=True)) == (read(lazily=False)[0], 1, 1)


def test_the_threads_and_memory_that_the_nodes_were_started_with_reach_the_workers(cluster):
    def settings():
        import daft

        from daft_mcap import runtime

        @daft.func
        def seen(_: int) -> list[int]:
            return [os.getpid(), runtime.cores(), runtime.memory()]

        return os.getpid(), daft.range(1).select(seen(col("id"))).to_pydict()["id"][0]

    driver, (worker, *found) = cluster.run(settings)
    assert (worker != driver, found) == (True, [3, 1 << 30])
