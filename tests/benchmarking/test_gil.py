import random
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

from benchmarking.gil import GilSampler

NOISE = random.Random(0).randbytes(1 << 18)


def gil_share(sampler, step):
    def work():
        while time.thread_time() < 0.2:
            step()

    with sampler.sampling(), ThreadPoolExecutor(1) as pool:
        pool.submit(work).result()
    return sampler.ticks()["gil_share"]


def test_python_holds_the_gil_and_compressing_does_not():
    sampler = GilSampler()
    assert gil_share(sampler, lambda: sum(range(10_000))) > 0.8
    assert gil_share(sampler, lambda: zlib.compress(NOISE)) < 0.2
