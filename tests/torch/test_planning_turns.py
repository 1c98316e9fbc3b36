"""Ranks are forked processes. Those on different machines have different plan caches."""

import json
import multiprocessing
import os
import signal
import time
from pathlib import Path

import pytest
import torch.distributed as dist

from daft_mcap import McapError
from daft_mcap.torch import McapIterableDataset, planning_turns
from tests.support.file_reads import noted_reads, settle
from tests.support.training import FIELDS, write_fleet

FORK = multiprocessing.get_context("fork")
NAMES = ["ep0.mcap", "ep1.mcap", "ep2.mcap"]
WAYS = ["one machine", "process group", "process group on a file", "torchrun"]

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path, _ = write_fleet(tmp_path_factory.mktemp("fleet"), (50, 20, 30))
    settle()
    return path


@pytest.fixture
def job(tmp_path, monkeypatch):
    """Runs a function in each of three ranks, and gives what each returns, or None for one that does not."""
    monkeypatch.setattr(planning_turns, "_BEAT_S", 0.02)
    monkeypatch.setattr(planning_turns, "_PIECE_BYTES", 500)
    ports, processes, ended = FORK.SimpleQueue(), [], FORK.Event()

    def start(target, *arguments):
        processes.append(process := FORK.Process(target=target, args=arguments))
        process.start()
        return process

    def serve():
        store = dist.TCPStore("127.0.0.1", 0, is_master=True)
        ports.put(store.port)
        ended.wait()

    def rank_main(rank, way, port, work):
        machine = 0 if way == "one machine" else rank % 2
        os.environ.update(DAFT_MCAP_PLANS=str(tmp_path / f"machine{machine}"), GLOO_SOCKET_IFNAME="lo")
        if way == "process group":
            dist.init_process_group("gloo", rank=rank, world_size=3, store=dist.TCPStore("127.0.0.1", port))
        elif way == "process group on a file":
            dist.init_process_group("gloo", f"file://{tmp_path}/store", rank=rank, world_size=3)
        elif way == "torchrun":
            os.environ.update(TORCHELASTIC_USE_AGENT_STORE="True", MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
        Path(tmp_path, f"{rank}.json").write_text(json.dumps(work(rank)))

    def run(way, work, ending=(0, 1, 2)):
        start(serve)
        port = ports.get()
        ranks = [start(rank_main, rank, way, port, work) for rank in range(3)]
        for rank in ending:
            ranks[rank].join(120)
        return [json.loads(path.read_text()) if (path := tmp_path / f"{n}.json").exists() else None for n in range(3)]

    yield run
    for process in processes:
        process.kill()
        process.join()


def build(folder, before=lambda path: None):
    with noted_reads(before) as read:
        dataset = McapIterableDataset(folder, FIELDS, 30, rank=0, world_size=1)
    return sorted(read), dataset.state_dict()["samples"]


@pytest.mark.parametrize("way", WAYS)
def test_only_one_of_the_ranks_that_build_together_opens_the_files(job, folder, way):
    together = FORK.Barrier(3, timeout=60)

    def work(rank):
        together.wait()
        built = build(folder, lambda path: time.sleep(0.005))
        together.wait()
        return built

    opened, digests = zip(*job(way, work), strict=True)
    assert sorted(opened) == [[], [], NAMES] and len(set(digests)) == 1


@pytest.mark.parametrize("way", ["one machine", "process group"])
def test_a_rank_that_builds_alone_waits_for_nobody_and_a_later_one_opens_nothing(job, folder, way):
    done = FORK.Barrier(3, timeout=60)

    def work(rank):
        alone = build(folder) if rank == 1 else None
        done.wait()
        return alone or (build(folder) if rank == 0 else "idle")

    later, alone, _ = job(way, work)
    assert alone[0] == NAMES and later == [[], alone[1]]


@pytest.mark.parametrize("way", ["one machine", "torchrun"])
@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_a_rank_that_dies_or_stops_as_it_plans_does_not_hang_the_others(job, folder, monkeypatch, way, fate):
    monkeypatch.setattr(planning_turns, "PATIENCE_S", 0.5)
    planning = FORK.Semaphore(0)

    def halt(path):
        planning.release()
        planning.release()
        time.sleep(0.1)
        os.kill(os.getpid(), fate)

    def work(rank):
        if rank == 0:
            return build(folder, halt)
        planning.acquire()
        return build(folder)

    first, *others = job(way, work, ending=(1, 2))
    assert first is None and others[0][1] == others[1][1]
    assert sorted({*others[0][0], *others[1][0]}) == NAMES


def test_every_rank_meets_the_error_of_a_bad_file(job, tmp_path):
    folder, _ = write_fleet(tmp_path / "fleet", (20,))
    Path(folder, "ep1.mcap").write_text("not a recording")
    settle()

    def work(rank):
        with pytest.raises(McapError) as raised:
            build(folder)
        return raised.value.path

    assert job("torchrun", work) == [f"{folder}/ep1.mcap"] * 3
