"""The learned whole-image decision between noise and texture.

Noise covers every region of one brightness alike, and texture leaves some region smooth. Each
block is therefore compared with the pooled profile, and attention pooling lets the few blocks
that are smoother than the profile permits outweigh the others.
"""

from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from pdjax.models.base import GUIDE_FACTOR
from pdjax.models.texture import block_estimator
from pdjax.models.texture import noise_profile as profiles
from pdjax.models.texture.block_estimator import BlockNoiseEstimates, Conditioning, NoiseEstimator
from pdjax.models.texture.noise_profile import FINE_BANDS, LEVEL_COUNT, NoiseProfile
from pdjax.ops.color import to_luma
from pdjax.ops.filters import average_pool, pad_to_multiple, upsample_nearest
from pdjax.ops.fusion import materialize
from pdjax.ops.texture_maps import safe_sqrt

_FEATURE_COUNT = 32
_WIDTH = 96
_ATTENTION_HEAD_COUNT = 6
# Bounded logits make the pooled features converge as the number of blocks grows.
_MAX_ATTENTION_LOGIT = 3
_MIN_ATTENTION_WEIGHT = 0.02
# The probabilities of noise at which removal starts and is complete.
_CONFIDENCE_RAMP = (0.25, 0.75)
# The cost of denoising a clean image is (its RMS level / this level) to this power, within these
# bounds. Leaving noise in a noisy image costs 1.
_UNIT_COST_LEVEL, _COST_EXPONENT, _COST_RANGE = 3.2 / 255, 3.5, (0.06, 4)
# The training cost saturates near this level, and the damage of an error does not. Above it, a
# decision for noise needs a logit margin that grows with the log of the level.
_MARGIN_START_LEVEL, _MARGIN_SLOPE, _MAX_MARGIN = 4.5 / 255, 10, 8
# A lower RMS level is indistinguishable from 8-bit rounding.
_ROUNDING_LEVEL = 0.6 / 255
_CLASSIFICATION_LOSS_WEIGHT = 3
_VARIATION_GAIN = 3
# The residual is halved where the levels sum to this.
_HALF_GAIN_LEVEL = 0.2 / 255


def _compute_true_variation(
    estimates: BlockNoiseEstimates, true_log_levels: jax.Array
) -> jax.Array:
    """Returns the RMS log factor, (N,), by which blocks' true levels exceed the pooled ones."""
    pooled = block_estimator.pool_block_estimates(estimates)
    expected = profiles.interpolate_by_brightness(pooled, estimates.brightness)
    excess = (true_log_levels - expected)[..., FINE_BANDS]
    return jax.lax.stop_gradient(jnp.sqrt((nn.relu(excess.mean(-1)) ** 2).mean(-1)))


def _compute_rms_level(estimates: BlockNoiseEstimates) -> jax.Array:
    """Returns the RMS of the pooled levels at the brightnesses of each image's blocks, (N,)."""
    levels = profiles.from_log_levels(block_estimator.pool_block_estimates(estimates))
    variances = jnp.square(profiles.interpolate_by_brightness(levels, estimates.brightness)).sum(-1)
    weights = estimates.weight * (estimates.activity + block_estimator.MIN_ACTIVITY_WEIGHT)
    return safe_sqrt(jnp.average(variances, -1, weights))


