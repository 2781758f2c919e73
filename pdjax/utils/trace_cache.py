"""A disk cache of traced programs.

JAX's compilation cache is keyed by the lowered program, so each new process still traces and
lowers it. For one photograph, that takes longer than loading the compiled code.
"""

import contextlib
import functools
import hashlib
import pickle
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import flax
import jax
from jax.extend.core import jaxpr_as_fun

from pdjax.utils.atomic import write_bytes

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_active_directories: list[Path | None] = [None]


@contextlib.contextmanager
def cache_traces(directory: Path | None) -> Iterator[None]:
    """Makes `jit_with_trace_cache` use `directory`, in all threads. None disables the cache.

    The key covers the source of pdjax only, so no other package's module may be traced inside.
    """
    _active_directories.append(directory)
    try:
        yield
    finally:
        _active_directories.pop()


def _describe_environment() -> tuple[object, ...]:
    """Returns what a trace depends on, besides its function and its arguments."""
    sources = sorted(_PACKAGE_DIRECTORY.rglob("*.py"))
    digests = [hashlib.sha256(path.read_bytes()).digest() for path in sources]
    return digests, jax.__version__, flax.__version__, jax.default_backend(), jax.config.values


@functools.cache
def _load_program(
    directory: Path, function: Any, structure: Any, types: tuple[Any, ...], statics: tuple[Any, ...]
) -> tuple[Callable[..., Any], Any]:
    """Returns a function of the arguments' leaves, and the tree structure of its result."""
    key = _describe_environment(), function.__qualname__, structure, types, statics
    path = directory / f"{hashlib.sha256(repr(key).encode()).hexdigest()}.trace"

    def decode_entry(entry: bytes) -> tuple[Callable[..., Any], Any]:
        program, result_structure = pickle.loads(entry)
        return jax.jit(jax.export.deserialize(program).call), result_structure

    with contextlib.suppress(Exception):  # A missing or corrupt entry costs only a trace.
        return decode_entry(path.read_bytes())
    traced = function.trace(*structure.unflatten(types), **dict(statics))
    run = jaxpr_as_fun(traced.jaxpr)
    entry = pickle.dumps((jax.export.export(jax.jit(run))(*types).serialize(), traced.out_tree))
    with contextlib.suppress(OSError):
        write_bytes(path, entry)
    return decode_entry(entry)


def jit_with_trace_cache(*static_argnames: str) -> Callable[[Any], Callable[..., Any]]:
    """Is `jax.jit` for a function whose keyword arguments, and no others, are static."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        jitted = jax.jit(function, static_argnames=static_argnames)

        @functools.wraps(function)
        def call(*arguments: Any, **statics: Any) -> Any:
            if (directory := _active_directories[-1]) is None:
                return jitted(*arguments, **statics)
            leaves, structure = jax.tree.flatten(arguments)
            types = tuple(map(jax.typeof, leaves))
            program, result_structure = _load_program(
                directory, jitted, structure, types, (*statics.items(),)
            )
            return result_structure.unflatten(program(*leaves))

        return call

    return decorate
