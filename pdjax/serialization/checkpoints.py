"""Orbax checkpoints, in RUN/checkpoints/STEP.

Retention is implemented here because Orbax's deletes any directory that is named like a step.
"""

import contextlib
import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax

from pdjax.errors import InputError
from pdjax.models.base import Model
from pdjax.serialization import migrations, storage
from pdjax.serialization.config import UnsupportedConfigError
from pdjax.serialization.model_files import assemble_model
from pdjax.serialization.storage import AnyPath
from pdjax.utils.text import summarize_error

_DIRECTORY_NAME = "checkpoints"
_METADATA_NAME = "_CHECKPOINT_METADATA"
# Marks a directory that is being uploaded or deleted.
_INCOMPLETE_NAME = "pdjax-incomplete"
_OWN_NAMES = {_METADATA_NAME, "commit_success.txt", "orbax.checkpoint", "state"}


class Checkpoint(NamedTuple):
    """The contents of one checkpoint.

    Attributes:
        recipe: as JSON.
        data: a description of each source.
        init: a digest of the initial weights, "random", or None if that is unknown.
        state: NumPy arrays under step, variables, average and optimizer.
    """

    recipe: dict[str, Any]
    data: list[str]
    init: str | None
    state: dict[str, Any]

    def build_model(self) -> Model:
        """Returns the model with the averaged weights."""
        return assemble_model(self.recipe, self.state["average"])


@contextlib.contextmanager
def _use_orbax(*, all_processes: bool = False) -> Iterator[Any]:
    """Yields Orbax, and removes the root log handler that it adds."""
    handlers = logging.root.handlers[:]
    try:
        from orbax.checkpoint import v1

        context = v1.Context()
        if not all_processes:
            context.multiprocessing.primary_host = jax.process_index()
            context.multiprocessing.active_processes = {jax.process_index()}
        with context:
            yield v1
    finally:
        logging.root.handlers[:] = handlers


def list_step_directories(run_directory: AnyPath) -> list[AnyPath]:
    """Returns the paths that are named like a step, oldest first, except incomplete ones."""
    directory = run_directory / _DIRECTORY_NAME
    paths = storage.list_directory(directory) if directory.is_dir() else []
    paths = [path for path in paths if path.name.isdecimal()]
    complete = (path for path in paths if not (path / _INCOMPLETE_NAME).exists())
    return sorted(complete, key=lambda path: int(path.name))


def list_checkpoints(run_directory: AnyPath) -> list[AnyPath]:
    """Returns the complete checkpoints of a training directory, oldest first."""
    return [p for p in list_step_directories(run_directory) if (p / _METADATA_NAME).exists()]


def _upload_checkpoint(path: AnyPath, state: Any, header: dict[str, Any]) -> None:
    with _use_orbax() as orbax, tempfile.TemporaryDirectory() as staging_directory:
        orbax.save(local_path := Path(staging_directory, "0"), state, custom_metadata=header)
        path.mkdir()
        (path / _INCOMPLETE_NAME).write_text("")
        storage.copy_tree(local_path, path)
        (path / _INCOMPLETE_NAME).unlink()


def write_checkpoint(run_directory: AnyPath, checkpoint: Checkpoint, *, keep: int) -> None:
    """Saves atomically, and then deletes all but the newest `keep` checkpoints.

    All processes must call this, because Orbax synchronises them. Process 0 writes.
    """
    directory, is_primary = run_directory / _DIRECTORY_NAME, jax.process_index() == 0
    directory.mkdir(parents=True, exist_ok=True)
    for path in storage.list_directory(directory) if is_primary else ():
        if ".orbax-checkpoint-tmp" in path.name or (path / _INCOMPLETE_NAME).exists():
            storage.remove_tree(path)
    header = {"format_version": migrations.FORMAT_VERSION, **checkpoint._asdict()}
    state, path = header.pop("state"), directory / str(checkpoint.state["step"])
    if storage.is_remote(path) and jax.process_count() == 1:
        _upload_checkpoint(path, state, header)
    else:
        with _use_orbax(all_processes=True) as orbax:
            orbax.save(path.resolve(), state, custom_metadata=header)
    for old in list_checkpoints(run_directory)[:-keep] if is_primary else ():
        if {path.name for path in storage.list_directory(old)} <= _OWN_NAMES:
            (old / _INCOMPLETE_NAME).write_text("")
            storage.remove_tree(old / "state")
            storage.remove_tree(old)


def read_checkpoint(path: AnyPath) -> Checkpoint:
    """Reads one step's directory, or the newest step of a training directory."""
    path = (list_checkpoints(path) or [path])[-1]
    if not (path / _METADATA_NAME).exists():
        raise InputError(f"{path} contains no checkpoint")
    try:
        with _use_orbax() as orbax, storage.open_local_copy(path) as local_path:
            try:
                header, state = orbax.metadata(local_path).custom_metadata, orbax.load(local_path)
            except Exception as error:  # Orbax and TensorStore also raise plain Exception.
                raise InputError(summarize_error(error)) from None
        header, state = migrations.migrate_checkpoint(header, state)
        checkpoint = Checkpoint(header["recipe"], header["data"], header["init"], state)
        checkpoint.build_model()
    except UnsupportedConfigError as error:
        raise InputError(f"{path}: {error}") from None
    except InputError as error:
        raise InputError(
            f"the checkpoint {path} is corrupt: {error}. Move it away to use the previous one."
        ) from None
    return checkpoint