class _ImageClassifier(nn.Module):
    """Returns the logit that each image is noisy, and its `NoiseProfile.variation`."""

    @nn.compact
    def __call__(self, estimates: BlockNoiseEstimates) -> tuple[jax.Array, jax.Array]:
        pooled = block_estimator.pool_block_estimates(estimates)
        log_levels, laplace_scale, brightness, activity = jax.lax.stop_gradient(estimates[:4])
        expected = profiles.interpolate_by_brightness(jax.lax.stop_gradient(pooled), brightness)
        observed, learned = jnp.split(estimates.features, [LEVEL_COUNT], -1)
        scalars = jnp.stack([2 * brightness - 1, 2 * activity - 1], -1)
        inputs = observed - expected, log_levels - expected, expected, jnp.log(laplace_scale)
        x = nn.Dense(_WIDTH, name="in")(jnp.concatenate([*inputs, scalars, learned], -1))
        x += nn.Dense(_WIDTH, name="block_b")(nn.gelu(nn.Dense(_WIDTH, name="block_a")(x)))

        logits = nn.Dense(_ATTENTION_HEAD_COUNT, name="attention")(x)
        weights = jnp.exp(_MAX_ATTENTION_LOGIT * jnp.tanh(logits / _MAX_ATTENTION_LOGIT))
        weights *= (estimates.weight * (activity + _MIN_ATTENTION_WEIGHT))[..., None]
        values = nn.gelu(nn.Dense(_WIDTH, name="values")(x))
        values = values.reshape(*weights.shape, _WIDTH // _ATTENTION_HEAD_COUNT)
        summary = (values * (weights / weights.sum(1, keepdims=True))[..., None]).sum(1)
        hidden = nn.gelu(nn.Dense(_WIDTH, name="hidden")(summary.reshape(-1, _WIDTH)))
        outputs = nn.Dense(2, kernel_init=nn.initializers.zeros, name="head")(hidden)
        return 2 * outputs[:, 0], nn.softplus(outputs[:, 1]) / _VARIATION_GAIN


class LearnedNoiseEstimator(NoiseEstimator):
    """The estimator of `photo`."""

    kind: ClassVar[str] = "learned"
    halo: ClassVar[int] = 0
    size_multiple: ClassVar[int] = GUIDE_FACTOR

    def setup(self) -> None:
        self.encoder = block_estimator.BlockEncoder(self.pattern_width)
        self.head = nn.Dense(2 * LEVEL_COUNT, kernel_init=nn.initializers.zeros)
        self.projection = nn.Dense(_FEATURE_COUNT)
        self.classifier = _ImageClassifier()

    def estimate_blocks(self, blocks: jax.Array) -> BlockNoiseEstimates:
        hidden, observed = self.encoder(blocks), profiles.compute_band_levels(blocks)
        outputs = jnp.concatenate([self.head(hidden), observed, self.projection(hidden)], -1)
        estimates = block_estimator.build_block_estimates(blocks, outputs)
        # The noise of a block is at most its observed level, which is 0 for a constant block.
        return estimates._replace(log_levels=observed - nn.softplus(2 * estimates.log_levels))

    def estimate_profile(self, estimates: BlockNoiseEstimates) -> NoiseProfile:
        logit, variation = self.classifier(estimates)
        rms_level = _compute_rms_level(estimates)
        level_ratio = jnp.maximum(rms_level / _MARGIN_START_LEVEL, 1)
        logit -= jnp.minimum(_MARGIN_SLOPE * jnp.log(level_ratio), _MAX_MARGIN)
        low, high = _CONFIDENCE_RAMP
        confidence = ((nn.sigmoid(logit) - low) / (high - low)).clip(0, 1)
        levels = profiles.from_log_levels(block_estimator.pool_block_estimates(estimates))
        return NoiseProfile(levels, variation, confidence * (rms_level > _ROUNDING_LEVEL))

    def compute_loss(
        self, noisy: BlockNoiseEstimates, true_log_levels: jax.Array, clean: BlockNoiseEstimates
    ) -> jax.Array:
        is_noisy = block_estimator.exceeds_rounding_noise(true_log_levels)
        (logit, variation), (clean_logit, _) = self.classifier(noisy), self.classifier(clean)
        # The levels are trained on noisy images only: they are conditional on there being noise.
        regression = block_estimator.compute_level_loss(noisy, true_log_levels)
        regression += (
            _VARIATION_GAIN * (variation - _compute_true_variation(noisy, true_log_levels)) ** 2
        )
        rms_level = jax.lax.stop_gradient(_compute_rms_level(clean))
        cost = ((rms_level / _UNIT_COST_LEVEL) ** _COST_EXPONENT).clip(*_COST_RANGE)
        classification = nn.softplus(jnp.where(is_noisy, -logit, logit))
        classification += cost * nn.softplus(clean_logit)
        return (is_noisy * regression + _CLASSIFICATION_LOSS_WEIGHT * classification).mean()

    def compute_conditioning(
        self,
        profile: NoiseProfile,
        images: jax.Array,
        log_gain: jax.Array | None,
        cell_size: int = GUIDE_FACTOR,
    ) -> Conditioning:
        levels, (_, height, width, _) = profile.levels, images.shape
        total = levels.sum(-1, keepdims=True)
        columns = (
            profiles.to_log_levels(levels),
            _VARIATION_GAIN * profile.variation[:, None, None] * jnp.ones_like(total),
            block_estimator.compute_backbone_scale(levels),
            profile.confidence[:, None, None] * total / (total + _HALF_GAIN_LEVEL),
        )
        brightness = average_pool(pad_to_multiple(to_luma(images), cell_size), cell_size)[..., 0]
        maps = profiles.interpolate_by_brightness(jnp.concatenate(columns, -1), brightness)
        log_levels, variation, scale, gain = jnp.split(
            maps, [*range(LEVEL_COUNT, LEVEL_COUNT + 3)], -1
        )
        if log_gain is not None:
            log_levels += log_gain
            scale = block_estimator.amplify_backbone_scale(scale, jnp.exp(log_gain))
        parts = materialize((jnp.concatenate([log_levels, variation], -1), scale, gain))
        return Conditioning(*(upsample_nearest(x, cell_size)[:, :height, :width] for x in parts))
