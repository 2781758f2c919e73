"""The PyTorch checkpoints of the pixel-shuffle paper's authors, as a basis model."""

import pickle
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from pdjax.errors import InputError
from pdjax.models.backbones.dncnn import DnCNN
from pdjax.models.base import Model
from pdjax.models.basis.calibration import BasisCalibration
from pdjax.models.basis.network import BasisNet
from pdjax.serialization import config
from pdjax.serialization.model_files import assemble_model

_AUTHORS_MAX_RATIO = 80 / 255


def _read_pth(path: Path) -> dict[str, np.ndarray]:
    try:
        import torch
    except ImportError:
        raise InputError('reading it needs PyTorch: pip install "pdjax[torch]"') from None
    return {k: v.numpy() for k, v in torch.load(path, "cpu", weights_only=True).items()}


def _read_layers(directory: Path, stem: str) -> list[dict[str, np.ndarray]]:
    """Returns the arrays of each layer that has any, in order."""
    path = next((p for s in (".npz", ".pth") if (p := directory / f"{stem}{s}").is_file()), None)
    if path is None:
        raise InputError(f"{directory} contains neither {stem}.npz nor {stem}.pth")
    try:
        state = (
            dict(np.load(path, allow_pickle=False)) if path.suffix == ".npz" else _read_pth(path)
        )
    except pickle.UnpicklingError:
        raise InputError(f"{path} is corrupt, or contains more than plain weights") from None
    except (
        ValueError,
        TypeError,
        AttributeError,
        EOFError,
        RuntimeError,
        zipfile.BadZipFile,
    ) as error:
        raise InputError(f"{path}: {str(error).partition('. ')[0]}") from None
    layers: dict[int, dict[str, np.ndarray]] = {}
    for name, array in state.items():
        match = re.fullmatch(r"(?:module\.)?dncnn\.(\d+)\.(\w+)", name)
        if not match:
            raise InputError(f"{path} contains {name}, which the authors' networks do not")
        layers.setdefault(int(match[1]), {})[match[2]] = array
    return [layers[index] for index in sorted(layers)]


def _convert_backbone(
    layers: list[dict[str, np.ndarray]],
) -> tuple[DnCNN, dict[str, Any], dict[str, Any]]:
    """Returns the module, its parameters and its batch statistics."""
    params: dict[str, Any] = {}
    statistics: dict[str, Any] = {}
    depth = 0
    for layer in layers:
        if layer["weight"].ndim == 4:
            arrays = {name: array for name, array in layer.items() if name != "weight"}
            params[f"conv{depth}"] = {"kernel": layer["weight"].transpose(2, 3, 1, 0), **arrays}
            depth += 1
        else:
            name = f"norm{depth - 1}"
            params[name] = {"scale": layer["weight"], "bias": layer["bias"]}
            statistics[name] = {"mean": layer["running_mean"], "var": layer["running_var"]}
    return DnCNN(depth, params["conv0"]["kernel"].shape[-1]), params, statistics


def import_pytorch_model(directory: Path) -> Model:
    """Reads net and est_net, each .npz or .pth. No code in them is run."""
    layers = _read_layers(directory, "net"), _read_layers(directory, "est_net")
    try:
        modules, params, statistics = zip(*map(_convert_backbone, layers), strict=True)
        channels = params[1]["conv0"]["kernel"].shape[2]
        net = BasisNet(modules[0], channels, modules[1], max_ratio=_AUTHORS_MAX_RATIO)
        calibration = BasisCalibration(rescales_overshoot=False)  # As in the authors' code.
        configs = {"net": config.to_json(net), "calibration": config.to_json(calibration)}
        variables = {
            collection: dict(zip(("backbone", "estimator"), pair, strict=True))
            for collection, pair in (("params", params), ("batch_stats", statistics))
        }
        return assemble_model(configs, variables)
    except (KeyError, InputError) as error:
        raise InputError(f"{directory} does not contain the authors' networks: {error}") from None
