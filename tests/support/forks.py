"""Runs a function in a forked child."""

import multiprocessing


def in_fork(work):
    context = multiprocessing.get_context("fork")
    near, far = context.Pipe()
    process = context.Process(target=lambda: far.send(work()), daemon=True)
    process.start()
    far.close()
    try:
        assert near.poll(60), "the worker hangs"
        return near.recv()
    finally:
        process.kill()
        process.join()
