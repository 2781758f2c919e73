"""Times workloads in alternation, each in its own process, which also gives its peak memory."""

import concurrent.futures
import contextlib
import functools
import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

Workload = Callable[[], object]
Setup = Callable[[], Workload]
"""Prepares the inputs, and returns the call to time. That must wait for its result."""

_ROUND_COUNT = 3
_MIN_ROUND_SECONDS = 1
_MAX_CALLS_PER_ROUND = 9
# The workload of a worker process.
_workloads: list[Workload] = []


class Timing(NamedTuple):
    seconds: float
    peak_mib: float


def _prepare_workload(setup: Setup) -> None:
    _workloads.append(setup())
    _workloads[0]()


def _time_round() -> list[float]:
    times: list[float] = []
    while sum(times) < _MIN_ROUND_SECONDS and len(times) < _MAX_CALLS_PER_ROUND:
        start_time = time.perf_counter()
        _workloads[0]()
        times.append(time.perf_counter() - start_time)
    return times


def _get_peak_mib() -> float:
    owners = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
    peak = max(resource.getrusage(owner).ru_maxrss for owner in owners)
    return peak / 2 ** (20 if sys.platform == "darwin" else 10)


def measure_workloads(*setups: Setup) -> list[Timing]:
    """Returns each workload's median time after one call to warm up, and its peak host memory.

    The workloads take turns, so that a drift in the machine's speed affects all of them.
    """
    context = multiprocessing.get_context("spawn")
    create_worker = functools.partial(concurrent.futures.ProcessPoolExecutor, 1, context)
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(create_worker()) for _ in setups]
        for worker, setup in zip(workers, setups, strict=True):
            worker.submit(_prepare_workload, setup).result()
        times: dict[concurrent.futures.Executor, list[float]] = {worker: [] for worker in workers}
        for worker in workers * _ROUND_COUNT:
            times[worker] += worker.submit(_time_round).result()
        return [
            Timing(statistics.median(times[worker]), worker.submit(_get_peak_mib).result())
            for worker in workers
        ]
