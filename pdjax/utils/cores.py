"""The number of CPU cores that this process may use."""

import os


def count_usable_cores() -> int:
    """Respects an affinity mask, as Slurm and `taskset` set it, where the system has one."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
