"""Conservation of local means: a denoiser may move intensity, but not remove or add any.

The residual's mean in each cell is returned to the cells around it, in proportion to how much was
removed from each. That conserves the sum exactly, and leaves noise-free regions unchanged. Noise
that was clipped has a nonzero mean, so cells near clipped pixels can be exempted.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from pdjax.ops import filters
from pdjax.ops.color import from_ycbcr, to_ycbcr
from pdjax.ops.fusion import materialize

CELL_SIZE = 8
# Of each of two Gaussian filters, in cells. Together they have a sigma of 22 pixels.
_BLUR_SIGMA, _BLUR_RADIUS = 2, 4
_CLIPPING_RADIUS = 2
CELL_HALO = 2 * _BLUR_RADIUS + _CLIPPING_RADIUS
"""The number of cells on each side that `compute_mean_correction` reads."""
# Noise counts as clipped where this fraction of the nearby residuals reaches this ratio of the
# distance to 0 or 1. That is within five standard deviations, where a tone curve also biases it.
_CLIPPED_FRACTION, _CLIPPED_DISTANCE_RATIO = 0.003, 0.6


def describe_cells(noisy: jax.Array, clean: jax.Array) -> jax.Array:
    """Maps two images (..., H, W, C) to (..., H / CELL_SIZE, W / CELL_SIZE, 3C).

    The channels are the means of the residual in YCbCr, of its magnitude, and of being clipped.
    """
    clean, residual = (filters.pad_to_multiple(x, CELL_SIZE) for x in (clean, noisy - clean))
    is_clipped = jnp.abs(residual) >= _CLIPPED_DISTANCE_RATIO * jnp.minimum(clean, 1 - clean)
    residual = to_ycbcr(residual)  # The correction of luma then does not depend on chroma.
    parts = residual, jnp.abs(residual), is_clipped.astype(residual.dtype)
    return jnp.concatenate([filters.average_pool(x, CELL_SIZE) for x in parts], -1)


def compute_mean_correction(cells: jax.Array, clipping: ArrayLike) -> jax.Array:
    """Returns the term that restores the local means of a denoised image.

    Args:
        cells: from `describe_cells`, with CELL_HALO more on each side; 0 outside the image.
        clipping: the probability that values of 0 and 1 are clipped noise, and not counts.

    Returns:
        (..., h * CELL_SIZE, w * CELL_SIZE, C), for the h x w cells inside that halo.
    """

    def blur(x: jax.Array) -> jax.Array:
        return filters.gaussian_blur(x, _BLUR_SIGMA, _BLUR_RADIUS)

    mean, magnitude, clipped = jnp.split(cells, 3, -1)
    clipped = filters.box_blur(clipped.mean(-1, keepdims=True), 2 * _CLIPPING_RADIUS + 1)
    weight = materialize(1 - clipping * jnp.minimum(clipped / _CLIPPED_FRACTION, 1))
    capacity = weight * magnitude
    correction = capacity * blur(weight * mean / (blur(capacity) + 1e-12))
    inner = correction[..., CELL_HALO:-CELL_HALO, CELL_HALO:-CELL_HALO, :]
    return filters.upsample_linear(from_ycbcr(inner), CELL_SIZE)


def restore_local_means(noisy: jax.Array, clean: jax.Array, clipping: ArrayLike) -> jax.Array:
    """Corrects whole images, (N, H, W, C). `clipping` broadcasts to (N, 1, 1, 1)."""
    widths = (0, 0), (CELL_HALO, CELL_HALO), (CELL_HALO, CELL_HALO), (0, 0)
    correction = compute_mean_correction(jnp.pad(describe_cells(noisy, clean), widths), clipping)
    return clean + correction[:, : clean.shape[1], : clean.shape[2]]


def build_dither(height: int, width: int, array_module: Any = np) -> Any:
    """Returns Bayer's ordered dither, (H, W, 1), within (-0.5, 0.5) and with a period of CELL_SIZE.

    Plain rounding would turn a mean of 0.3 counts into 0.
    """
    ranks = np.zeros((1, 1))
    while len(ranks) < CELL_SIZE:
        ranks = np.block([[4 * ranks, 4 * ranks + 2], [4 * ranks + 3, 4 * ranks + 1]])
    thresholds = np.float32((ranks + 0.5) / ranks.size - 0.5)
    repeats = -(-height // CELL_SIZE), -(-width // CELL_SIZE)
    return array_module.tile(thresholds, repeats)[:height, :width, None]


def round_with_dither(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Rounds host floats, (H, W, C), to the range of the integer `dtype`, without a bias."""
    limits = np.iinfo(dtype)
    return np.rint(values + build_dither(*values.shape[:2])).clip(limits.min, limits.max)
