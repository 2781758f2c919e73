"""Exported models: one safetensors file with the weights, the architecture and the calibration."""

import json
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy
from flax import traverse_util

from pdjax.errors import InputError
from pdjax.models.base import Model
from pdjax.models.configs import Calibration, Network
from pdjax.models.registry import CONFIG_CLASSES, build_model, initialize_variables
from pdjax.serialization import config, migrations
from pdjax.utils.atomic import write_bytes


def flatten_arrays(tree: Any) -> dict[str, Any]:
    """Returns the leaves of nested dicts, keyed by their slash-separated paths."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}


def check_arrays(actual_tree: Any, expected_tree: Any) -> None:
    """Raises InputError unless `actual_tree` is finite and has the expected paths and shapes."""
    actual, expected = flatten_arrays(actual_tree), flatten_arrays(expected_tree)
    for path in sorted(actual.keys() | expected.keys()):
        if path not in actual or path not in expected:
            raise InputError(f"array {path!r} is {'unexpected' if path in actual else 'missing'}")
        if actual[path].shape != expected[path].shape:
            raise InputError(
                f"array {path!r} has shape {actual[path].shape}; expected {expected[path].shape}"
            )
        if not np.isfinite(actual[path]).all():
            raise InputError(f"array {path!r} contains NaN or infinite values")


def assemble_model(configs: Any, variables: dict[str, Any], *, check: bool = True) -> Model:
    """Builds a model from the JSON of `net` and `calibration` in `configs`, and from weights.

    To `check` that they match takes half a second.
    """
    net = config.from_json(configs.get("net"), CONFIG_CLASSES)
    calibration = config.from_json(configs.get("calibration"), CONFIG_CLASSES)
    if not isinstance(calibration, Calibration):
        raise InputError(f"{calibration.kind} is not a calibration")
    if not isinstance(net, Network):
        raise InputError(f"{net.kind} is not a method")
    if check:
        check_arrays(
            variables, jax.eval_shape(lambda: initialize_variables(jax.random.key(0), net))
        )
    with jax.ensure_compile_time_eval():  # A model that is loaded under jit must outlive the trace.
        return build_model(net, jax.device_put(jax.tree.map(np.float32, variables)), calibration)


def save(model: Model, path: str | os.PathLike[str], *, half: bool = False) -> None:
    """Writes a model to one file that `load` opens.

    Args:
        model: the model to write.
        path: the file, which is replaced atomically if it exists.
        half: store the kernels as float16, at half the size.

    >>> import tempfile, pdjax
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     pdjax.save(pdjax.load("texture"), f"{directory}/copy.safetensors")
    ...     pdjax.load(f"{directory}/copy.safetensors").net.kind
    'texture'
    """
    arrays = {
        name: np.array(array, np.float16 if half and array.ndim > 1 else np.float32, order="C")
        for name, array in flatten_arrays(jax.device_get(model.variables)).items()
    }
    header = {
        "format_version": migrations.FORMAT_VERSION,
        "net": config.to_json(model.net),
        "calibration": config.to_json(model.calibration),
    }
    write_bytes(Path(path), safetensors.numpy.save(arrays, {"pdjax": json.dumps(header)}))


def read_model_file(path: Path, *, check: bool = True) -> Model:
    """Reads a file that `save` wrote, in any released format."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {}).get("pdjax", "null"))
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        variables = traverse_util.unflatten_dict(arrays, sep="/")
        return assemble_model(*migrations.migrate_model(header, variables), check=check)
    except (safetensors.SafetensorError, json.JSONDecodeError, InputError) as error:
        raise InputError(f"{path} is not a usable pdjax model: {error}") from None
