"""A disk cache of traced programs.

JAX's compilation cache is keyed by the lowered program, so each new process still traces and
lowers it. For one photograph, that takes longer than loading the compiled code.
"""

import contextlib
import functools
import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import flax
import jax

from pdjax.utils.atomic import write_bytes

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_VERSION_LENGTH, _CHECKSUM_SIZE = 16, hashlib.sha256().digest_size


class _Cache(NamedTuple):
    directory: Path
    version: str


_active_caches: list[_Cache | None] = [None]


@contextlib.contextmanager
def cache_traces(directory: Path | None) -> Iterator[None]:
    """Makes `jit_with_trace_cache` use `directory`, in all threads. None disables the cache.

    The key covers the source of pdjax only, so no other package's module may be traced inside.
    """
    _active_caches.append(_Cache(directory, _hash_environment()) if directory else None)
    try:
        yield
    finally:
        _active_caches.pop()


def _hash_environment() -> str:
    """Identifies the code that a trace depends on."""
    digest = hashlib.sha256(f"{jax.__version__} {flax.__version__}".encode())
    for path in sorted(_PACKAGE_DIRECTORY.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:_VERSION_LENGTH]


def _read_entry(path: Path) -> bytes | None:
    """Returns the program in `path`, or None if it is absent or does not match its checksum."""
    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        if hashlib.sha256(entry[_CHECKSUM_SIZE:]).digest() == entry[:_CHECKSUM_SIZE]:
            return entry[_CHECKSUM_SIZE:]
    return None


def _write_entry(path: Path, program: bytes, version: str) -> None:
    """Also removes the entries of other versions. A read-only cache is no error."""
    with contextlib.suppress(OSError):
        write_bytes(path, hashlib.sha256(program).digest() + program)
        for other in path.parent.glob("*.trace"):
            if not other.name.startswith(f"{version}-"):
                other.unlink()


@functools.cache
def _load_program(
    cache: _Cache, function: Any, structure: Any, types: tuple[Any, ...], statics: tuple[Any, ...]
) -> Callable[..., Any]:
    """Returns a function of the arguments' leaves."""
    settings = jax.default_backend(), jax.config.values
    key = repr((settings, function.__qualname__, structure, types, statics))
    path = cache.directory / f"{cache.version}-{hashlib.sha256(key.encode()).hexdigest()}.trace"
    if (program := _read_entry(path)) is None:
        run = jax.jit(lambda *leaves: function(*structure.unflatten(leaves), **dict(statics)))
        program = bytes(jax.export.export(run)(*types).serialize())
        _write_entry(path, program, cache.version)
    return jax.jit(jax.export.deserialize(bytearray(program)).call)


def jit_with_trace_cache(*static_argnames: str) -> Callable[[Any], Callable[..., Any]]:
    """Is `jax.jit` for a function whose keyword arguments, and no others, are static.

    Its result is made of arrays, tuples and dicts.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        jitted = jax.jit(function, static_argnames=static_argnames)

        @functools.wraps(function)
        def call(*arguments: Any, **statics: Any) -> Any:
            if (cache := _active_caches[-1]) is None:
                return jitted(*arguments, **statics)
            leaves, structure = jax.tree.flatten(arguments)
            types = tuple(map(jax.typeof, leaves))
            return _load_program(cache, function, structure, types, (*statics.items(),))(*leaves)

        return call

    return decorate
