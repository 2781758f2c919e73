"""A training directory: its lock, its checkpoints, and the state from which a run starts."""

import contextlib
import errno
import hashlib
import json
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import jax
import numpy as np
from flax import traverse_util

from pdjax.errors import InputError
from pdjax.models.base import Model
from pdjax.models.experts import stack_experts
from pdjax.models.registry import initialize_variables
from pdjax.serialization import checkpoints, config, storage
from pdjax.serialization.model_files import check_arrays, flatten_arrays
from pdjax.training.optimizer import export_optimizer_state, import_optimizer_state
from pdjax.training.recipe import Recipe, parse_recipe
from pdjax.training.step import TrainState, create_train_state

_LOG = logging.getLogger(__name__)
_CONFIG_NAME = "config.json"
_LOCK_NAME = ".pdjax.lock"
_MAX_PARAMETER_COUNT = 2 * 10**8


def _list_differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    before, after = (traverse_util.flatten_dict(tree, sep=".") for tree in (old, new))
    return [
        f"{name} was {before.get(name)} and is now {after.get(name)}"
        for name in sorted(before.keys() | after.keys())
        if before.get(name) != after.get(name)
    ]


def _compute_digest(model: Model | None) -> str:
    if model is None:
        return "random"
    arrays = sorted(flatten_arrays(model.variables).items())
    return hashlib.sha256(b"".join(np.asarray(array).tobytes() for _, array in arrays)).hexdigest()


def _adapt_initial_variables(init: Model, recipe: Recipe, key: jax.Array) -> dict[str, Any]:
    """Copies a model without experts to each expert, and adds the classifier heads it lacks."""
    variables = init.variables
    if init.net.expert_count == 1:
        variables = stack_experts(variables, recipe.net.expert_count)
    if init.net == recipe.net or "classifier" not in variables["params"].get("estimator", {}):
        return variables
    random = flatten_arrays(initialize_variables(key, recipe.net))
    heads = {path: array for path, array in random.items() if "/classifier/" in path}
    return traverse_util.unflatten_dict(heads | flatten_arrays(variables), sep="/")


def _export_state(state: TrainState) -> dict[str, Any]:
    return {**state._asdict(), "optimizer": export_optimizer_state(state.optimizer)}


class RunDirectory:
    """The directory of one run. Only process 0 writes to it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = storage.to_path(path)
        self.checkpoint: checkpoints.Checkpoint | None = None
        self._init_digest: str | None = None

    @contextlib.contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Rejects a concurrent run, and reads the newest checkpoint. Object stores have no lock."""
        with contextlib.ExitStack() as stack:
            if jax.process_index() == 0 and not storage.is_remote(self.path):
                try:
                    stack.enter_context(filelock.FileLock(Path(self.path, _LOCK_NAME), timeout=0))
                except filelock.Timeout:
                    raise InputError(f"another run is training in {self.path}", "out") from None
                except OSError as error:
                    if error.errno not in (errno.ENOLCK, errno.EOPNOTSUPP):
                        raise
                    _LOG.warning("%s has no file locks, so a second run is not detected", self.path)
            self.read_newest_checkpoint()
            self._check_no_foreign_files()
            yield

    def read_newest_checkpoint(self) -> None:
        """Sets `checkpoint`, if the directory has one."""
        if checkpoints.list_checkpoints(self.path):
            self.checkpoint = checkpoints.read_checkpoint(self.path)

    def _check_no_foreign_files(self) -> None:
        """Raises InputError if the run would have to replace a file that pdjax did not write."""
        step = int(self.checkpoint.state["step"]) if self.checkpoint else 0
        foreign = [p for p in checkpoints.list_step_directories(self.path) if int(p.name) > step]
        if (config_path := self.path / _CONFIG_NAME).exists():
            try:
                is_own = json.loads(config_path.read_bytes())["recipe"]["kind"] == Recipe.kind
            except (ValueError, LookupError, TypeError):
                is_own = False
            foreign += [] if is_own else [config_path]
        if foreign:
            raise InputError(
                f"training would replace {foreign[0]}, which pdjax did not write", "out"
            )

    def create_initial_state(
        self, recipe: Recipe, data: list[str], init: Model | None
    ) -> TrainState:
        """Returns the state of the newest checkpoint, or of `init`, or of random weights."""
        key = jax.random.key(recipe.seed)
        shapes = jax.eval_shape(lambda: initialize_variables(key, recipe.net))
        if (count := sum(x.size for x in jax.tree.leaves(shapes))) > _MAX_PARAMETER_COUNT:
            raise InputError(f"net has {count} parameters; the limit is {_MAX_PARAMETER_COUNT}")
        self._init_digest = self.checkpoint.init if self.checkpoint else _compute_digest(init)
        if init is not None:
            if self._init_digest not in (None, _compute_digest(init)):
                raise InputError(
                    f"{self.path} has a checkpoint of a run that did not start from this init",
                    "out",
                )
            variables = _adapt_initial_variables(init, recipe, key)
            try:
                check_arrays(variables, shapes)
            except InputError as error:
                raise InputError(f"the init model does not fit the network: {error}") from None
        if self.checkpoint:
            return self._restore_state(self.checkpoint, recipe, data)
        return create_train_state(
            recipe, variables if init else initialize_variables(key, recipe.net)
        )

    def _restore_state(
        self, checkpoint: checkpoints.Checkpoint, recipe: Recipe, data: list[str]
    ) -> TrainState:
        state, old = checkpoint.state, config.to_json(parse_recipe(checkpoint.recipe))
        changes = _list_differences(
            old | {"data": checkpoint.data}, config.to_json(recipe) | {"data": data}
        )
        for change in changes:
            if change.startswith("net."):
                raise InputError(f"{self.path} has a different architecture ({change})", "out")
        template = create_train_state(recipe, state["average"])
        try:
            check_arrays(state, _export_state(template))
        except InputError as error:
            raise InputError(f"{self.path} cannot resume with this optimizer: {error}") from None
        if state["step"] > recipe.steps:
            raise InputError(f"{self.path} is already at step {state['step']}, past {recipe.steps}")
        _LOG.info("; ".join([f"resuming {self.path} from step {state['step']}", *changes]))
        optimizer = import_optimizer_state(state["optimizer"], template.optimizer)
        return TrainState(**{**state, "optimizer": optimizer})

    def save_state(self, recipe: Recipe, data: list[str], state: TrainState, keep: int) -> None:
        """Writes a checkpoint and config.json, unless `state` is not finite."""
        arrays = _export_state(state)
        try:
            check_arrays(arrays, arrays)
        except InputError as error:
            raise InputError(f"training diverged before step {state.step}: {error}") from None
        checkpoint = checkpoints.Checkpoint(config.to_json(recipe), data, self._init_digest, arrays)
        checkpoints.write_checkpoint(self.path, checkpoint, keep=keep)
        if jax.process_index() == 0:
            content = json.dumps({"recipe": checkpoint.recipe, "data": data}, indent=2)
            storage.write_text(self.path / _CONFIG_NAME, content)
