"""Scores of several denoisers on one evaluation set."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from pdjax.errors import InputError
from pdjax.evaluation.datasets import EvaluationSet
from pdjax.image_io.image_page import ImagePage
from pdjax.image_io.writing import write_pages
from pdjax.ops import metrics
from pdjax.ops.validation import validate_image
from pdjax.tiling.arrays import to_float
from pdjax.utils.prefetch import prefetch_map

DenoiseFunction = Callable[[Any], Any]
"""Maps a noisy (H, W, C) image, as floats in [0, 1], to a clean one."""

NOISY_INPUT_NAME = "noisy input"
METRICS = ("psnr", "ssim", "gd_err", "gd_err_flat", "gd_err_texture", "seconds")
_MAX_PSNR = 100


@jax.jit
def _compute_metrics(clean: jax.Array, estimate: jax.Array) -> dict[str, jax.Array]:
    return {
        "psnr": metrics.psnr(clean, estimate).clip(max=_MAX_PSNR),
        "ssim": metrics.ssim(clean, estimate),
        "gd_err": metrics.gd_err(clean, estimate),
        "gd_err_flat": metrics.gd_err(clean, estimate, region="flat"),
        "gd_err_texture": metrics.gd_err(clean, estimate, region="texture"),
    }


def describe_protocol(evaluation_set: EvaluationSet) -> dict[str, Any]:
    """Returns everything that is needed to reproduce a score."""
    return {
        "data": evaluation_set.data,
        "images": evaluation_set.count,
        "noise": evaluation_set.noise,
        "seed": evaluation_set.seed,
        "clipping": "inputs and results are clipped to [0, 1]",
        "rounding": "results are rounded to 8 bits (16 for a deeper reference); inputs are not",
        "psnr": f"over all channels, at most {_MAX_PSNR} dB; means are over images",
        "ssim": "11 x 11 Gaussian window of sigma 1.5, mean of the channels",
        "gd_err": "100 bins of the gray Sobel magnitude over [0, 4]",
        "seconds": f"for each image, after compilation, on {jax.devices()[0].device_kind}",
    }


def _round_like(image: np.ndarray, reference: np.ndarray) -> np.ndarray:
    dtype = np.uint8 if reference.dtype == np.uint8 else np.uint16
    return np.rint(image.clip(0, 1) * np.iinfo(dtype).max).astype(dtype)


def _call_denoiser(denoise: DenoiseFunction, noisy: np.ndarray) -> tuple[np.ndarray, float]:
    """Returns the validated result for a copy of `noisy`, and the time in seconds."""
    image, start_time = noisy.copy(), time.perf_counter()
    result = np.asarray(denoise(image))
    seconds = time.perf_counter() - start_time
    if result.shape != noisy.shape:
        raise InputError(f"the denoiser turned shape {noisy.shape} into {result.shape}")
    validate_image(result, "the denoiser's result")
    return result, seconds


def score_denoisers(
    evaluation_set: EvaluationSet,
    denoisers: Mapping[str, DenoiseFunction],
    *,
    image_directory: Path | None = None,
) -> dict[str, Any]:
    """Scores the noisy input and each of `denoisers`.

    Args:
        evaluation_set: the examples.
        denoisers: by name.
        image_directory: if given, the results of denoiser n are saved in its subdirectory n, and
            the inputs in 0.

    Returns:
        The report that `pdjax.evaluate` describes.
    """
    functions: dict[str, DenoiseFunction] = {NOISY_INPUT_NAME: lambda noisy: noisy, **denoisers}
    rows: dict[str, list[dict[str, Any]]] = {name: [] for name in functions}
    compiled_shapes, count = set(), evaluation_set.count
    examples = prefetch_map(evaluation_set.load_example, range(count), buffer_size=1)
    for example in tqdm(examples, total=count, unit="image", disable=None, leave=False):
        noisy, clean = to_float(example.noisy).clip(0, 1), to_float(example.clean)
        for index, (name, denoise) in enumerate(functions.items()):
            try:
                if (name, noisy.shape) not in compiled_shapes:
                    compiled_shapes.add((name, noisy.shape))
                    _call_denoiser(denoise, noisy)
                result, seconds = _call_denoiser(denoise, noisy)
                estimate = _round_like(result, example.clean)
                scores = jax.device_get(_compute_metrics(clean, to_float(estimate)))
            except InputError as error:
                raise InputError(f"{example.name}, with {name}: {error}") from None
            values = {metric: float(value) for metric, value in scores.items()}
            rows[name].append({"name": example.name, **values, "seconds": seconds})
            if image_directory:
                path = image_directory / str(index) / f"{example.name.removesuffix('.png')}.png"
                write_pages([ImagePage(estimate, "png", estimate.shape[-1])], path)
    results = [
        {
            "model": name,
            "mean": {key: float(np.mean([row[key] for row in images])) for key in METRICS},
            "images": images,
        }
        for name, images in rows.items()
    ]
    return {"protocol": describe_protocol(evaluation_set), "results": results}
