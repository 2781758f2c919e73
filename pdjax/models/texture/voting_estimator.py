"""The noise estimator of format 1 model files: a mean of block logits, and fitted constants."""

from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from pdjax.models.texture import block_estimator
from pdjax.models.texture import noise_profile as profiles
from pdjax.models.texture.block_estimator import (
    BlockNoiseEstimates,
    Conditioning,
    ImageEstimates,
    NoiseEstimator,
)
from pdjax.models.texture.calibration import TextureCalibration, VotingCalibration
from pdjax.models.texture.noise_profile import FINE_BANDS, LEVEL_COUNT, MIDTONE_BINS, NoiseProfile
from pdjax.ops.color import to_luma
from pdjax.ops.filters import box_blur


def _average_noiseless_logits(estimates: BlockNoiseEstimates) -> jax.Array:
    weights = estimates.weight * (estimates.activity + block_estimator.MIN_ACTIVITY_WEIGHT)
    return (weights * estimates.features[..., 0]).sum(-1) / weights.sum(-1)


def calibrate_log_levels(
    pooled: jax.Array, logit: jax.Array, calibration: VotingCalibration
) -> jax.Array:
    """Lowers `pooled`, (..., 8, LEVEL_COUNT), by the `logit` that the image is noise-free.

    The literals are the knots of piecewise linear corrections, fitted to the released weights.
    """
    midtones = pooled[..., MIDTONE_BINS, FINE_BANDS]
    level, luma_level = midtones.mean((-2, -1)), midtones[..., ::2].mean((-2, -1))
    # Strong noise has a decisive logit, so a high level with a small logit is texture.
    logit += 2.5 * (level + 0.7).clip(-0.5, 1.2) - 0.7
    logit += calibration.texture_bias * jnp.minimum(
        (level + 0.9).clip(0), (-2.5 * level).clip(-0.3)
    )
    logit -= calibration.weak_noise_bias * (-0.3 - 3 * luma_level).clip(0, 1)
    # A camera's noise reduction leaves less noise in flat blocks than elsewhere.
    offsets = jnp.array([calibration.luma_offset, calibration.chroma_offset] * profiles.BAND_COUNT)
    correction = ((0.4 - level[..., None]) / 0.6).clip(0, 1) * offsets
    return pooled + (correction + nn.log_sigmoid(-2.5 * logit[..., None]))[..., None, :]


class VotingNoiseEstimator(NoiseEstimator):
    """Classifies each block alone, and averages the logits."""

    kind: ClassVar[str] = "voting"
    halo: ClassVar[int] = 3
    size_multiple: ClassVar[int] = 1

    def setup(self) -> None:
        self.encoder = block_estimator.BlockEncoder(self.pattern_width)
        self.head = nn.Dense(2 * LEVEL_COUNT + 1, kernel_init=nn.initializers.zeros)

    def estimate_blocks(self, blocks: jax.Array, dtype: Any = jnp.float32) -> BlockNoiseEstimates:
        return block_estimator.build_block_estimates(blocks, self.head(self.encoder(blocks, dtype)))

    def classify_images(self, estimates: BlockNoiseEstimates) -> ImageEstimates:
        logit = -_average_noiseless_logits(estimates)
        return ImageEstimates(logit, jnp.zeros_like(logit), jnp.zeros_like(logit)[:, None])

    def estimate_profile(
        self, estimates: BlockNoiseEstimates, calibration: TextureCalibration
    ) -> NoiseProfile:
        pooled = block_estimator.pool_block_estimates(estimates)
        logit = _average_noiseless_logits(estimates)
        levels = profiles.from_log_levels(calibrate_log_levels(pooled, logit, calibration.voting))
        return NoiseProfile(levels, jnp.zeros_like(logit), jnp.ones_like(logit))

    def compute_conditioning(
        self, profile: NoiseProfile, images: jax.Array, log_gain: jax.Array | None
    ) -> Conditioning:
        levels = profile.levels
        columns = profiles.to_log_levels(levels), block_estimator.compute_backbone_scale(levels)
        brightness = box_blur(to_luma(images), 5)[..., 0]
        maps = profiles.interpolate_by_brightness(jnp.concatenate(columns, -1), brightness)
        factor = profile.confidence * levels.any((-2, -1))
        return Conditioning(maps[..., :-1], maps[..., -1:], factor[:, None, None, None])
