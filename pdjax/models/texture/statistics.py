"""Runs the noise estimator of a texture model, on a batch or on a host image's blocks."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pdjax.models.base import Model
from pdjax.models.texture.block_estimator import BlockNoiseEstimates
from pdjax.models.texture.local_gain import compute_block_deviations
from pdjax.models.texture.noise_profile import NoiseProfile
from pdjax.ops.blocks import extract_blocks
from pdjax.ops.range_transform import RangeTransform, normalize_range
from pdjax.ops.working_space import WorkingSpace
from pdjax.tiling.arrays import to_float
from pdjax.tiling.block_sampling import map_blocks
from pdjax.tiling.host_image import to_working_space
from pdjax.tiling.range_estimation import estimate_range_transform, is_8_bit
from pdjax.utils.trace_cache import jit_with_trace_cache

NoiseEstimate = tuple[NoiseProfile, jax.Array | np.ndarray]
"""A profile, and the result of `compute_block_deviations`."""


def _apply_estimator(model: Model, method: str, argument: Any) -> Any:
    variables = {"params": model.variables["params"]["estimator"]}
    return model.net.estimator.apply(variables, argument, method=method)


def _pool_estimates(model: Model, estimates: BlockNoiseEstimates) -> NoiseEstimate:
    profile = _apply_estimator(model, "estimate_profile", estimates)
    return profile, compute_block_deviations(estimates) * profile.confidence[:, None, None]


def estimate_batch_noise(model: Model, images: jax.Array) -> NoiseEstimate:
    """Estimates the noise of each of `images`, (N, H, W, C). It is pure."""
    return _pool_estimates(
        model, _apply_estimator(model, "estimate_blocks", extract_blocks(images))
    )


@jit_with_trace_cache()
def _estimate_stored_blocks(
    model: Model, space: WorkingSpace | None, transform: RangeTransform | None, blocks: jax.Array
) -> BlockNoiseEstimates:
    pixels = normalize_range(to_working_space(blocks, space), transform)
    return _apply_estimator(model, "estimate_blocks", model.to_batch(pixels))


@jit_with_trace_cache()
def _pool_padded_estimates(model: Model, estimates: BlockNoiseEstimates) -> NoiseEstimate:
    """Pools one image's estimates. NaN padding becomes blocks with a weight of 0."""
    padded = jax.tree.map(lambda x: jnp.nan_to_num(x)[None], estimates)
    scale = jnp.where(padded.weight[..., None] > 0, padded.laplace_scale, 1)
    profile, deviations = _pool_estimates(model, padded._replace(laplace_scale=scale))
    return jax.tree.map(lambda x: x[0], profile), deviations


def estimate_host_noise(
    model: Model, blocks: np.ndarray, space: WorkingSpace | None
) -> NoiseEstimate:
    """Estimates one profile from stored pixels, as `sample_blocks` returns them."""
    transform = None
    if blocks.dtype != np.uint8 and not is_8_bit(sample := to_float(blocks)):
        transform = estimate_range_transform(
            sample if space is None else np.asarray(space.apply(sample))
        )
    estimate = functools.partial(_estimate_stored_blocks, model, space, transform)
    profile, deviations = jax.device_get(
        _pool_padded_estimates(model, map_blocks(estimate, blocks))
    )
    return profile.replace(range_transform=transform), deviations
