"""Options, messages and set-up that the commands share."""

import contextlib
import importlib
import platform
import sys
import warnings
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

from typer import Option

from pdjax.errors import InputError

Overwrite = Annotated[bool, Option("--overwrite", help="Replace files that already exist.")]
MaxMegapixels = Annotated[float, Option(min=0, help="Reject larger images.")]
Imports = Annotated[
    list[str] | None,
    Option(
        "--import",
        metavar="MODULE",
        help="Import this module or .py file first, so that it can register its classes.",
    ),
]
_INTEGER_OPTIONS = ("stride", "tile", "ensemble", "halo")


def format_error(error: BaseException) -> str:
    """Returns the line that reports a user's error or a system failure."""
    if isinstance(error, OSError) and error.filename:
        return f"error: {error.filename}: {error.strerror}"
    parameter = error.parameter if isinstance(error, InputError) else None
    hint = f"; see --{parameter.replace('_', '-')}" if parameter else ""
    return f"error: {str(error) or type(error).__name__}{hint}"


def parse_denoising_option(name: str, value: str | float | None) -> Any:
    """Converts the command line's spelling of an option to the value that `denoise` takes."""
    if value is None or name == "variant" or (name, value) == ("stride", "auto"):
        return value
    try:
        number = int(value) if name in _INTEGER_OPTIONS else float(value)
    except ValueError:
        raise InputError(f"{name} cannot be {value!r}") from None
    return number / 255 if name == "sigma" else number


def import_module(name: str) -> ModuleType:
    """Imports a module by its name, also from the working directory, or by the path of its file."""
    path = Path(name)
    directory, name = (path.parent, path.stem) if path.suffix == ".py" else (Path(), name)
    sys.path.append(str(directory.resolve()))
    try:
        return importlib.import_module(name)
    except (ImportError, SyntaxError) as error:
        raise InputError(f"cannot import {name}: {error}") from None


def import_modules(names: list[str] | None) -> None:
    """Imports the values of --import."""
    for name in names or ():
        import_module(name)


def create_cache_directory() -> Path | None:
    """Returns this host's private cache directory, or None if it cannot be created."""
    import platformdirs

    # Programs are compiled for one processor, and hosts may share a home directory.
    directory = platformdirs.user_cache_path("pdjax") / platform.node()
    with contextlib.suppress(OSError):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        return directory
    return None


def enable_compilation_cache() -> None:
    """Stores compiled programs in the user's cache directory, if it is writable."""
    import jax

    # A cache that is full, read-only or corrupt costs only a compilation.
    warnings.filterwarnings("ignore", ".*persistent compilation cache")
    is_configured = jax.config.jax_compilation_cache_dir is not None  # type: ignore[attr-defined]
    if not is_configured and (directory := create_cache_directory()):
        jax.config.update("jax_compilation_cache_dir", str(directory))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
