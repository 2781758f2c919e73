"""The loss of a noise estimator: its levels, its decision, and its choice of an expert."""

import math
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from pdjax.models.texture import noise_profile as profiles
from pdjax.models.texture.block_estimator import (
    MIN_ACTIVITY_WEIGHT,
    BlockNoiseEstimates,
    ImageEstimates,
    NoiseEstimator,
    compute_bin_weights,
    pool_block_estimates,
)
from pdjax.models.texture.noise_estimator import VARIATION_SCALE, compute_rms_level
from pdjax.noise.distributions import Example
from pdjax.noise.editing import edit_clean_image
from pdjax.ops.blocks import extract_blocks

# 8-bit rounding stays below this log level.
_ROUNDING_LOG_LEVEL = math.log(profiles.LEVEL_FLOOR) - profiles.LOG_TYPICAL_LEVEL + 0.55
# The cost of denoising a clean image is (its RMS level / this level) to this power, within these
# bounds. Leaving noise in a noisy image costs 1.
_UNIT_COST_LEVEL, _COST_EXPONENT, _COST_RANGE = 3.2 / 255, 3.5, (0.06, 4)
_CLASSIFICATION_LOSS_WEIGHT = 3
_ROUTING_LOSS_WEIGHT = 4
_OFFSET_LOSS_WEIGHT, _HUBER_THRESHOLD = 60, 0.5


class EstimatedExamples(NamedTuple):
    """The estimates for the blocks of noisy images, their truth, and those for clean copies."""

    noisy: BlockNoiseEstimates
    true_log_levels: jax.Array
    clean: BlockNoiseEstimates


def estimate_examples(
    estimator: NoiseEstimator, batch: Example, keys: jax.Array, dtype: Any
) -> EstimatedExamples:
    """Runs the per-block stage on `batch`, and on edited copies of its clean images."""
    edited = jax.vmap(edit_clean_image)(keys, batch.clean)
    return EstimatedExamples(
        estimator.estimate_blocks(extract_blocks(batch.noisy), dtype),
        profiles.compute_band_levels(extract_blocks(batch.noisy - batch.clean)),
        estimator.estimate_blocks(extract_blocks(edited), dtype),
    )


def _compute_level_loss(estimates: BlockNoiseEstimates, true_log_levels: jax.Array) -> jax.Array:
    """Returns the Laplace negative log-likelihood of each image's levels, (N,)."""
    error = jnp.abs(estimates.log_levels - true_log_levels) / estimates.laplace_scale
    return (error + jnp.log(estimates.laplace_scale)).mean((-2, -1))


def _exceeds_rounding_noise(log_levels: jax.Array) -> jax.Array:
    """Returns whether blocks with `log_levels`, (..., B, LEVEL_COUNT), are noisy, (...)."""
    return log_levels[..., profiles.FINE_BANDS].mean((-2, -1)) >= _ROUNDING_LOG_LEVEL


def _compute_pooled_loss(
    estimates: BlockNoiseEstimates, image: ImageEstimates, true_log_levels: jax.Array
) -> jax.Array:
    """Returns the loss, (N,), of the variation and the offsets, which describe the pooled error."""
    pooled = pool_block_estimates(estimates)
    expected = profiles.interpolate_by_brightness(pooled, estimates.brightness)
    excess = jax.lax.stop_gradient(true_log_levels - expected)
    variance = (nn.relu(excess[..., profiles.FINE_BANDS].mean(-1)) ** 2).mean(-1)
    variation_loss = VARIATION_SCALE * (image.variation - jnp.sqrt(variance)) ** 2
    offsets = jnp.broadcast_to(image.log_level_offsets, pooled.shape)
    errors = excess - profiles.interpolate_by_brightness(offsets, estimates.brightness)
    activity = estimates.activity[..., None] + MIN_ACTIVITY_WEIGHT
    weights = activity * compute_bin_weights(estimates.brightness)
    bin_errors = jnp.abs(jnp.einsum("nbk,nbl->nkl", weights, errors)) / weights.sum(1)[..., None]
    # Huber's loss, since the PSNR falls with the square of a small error. It is written out,
    # because inference imports this module and must not pay for importing optax.
    clipped = bin_errors.clip(max=_HUBER_THRESHOLD)
    losses = (clipped * (bin_errors - clipped / 2)).mean(-1)
    return variation_loss + _OFFSET_LOSS_WEIGHT * jnp.average(losses, -1, weights.sum(1))


def compute_estimator_loss(
    estimator: NoiseEstimator, examples: EstimatedExamples, expert_index: Any
) -> jax.Array:
    """Returns the scalar loss for examples whose noise is that of the expert `expert_index`."""
    noisy, true_log_levels, clean = examples
    is_noisy = _exceeds_rounding_noise(true_log_levels)
    image, clean_image = estimator.classify_images(noisy), estimator.classify_images(clean)
    # The levels are trained on noisy images only: they are conditional on there being noise.
    regression = _compute_level_loss(noisy, true_log_levels)
    regression += _compute_pooled_loss(noisy, image, true_log_levels)
    regression -= _ROUTING_LOSS_WEIGHT * nn.log_softmax(image.expert_logits)[:, expert_index]
    rms_level = jax.lax.stop_gradient(compute_rms_level(clean, clean_image))
    cost = ((rms_level / _UNIT_COST_LEVEL) ** _COST_EXPONENT).clip(*_COST_RANGE)
    classification = nn.softplus(jnp.where(is_noisy, -1, 1) * image.noise_logit)
    classification += cost * nn.softplus(clean_image.noise_logit)
    return (is_noisy * regression + _CLASSIFICATION_LOSS_WEIGHT * classification).mean()
