"""The compiled functions that map one tile's stored pixels to its final pixels."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pdjax.inference.ensemble import average_over_symmetries
from pdjax.models.base import ImageContext, TileDenoiser
from pdjax.ops import local_means
from pdjax.ops.fusion import materialize
from pdjax.ops.strength import scale_residual
from pdjax.ops.working_space import WorkingSpace
from pdjax.tiling.arrays import get_full_scale
from pdjax.tiling.host_image import to_unit_range
from pdjax.utils.trace_cache import jit_with_trace_cache


class Strength(NamedTuple):
    """(luma, chroma), as a factor of at most 1 and one of at least 1. None stands for 1."""

    attenuation: Any
    amplification: Any


def _convert_to_output(clean: jax.Array, dtype: np.dtype, dither: Any = 0) -> jax.Array:
    if dtype.kind != "u":
        return clean
    full_scale = get_full_scale(dtype)
    return jnp.round(clean * full_scale + dither).clip(0, full_scale).astype(dtype)


@jit_with_trace_cache("ensemble", "conserves_means")
def denoise_stored_tile(
    model: TileDenoiser,
    context: ImageContext,
    pixels: jax.Array,
    space: WorkingSpace | None,
    strength: Strength,
    *,
    ensemble: bool,
    conserves_means: bool,
) -> Any:
    """Returns the final pixels or, if it `conserves_means`, the inputs of `finish_stored_tile`."""
    stored = to_unit_range(pixels)
    unclipped = stored if space is None else space.apply(stored)
    noisy = unclipped if space is None else unclipped.clip(0, 1)
    denoise = model.denoise_tile
    if strength.amplification is not None:
        denoise = functools.partial(model.denoise_tile_amplified, strength=strength.amplification)
    clean = (
        average_over_symmetries(denoise, noisy, context) if ensemble else denoise(noisy, context)
    )
    if strength.amplification is not None:
        clean = clean.clip(0, 1)
    if strength.attenuation is not None:
        clean = scale_residual(noisy, clean, strength.attenuation)
    if space is not None:
        clean = space.invert(unclipped + clean - noisy)
    if conserves_means:
        clean = materialize(clean)
        return clean, local_means.describe_cells(stored, clean)
    return _convert_to_output(clean, pixels.dtype)


@jit_with_trace_cache("output_dtype")
def finish_stored_tile(
    clean: jax.Array, cells: jax.Array, clipping: jax.Array, *, output_dtype: np.dtype
) -> jax.Array:
    """Restores the local means; see `compute_mean_correction`. Counts are rounded without bias."""
    restored = (clean + local_means.compute_mean_correction(cells, clipping)).clip(0, 1)
    dither = (1 - clipping) * local_means.build_dither(clean.shape[0], clean.shape[1], jnp)
    return _convert_to_output(restored, output_dtype, dither)
