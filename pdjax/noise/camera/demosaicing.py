"""The Bayer colour filter array (CFA), and the usual ways to interpolate it."""

import jax
import jax.numpy as jnp

from pdjax.noise.sampling import ScalarSampler
from pdjax.ops.filters import box_blur, correlate_1d, filter_separable
from pdjax.ops.fusion import materialize

_SPATIAL_AXES = (-3, -2)
# Cumulative probabilities of: bilinear, Malvar's, colour differences. The rest is edge-directed.
_METHOD_THRESHOLDS = (0.1, 0.45, 0.55)
_REFINEMENT_RANGE, _REFINEMENT_PROBABILITY = (0.3, 1), 0.35


def sample_cfa_mask(sampler: ScalarSampler, height: int, width: int) -> jax.Array:
    """Returns the one-hot colour of each photosite, (H, W, 3), for even H and W."""
    rows = (jnp.arange(height)[:, None] + sampler.sample_bernoulli(0.5)) % 2
    columns = (jnp.arange(width) + sampler.sample_bernoulli(0.5)) % 2
    return jax.nn.one_hot(rows + columns, 3)


def _is_smoother_horizontally(raw: jax.Array) -> jax.Array:
    vertical, horizontal = (
        jnp.abs(correlate_1d(raw, (-1, 0, 1), axis, "reflect"))
        + jnp.abs(correlate_1d(raw, (-1, 0, 2, 0, -1), axis, "reflect"))
        for axis in _SPATIAL_AXES
    )
    return filter_separable(vertical - horizontal, (1, 1, 1)) > 0


def _compute_malvar_correction(
    mosaic: jax.Array, curvatures: list[jax.Array], mask: jax.Array
) -> jax.Array:
    """Returns the term that Malvar, He and Cutler add to bilinear red and blue."""
    vertical, horizontal = curvatures
    diagonal = mosaic - filter_separable(mosaic, (0.5, 0, 0.5), "reflect")
    return (
        jnp.roll(mask, 1, -3) * (diagonal / 2 + vertical / 4 - horizontal / 8)
        + jnp.roll(mask, 1, -2) * (diagonal / 2 + horizontal / 4 - vertical / 8)
        + jnp.roll(mask, (1, 1), _SPATIAL_AXES) * (vertical + horizontal) * 3 / 8
    )


def demosaic_noise(
    sampler: ScalarSampler, noise: jax.Array, raw: jax.Array, cfa_mask: jax.Array
) -> jax.Array:
    """Interpolates a mosaic of noise by a randomly chosen method.

    Args:
        sampler: chooses the method.
        noise: (H, W, 1).
        raw: the noisy mosaic, (H, W, 1), whose edges steer the edge-directed method.
        cfa_mask: from `sample_cfa_mask`.

    Returns:
        (H, W, 3).
    """
    method = sampler.sample_uniform()
    is_corrected, is_guided, is_directed = (method > limit for limit in _METHOD_THRESHOLDS)
    curvatures = [
        correlate_1d(noise, (-0.5, 0, 1, 0, -0.5), axis, "reflect") for axis in _SPATIAL_AXES
    ]
    vertical, horizontal = (
        correlate_1d(noise, (0.5, 0, 0.5), axis, "reflect") + is_corrected * curvature / 2
        for axis, curvature in zip(_SPATIAL_AXES, curvatures, strict=True)
    )
    weight = jnp.where(is_directed, _is_smoother_horizontally(raw), 0.5)
    green = jnp.where(cfa_mask[..., 1:2], noise, weight * horizontal + (1 - weight) * vertical)
    guide, red_blue_mask = green * is_guided, cfa_mask[..., ::2]
    red_blue = guide + filter_separable((noise - guide) * red_blue_mask, (0.5, 1, 0.5), "reflect")
    correction = _compute_malvar_correction(noise, curvatures, red_blue_mask)
    red_blue += (is_corrected & ~is_guided) * correction
    rgb = materialize(jnp.concatenate([red_blue[..., :1], green, red_blue[..., 1:]], -1))

    # Smoothing the colour differences, while each photosite keeps its value, desaturates the noise.
    differences = box_blur(rgb - green, 3, "reflect")
    refined = differences + noise - (differences * cfa_mask).sum(-1, keepdims=True)
    amount = sampler.sample_or_zero(_REFINEMENT_RANGE, _REFINEMENT_PROBABILITY)
    return rgb + (refined - rgb) * amount * is_guided
