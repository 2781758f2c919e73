"""Atomic file writes."""

import contextlib
import os
import re
import secrets
import time
from collections.abc import Iterator
from pathlib import Path

from pdjax.errors import InputError

_TEMPORARY_NAME = re.compile(r"\.pdjax-[0-9a-f]{12}(\.\w+)?")
# A concurrent process may still be writing a temporary file that was modified more recently.
_STALE_AGE_SECONDS = 600


def resolve_path(path: Path) -> Path:
    """Is `Path.resolve`, but leaves a loop of symbolic links for `open` to report."""
    return Path(os.path.realpath(path))


def check_output_path(path: Path, overwrite: bool) -> None:
    """Raises InputError if `path` is a directory, or exists and `overwrite` is false."""
    if path.is_dir():
        raise InputError(f"{path} is a directory")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists", "overwrite")


@contextlib.contextmanager
def write_atomically(path: Path, max_mode: int = 0o666) -> Iterator[Path]:
    """Yields a temporary file that replaces `path` if the block succeeds.

    Args:
        path: the destination. An existing file keeps its permissions.
        max_mode: the permission bits that the file may have at any time.
    """
    path = resolve_path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".pdjax-{secrets.token_hex(6)}{path.suffix}")
    try:
        temporary_path.touch(max_mode & 0o666 | 0o600, exist_ok=False)
        yield temporary_path
        if path.exists():
            temporary_path.chmod(path.stat().st_mode & (max_mode | 0o200))
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes, max_mode: int = 0o666) -> None:
    """Writes `content` to `path` through `write_atomically`."""
    with write_atomically(path, max_mode) as temporary_path:
        temporary_path.write_bytes(content)


def remove_stale_temporary_files(directory: Path) -> None:
    """Deletes the temporary files that a killed process left in `directory`."""
    for path in directory.glob(".pdjax-*"):
        with contextlib.suppress(OSError):
            age_seconds = time.time() - path.stat().st_mtime
            if _TEMPORARY_NAME.fullmatch(path.name) and age_seconds > _STALE_AGE_SECONDS:
                path.unlink()
