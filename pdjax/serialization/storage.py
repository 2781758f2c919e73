"""Directories that are local, or in an object store such as gs://."""

import contextlib
import os
import shutil
import tempfile
import urllib.parse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from etils import epath

from pdjax.errors import InputError
from pdjax.utils.atomic import write_bytes
from pdjax.utils.text import summarize_error

AnyPath = Any  # A `Path` or an `epath.Path`, which have the same methods.
_SCHEMES = ("gs", "s3", "az")
_CLIENT_PACKAGES = ("gcsfs", "s3fs", "adlfs", "aiohttp", "botocore", "azure", "google")


def is_remote(path: str | os.PathLike[str]) -> bool:
    """Returns whether `path` is a URL."""
    return "://" in os.fspath(path)


def to_path(path: str | os.PathLike[str]) -> AnyPath:
    """Returns a URL as an `epath.Path`, which preserves its scheme, and any other as a `Path`.

    `epath` would take a local path under /gs/ or /s3/ for a URL.
    """
    text = os.fspath(path)
    if text.startswith("file://"):
        return Path(urllib.parse.unquote(urllib.parse.urlparse(text).path))
    if not is_remote(text):
        return Path(text)
    if text.partition("://")[0] not in _SCHEMES:
        raise InputError(f"{path} has an unsupported scheme; use gs://, s3:// or az://")
    with translate_storage_errors(text):
        (result := epath.Path(text)).exists()
    return result


@contextlib.contextmanager
def translate_storage_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    """Converts the exceptions of an object store's client, which are no OSError."""
    try:
        yield
    except ImportError as error:
        raise InputError(f"{path} needs another package: {error}") from None
    except Exception as error:
        if type(error).__module__.partition(".")[0] not in _CLIENT_PACKAGES:
            raise
        raise OSError(f"{path}: {summarize_error(error)}") from None


def list_directory(directory: AnyPath) -> list[AnyPath]:
    """Lists `directory`, without the entry that an object store gives for a directory marker."""
    return [path for path in directory.iterdir() if not is_remote(path) or path.exists()]


def write_text(path: AnyPath, content: str) -> None:
    """Writes atomically, which an object store does by itself."""
    if is_remote(path):
        path.write_text(content)
    else:
        write_bytes(Path(path), content.encode())


def copy_tree(source: AnyPath, target: AnyPath) -> None:
    """Copies a directory between file systems. Names that start with `_` are copied last."""
    target.mkdir(parents=True, exist_ok=True)
    for path in sorted(list_directory(source), key=lambda path: path.name.startswith("_")):
        if path.is_dir():
            copy_tree(path, target / path.name)
        else:
            (target / path.name).write_bytes(path.read_bytes())


@contextlib.contextmanager
def open_local_copy(directory: AnyPath) -> Iterator[Path]:
    """Yields the absolute path of `directory`, or of a temporary copy if it is remote."""
    if not is_remote(directory):
        yield Path(directory).resolve()
        return
    with tempfile.TemporaryDirectory() as temporary_directory:
        copy_tree(directory, Path(temporary_directory))
        yield Path(temporary_directory)


def remove_tree(directory: AnyPath) -> None:
    """Deletes `directory` with its contents."""
    if is_remote(directory):
        directory.rmtree()
    else:
        shutil.rmtree(directory)
