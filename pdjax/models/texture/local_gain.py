"""The spatial variation of the noise level, which a profile by brightness cannot describe.

A local edit or a lens correction amplifies the noise in part of an image. Each block's deviation
from the pooled profile is smoothed over the grid of sampled blocks, weighted by its precision.
"""

from typing import Any

import jax
import jax.numpy as jnp

from pdjax.models.base import GUIDE_FACTOR
from pdjax.models.texture.block_estimator import BlockNoiseEstimates, pool_block_estimates
from pdjax.models.texture.noise_profile import FINE_BANDS, interpolate_by_brightness
from pdjax.ops.blocks import BLOCK_SIZE, select_block_indices

_SMOOTHING_SIGMA = 1.5  # In units of the distance between sampled blocks.
_MAX_LOG_GAIN = 1.5


def compute_block_deviations(estimates: BlockNoiseEstimates) -> jax.Array:
    """Returns each block's precision-weighted log deviation and its precision, (N, B, 2)."""
    expected = interpolate_by_brightness(pool_block_estimates(estimates), estimates.brightness)
    precision = (estimates.activity[..., None] / estimates.laplace_scale)[..., FINE_BANDS] ** 2
    deviation = (estimates.log_levels - expected)[..., FINE_BANDS]
    return jnp.stack([(precision * deviation).sum(-1), precision.sum(-1)], -1)


def _compute_smoothing_matrix(length: int, array_module: Any) -> Any:
    """Returns the weight of each sampled block at each guide pixel along an axis."""
    indices = select_block_indices(length, array_module)
    positions = array_module.arange((length + GUIDE_FACTOR - 1) // GUIDE_FACTOR) + 0.5
    offsets = positions[:, None] * (GUIDE_FACTOR / BLOCK_SIZE) - (indices + 0.5)
    spacing = (indices[-1] + 1) / indices.shape[0]
    return array_module.exp(-0.5 * (offsets / spacing / _SMOOTHING_SIGMA) ** 2).astype("float32")


def interpolate_log_gain(
    deviations: Any, height: int, width: int, prior_precision: float, array_module: Any = jnp
) -> Any:
    """Smooths the result of `compute_block_deviations` for images of this size.

    Args:
        deviations: (N, B, 2), possibly padded along B.
        height: of the images.
        width: of the images.
        prior_precision: of the prior that the gain is 1. It decides where blocks are uncertain.
        array_module: `numpy` avoids a compilation for each image size.

    Returns:
        The log of the factor on the profile, at 1 / GUIDE_FACTOR of the resolution: (N, h, w, 1).
    """
    rows, columns = (_compute_smoothing_matrix(length, array_module) for length in (height, width))
    grid_shape = deviations.shape[0], rows.shape[1], columns.shape[1]
    total, precision = (
        rows @ deviations[:, : grid_shape[1] * grid_shape[2], i].reshape(grid_shape) @ columns.T
        for i in range(2)
    )
    return (total / (precision + prior_precision)).clip(-_MAX_LOG_GAIN, _MAX_LOG_GAIN)[..., None]
