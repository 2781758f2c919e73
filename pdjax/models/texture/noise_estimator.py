"""The learned whole-image decision between noise and texture.

Noise covers every region of one brightness alike, and texture leaves some region smooth. Each
block is therefore compared with the pooled profile, and attention pooling lets the few blocks
that are smoother than the profile permits outweigh the others.
"""

from typing import Annotated, Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from pydantic import Field

from pdjax.models.base import GUIDE_FACTOR
from pdjax.models.experts import average_over_experts
from pdjax.models.texture import block_estimator
from pdjax.models.texture import noise_profile as profiles
from pdjax.models.texture.block_estimator import (
    BlockNoiseEstimates,
    Conditioning,
    ImageEstimates,
    NoiseEstimator,
)
from pdjax.models.texture.calibration import TextureCalibration
from pdjax.models.texture.noise_profile import LEVEL_COUNT, NoiseProfile
from pdjax.noise.sampling import Interval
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
_CONSTANT_BLOCK_WEIGHT = 1e-6
_MAX_EXPERT_COUNT = 8
VARIATION_SCALE = 3
# The residual is halved where the levels sum to this.
_HALF_RESIDUAL_LEVEL = 0.2 / 255


def _apply_ramp(x: jax.Array, interval: Interval) -> jax.Array:
    """Rises linearly from 0 to 1 over `interval`."""
    low, high = interval
    return ((x - low) / max(high - low, 1e-9)).clip(0, 1)


def _pool_levels(estimates: BlockNoiseEstimates, image: ImageEstimates) -> jax.Array:
    pooled = block_estimator.pool_block_estimates(estimates)
    return profiles.from_log_levels(pooled + image.log_level_offsets)


def compute_rms_level(estimates: BlockNoiseEstimates, image: ImageEstimates) -> jax.Array:
    """Returns the RMS of the pooled levels at the brightnesses of each image's blocks, (N,)."""
    levels = _pool_levels(estimates, image)
    variances = jnp.square(profiles.interpolate_by_brightness(levels, estimates.brightness)).sum(-1)
    weights = estimates.weight * (estimates.activity + block_estimator.MIN_ACTIVITY_WEIGHT)
    return safe_sqrt(jnp.average(variances, -1, weights))


class _BinOffsets(nn.Module):
    """Corrects each brightness from its own blocks and from the profile at the others.

    Where all blocks of one brightness are textured, only the other brightnesses show the noise.
    """

    @nn.compact
    def __call__(
        self, pooled: jax.Array, bin_weights: jax.Array, weights: jax.Array, values: jax.Array
    ) -> jax.Array:
        """Returns offsets for `pooled`, (N, 8, LEVEL_COUNT).

        Args:
            pooled: the log levels.
            bin_weights: of each block in each bin, (N, B, 8).
            weights: of each block in each attention head, (N, B, A).
            values: (N, B, A, F).
        """
        weights = bin_weights[..., None] * (weights / weights.sum(1, keepdims=True))[:, :, None]
        mass, pooled = weights.sum(1), jax.lax.stop_gradient(pooled)
        summary = jnp.einsum("nbka,nbaf->nkaf", weights, values) / mass[..., None]
        excess = pooled - pooled.min(1, keepdims=True)
        inputs = jax.lax.collapse(summary, 2), jnp.sqrt(mass), pooled / 2, 2 * excess
        x = nn.Dense(_WIDTH, name="in")(jnp.concatenate(inputs, -1))
        x += self.param("positions", nn.initializers.normal(0.3), (1, *x.shape[1:]))
        context = nn.Dense(_WIDTH, name="context")(nn.gelu(x).mean(1, keepdims=True))
        hidden = nn.gelu(nn.Dense(_WIDTH, name="hidden")(nn.gelu(x + context)))
        return nn.Dense(LEVEL_COUNT, kernel_init=nn.initializers.zeros, name="head")(hidden)


class _ImageClassifier(nn.Module):
    """Pools the blocks of each image by attention."""

    expert_count: int
    corrects_levels: bool

    @nn.compact
    def __call__(self, estimates: BlockNoiseEstimates) -> ImageEstimates:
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

        def apply_head(count: int, hidden_name: str, name: str) -> jax.Array:
            hidden = nn.gelu(nn.Dense(_WIDTH, name=hidden_name)(summary.reshape(-1, _WIDTH)))
            return nn.Dense(count, kernel_init=nn.initializers.zeros, name=name)(hidden)

        outputs = apply_head(2, "hidden", "head")
        expert_logits = jnp.zeros_like(outputs[:, :1])
        if self.expert_count > 1:
            expert_logits = 4 * apply_head(self.expert_count, "router", "router_head")
        variation = nn.softplus(outputs[:, 1]) / VARIATION_SCALE
        offsets: ArrayLike = 0
        if self.corrects_levels:
            bin_weights = block_estimator.compute_bin_weights(brightness)
            shared = apply_head(LEVEL_COUNT, "levels", "levels_head")[:, None]
            offsets = shared + _BinOffsets(name="bins")(pooled, bin_weights, weights, values)
        return ImageEstimates(2 * outputs[:, 0], variation, expert_logits, offsets)


