"""The Python interface of evaluation."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pdjax.data.arrays import collect_arrays
from pdjax.data.pairs import find_pairs
from pdjax.errors import InputError
from pdjax.evaluation import datasets
from pdjax.evaluation.datasets import EvaluationExample, EvaluationSet, NoiseSpec
from pdjax.evaluation.scoring import DenoiseFunction, score_denoisers
from pdjax.image_io.formats import find_images
from pdjax.inference.denoiser import Denoiser
from pdjax.models.base import Model
from pdjax.serialization.loading import ModelSource


def _check_noise(title: str, is_paired: bool, noise: NoiseSpec | None) -> None:
    if is_paired and noise is not None:
        raise InputError(f"{title} contains noisy/clean pairs, so no noise can be added", "noise")
    if not is_paired and noise is None:
        raise InputError(
            f"{title} contains no noisy/clean pairs; add noise such as awgn:25", "noise"
        )


def open_evaluation_set(
    data: Any, noise: NoiseSpec | None = None, seed: int | None = None
) -> EvaluationSet:
    """Opens `data`, with the arguments of `evaluate`."""
    if seed is not None and noise is None:
        raise InputError("seed applies to added noise only", "noise")
    if not isinstance(data, (str, os.PathLike)):
        items = collect_arrays(data)
        names = [str(index) for index in range(len(items))]
        _check_noise("the list of arrays", len(items[0]) == 2, noise)
        if noise is None:
            return EvaluationSet(
                "arrays", "real", len(items), lambda i: EvaluationExample(names[i], *items[i])
            )
        return datasets.create_synthetic_set(
            "arrays", names, lambda i: items[i][0], noise, seed or 0
        )
    if (spec := os.fspath(data)).startswith("dnd:"):
        raise InputError("DND's clean images are private, so it can only be submitted to", "submit")
    if spec.startswith("sidd:"):
        from pdjax.evaluation.submissions import open_sidd_validation

        _check_noise(spec, True, noise)
        return open_sidd_validation(Path(spec.removeprefix("sidd:")))
    directory = Path(spec)
    pairs = find_pairs(directory)
    _check_noise(spec, bool(pairs), noise)
    if noise is None:
        return datasets.create_pair_set(str(directory), pairs)
    return datasets.create_file_set(directory, find_images(directory), noise, seed or 0)


def _is_function(source: Any) -> bool:
    return callable(source) and not isinstance(source, Model)


def build_denoisers(
    sources: Mapping[str, ModelSource | DenoiseFunction], **options: Any
) -> dict[str, DenoiseFunction]:
    """Gives `options` to the models. A function gets the whole image, unless there is a `halo`."""
    function_names = [name for name, source in sources.items() if _is_function(source)]
    halo = options.pop("halo", None) if function_names else None
    if len(function_names) == len(sources) and halo is None and options:
        raise InputError(f"a function without halo does not use the option {min(options)}")
    denoisers: dict[str, Any] = {}
    for name, source in sources.items():
        if name not in function_names:
            denoisers[name] = Denoiser(source, **options)
        elif halo is None:
            denoisers[name] = source
        else:
            shared = options if len(function_names) == len(sources) else {}
            denoisers[name] = Denoiser(source, halo=halo, **shared)
    return denoisers


def evaluate(
    model: ModelSource | DenoiseFunction | Mapping[str, ModelSource | DenoiseFunction],
    data: Any,
    *,
    noise: NoiseSpec | None = None,
    seed: int | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Scores a model, and the noisy input, against clean images.

    Args:
        model: anything that `load` takes, a model, or any function from a NumPy image (H, W, C) in
            [0, 1] to an array of that shape; or a mapping from names to any of those.
        data: a directory of pairs or of clean images, "sidd:DIRECTORY", a list of (noisy, clean)
            tuples of arrays, or a list of clean arrays.
        noise: for clean images, the noise to add, such as "awgn:25" or a `NoiseDistribution`.
        seed: of that noise; 0 by default.
        options: keywords of `denoise`, for the models. With `halo`, functions run in tiles.

    Returns:
        What `pdjax evaluate --json` writes: `protocol`, and `results` with the `mean` and the
        `images` of the noisy input and then of each model.

    >>> import numpy as np
    >>> report = evaluate("texture", [np.full((32, 32, 3), 0.5)], noise="awgn:25")
    >>> [result["model"] for result in report["results"]]
    ['noisy input', 'texture']
    """
    if not isinstance(model, Mapping):
        model = {os.fspath(model) if isinstance(model, (str, os.PathLike)) else "model": model}
    denoisers = build_denoisers(model, **options)
    return score_denoisers(open_evaluation_set(data, noise, seed), denoisers)
