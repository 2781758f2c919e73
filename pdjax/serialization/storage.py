"""Directories that are local, or in an object store such as gs://."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from etils import epath

from pdjax.errors import InputError
from pdjax.utils.atomic import write_bytes


def is_remote(path: str | os.PathLike[str]) -> bool:
    """Returns whether `path` is a URL."""
    return "://" in os.fspath(path)


def to_path(path: str | os.PathLike[str]) -> epath.Path:
    """Returns `path` as an `epath.Path`, which preserves a URL's scheme."""
    result = epath.Path(path)
    if is_remote(path):
        if not is_remote(result):
            raise InputError(f"{path} has an unsupported scheme; use gs://, s3:// or az://")
        try:
            result.exists()
        except ImportError as error:
            raise InputError(f"{path} needs another package: {error}") from None
    return result


def write_text(path: epath.Path, content: str) -> None:
    """Writes atomically, which an object store does by itself."""
    if is_remote(path):
        path.write_text(content)
    else:
        write_bytes(Path(path), content.encode())


def copy_tree(source: epath.Path, target: epath.Path) -> None:
    """Copies a directory between file systems. Names that start with `_` are copied last."""
    target.mkdir(parents=True, exist_ok=True)
    for path in sorted(source.iterdir(), key=lambda path: path.name.startswith("_")):
        if path.is_dir():
            copy_tree(path, target / path.name)
        else:
            (target / path.name).write_bytes(path.read_bytes())


@contextlib.contextmanager
def open_local_copy(directory: epath.Path) -> Iterator[Path]:
    """Yields the absolute path of `directory`, or of a temporary copy if it is remote."""
    if not is_remote(directory):
        yield Path(directory).resolve()
        return
    with tempfile.TemporaryDirectory() as temporary_directory:
        copy_tree(directory, epath.Path(temporary_directory))
        yield Path(temporary_directory)