class LearnedNoiseEstimator(NoiseEstimator):
    """The estimator of `photo`.

    Attributes:
        expert_count: the sets of weights for the backbones, among which it selects for each image.
        ignores_constant_blocks: they are frames or saturated, and no evidence of a clean image.
        corrects_levels: predict an offset of each pooled level. The blocks of a textured
            image all overestimate a weak noise, and their mean keeps that bias.
    """

    kind: ClassVar[str] = "learned"
    halo: ClassVar[int] = 0
    size_multiple: ClassVar[int] = GUIDE_FACTOR
    expert_count: Annotated[int, Field(ge=1, le=_MAX_EXPERT_COUNT)] = 1
    ignores_constant_blocks: bool = False
    corrects_levels: bool = False

    def setup(self) -> None:
        self.encoder = block_estimator.BlockEncoder(self.pattern_width)
        self.head = nn.Dense(2 * LEVEL_COUNT, kernel_init=nn.initializers.zeros)
        self.projection = nn.Dense(_FEATURE_COUNT)
        self.classifier = _ImageClassifier(self.expert_count, self.corrects_levels)

    def estimate_blocks(self, blocks: jax.Array, dtype: Any = jnp.float32) -> BlockNoiseEstimates:
        hidden, observed = self.encoder(blocks, dtype), profiles.compute_band_levels(blocks)
        outputs = jnp.concatenate([self.head(hidden), observed, self.projection(hidden)], -1)
        estimates = block_estimator.build_block_estimates(blocks, outputs)
        if self.ignores_constant_blocks:
            weight = jnp.where(estimates.activity > 0, 1, _CONSTANT_BLOCK_WEIGHT)
            estimates = estimates._replace(weight=weight)
        # The noise of a block is at most its observed level, which is 0 for a constant block.
        return estimates._replace(log_levels=observed - nn.softplus(2 * estimates.log_levels))

    def classify_images(self, estimates: BlockNoiseEstimates) -> ImageEstimates:
        return self.classifier(estimates)

    def estimate_profile(
        self, estimates: BlockNoiseEstimates, calibration: TextureCalibration
    ) -> NoiseProfile:
        logit, variation, expert_logits, _ = image = self.classifier(estimates)
        rms_level = 255 * compute_rms_level(estimates, image)
        level_ratio = jnp.maximum(rms_level / calibration.margin_start_level, 1)
        margin = (calibration.margin_slope * jnp.log(level_ratio)).clip(max=calibration.max_margin)
        if self.expert_count > 1:
            margin *= average_over_experts(
                calibration.margin_factor_by_expert, nn.softmax(expert_logits)
            )
        logit -= margin
        confidence = _apply_ramp(logit, calibration.logit_ramp)
        if calibration.probability_ramp:
            confidence = _apply_ramp(nn.sigmoid(logit), calibration.probability_ramp)
        confidence *= _apply_ramp(rms_level, calibration.rounding_ramp)
        confidence = jnp.ones_like(confidence) if calibration.reads_mosaics else confidence
        levels = _pool_levels(estimates, image)
        if self.expert_count == 1:
            return NoiseProfile(levels, variation, confidence)
        # Relative to the likeliest expert, so that at least one has a weight.
        odds = jnp.exp(expert_logits - expert_logits.max(-1, keepdims=True))
        weights = _apply_ramp(odds / (1 + odds), calibration.expert_ramp)
        weights /= weights.sum(-1, keepdims=True)
        levels *= average_over_experts(calibration.level_gain_by_expert, weights)[:, None, None]
        return NoiseProfile(levels, variation, confidence, expert_weights=weights)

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
            VARIATION_SCALE * profile.variation[:, None, None] * jnp.ones_like(total),
            block_estimator.compute_backbone_scale(levels),
            profile.confidence[:, None, None] * total / (total + _HALF_RESIDUAL_LEVEL),
        )
        brightness = average_pool(pad_to_multiple(to_luma(images), cell_size), cell_size)[..., 0]
        maps = profiles.interpolate_by_brightness(jnp.concatenate(columns, -1), brightness)
        log_levels, variation, scale, factor = jnp.split(
            maps, [*range(LEVEL_COUNT, LEVEL_COUNT + 3)], -1
        )
        if log_gain is not None:
            log_levels += log_gain
            scale = block_estimator.amplify_backbone_scale(scale, jnp.exp(log_gain))
        parts = materialize((jnp.concatenate([log_levels, variation], -1), scale, factor))
        return Conditioning(*(upsample_nearest(x, cell_size)[:, :height, :width] for x in parts))
