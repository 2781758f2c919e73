"""Process-wide settings for training on a CPU. They must precede the start of JAX's backend."""

import contextlib
import ctypes
import importlib.util
import os
import platform

from pdjax.utils.cores import count_usable_cores

_MAX_DEVICE_COUNT = 8
_ACCELERATOR_PACKAGES = ("jax_plugins", "libtpu")
# The parameters of glibc's mallopt.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
# Larger blocks are still unmapped when freed: in the heap, fragmentation would raise the peak.
_MAX_RETAINED_BLOCK_BYTES = 2**28
_MAX_FREE_HEAP_BYTES = 2**30


def _use_all_cores() -> None:
    """Creates one CPU device for each core, since one device hardly uses a second core."""
    import jax

    if "JAX_NUM_CPU_DEVICES" not in os.environ:
        with contextlib.suppress(RuntimeError):  # The backend is already initialised.
            jax.config.update("jax_num_cpu_devices", min(count_usable_cores(), _MAX_DEVICE_COUNT))


def _retain_freed_memory() -> None:
    """Makes glibc reuse large blocks, so that a step does not page-fault on all of its buffers.

    Only the main arena can hold such blocks, so all threads have to share it.
    """
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_ARENA_MAX, 1)
    mallopt(_M_MMAP_THRESHOLD, _MAX_RETAINED_BLOCK_BYTES)
    mallopt(_M_TRIM_THRESHOLD, _MAX_FREE_HEAP_BYTES)


def configure_cpu_training() -> None:
    """Uses all cores and, if no accelerator's package is installed, tunes the allocator."""
    has_accelerator = any(map(importlib.util.find_spec, _ACCELERATOR_PACKAGES))
    if platform.libc_ver()[0] == "glibc" and not has_accelerator:
        _retain_freed_memory()
    _use_all_cores()
