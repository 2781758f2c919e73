"""Loading of models by name or by path."""

import functools
import os
from pathlib import Path

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from pdjax.errors import InputError
from pdjax.models.base import Model
from pdjax.serialization.model_files import read_model_file

ModelSource = Model | str | os.PathLike[str]
_BUNDLED_DIRECTORY = Path(__file__).parents[1] / "bundled"
_ARITHMETIC_DTYPES = ("float32", "bfloat16", "float16")


def list_bundled_models() -> list[str]:
    """Returns the names that `load` accepts."""
    return sorted(path.stem for path in _BUNDLED_DIRECTORY.glob("*.safetensors"))


@functools.cache
def _read_bundled_model(name: str) -> Model:
    return read_model_file(_BUNDLED_DIRECTORY / f"{name}.safetensors", check=False)


def _read_model(source: str) -> Model:
    if source in list_bundled_models():
        return jax.tree.map(lambda leaf: leaf, _read_bundled_model(source))
    from pdjax.serialization import checkpoints, storage

    path = storage.to_path(source)
    if path.is_dir():
        with storage.translate_storage_errors(path):
            return checkpoints.read_checkpoint(path).build_model()
    if storage.is_remote(path) or not path.exists():
        names = ", ".join(list_bundled_models())
        raise InputError(f"{source} is not a local file, a directory or a bundled model ({names})")
    return read_model_file(path)


def load(source: str | os.PathLike[str] = "photo", *, dtype: DTypeLike | None = None) -> Model:
    """Loads a model. It reads arrays and JSON, and never runs code from a file.

    Args:
        source: a bundled name, an exported file, a training directory or one of its checkpoints.
            A bundled name takes precedence over a path; write "./photo" for the path.
        dtype: of the arithmetic: float32, bfloat16 or float16. Inputs and outputs keep their own.
            The default is float32, the fastest on a CPU.

    Returns:
        The model.

    >>> load("photo").options
    ('texture', 'sigma', 'noise_profile')
    """
    if not isinstance(source, (str, os.PathLike)):
        raise InputError(f"a model is a name, a path or a loaded model, not {source!r}")
    if dtype is None:
        dtype = jnp.float32
    if not any(dtype == jnp.dtype(name) for name in _ARITHMETIC_DTYPES):
        raise InputError(f"dtype must be one of {', '.join(_ARITHMETIC_DTYPES)}, not {dtype!r}")
    name = source if isinstance(source, str) else os.path.join(os.curdir, source)  # noqa: PTH118
    return _read_model(os.fspath(source) if "://" in name else name).replace(dtype=jnp.dtype(dtype))


def resolve_model(source: ModelSource) -> Model:
    """Returns `source` if it is a model, and otherwise loads it."""
    return source if isinstance(source, Model) else load(source)
