"""The per-block stage of noise estimation, and the interface of the whole-image stage.

Locally, noise is indistinguishable from fine texture. A small network therefore estimates the
levels of blocks from all over the image, each with an uncertainty, and the estimates are pooled
for each brightness. Flat blocks have the lowest uncertainty, so they determine the profile.
"""

from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from pdjax.models.backbones.base import OptionalWidth
from pdjax.models.texture import noise_profile as profiles
from pdjax.models.texture.calibration import TextureCalibration
from pdjax.models.texture.noise_profile import LEVEL_FLOOR, NoiseProfile
from pdjax.ops.color import to_luma_plane, to_ycbcr
from pdjax.ops.convolution import convolve_cells
from pdjax.ops.filters import average_pool, compute_spatial_mean
from pdjax.ops.fusion import materialize

_SCALE_COUNT = 3
_FILTER_COUNT = 24
_HIDDEN_WIDTH = 128
_HIDDEN_BLOCK_COUNT = 2
_MIN_LAPLACE_SCALE = 0.05
_MEAN_RESPONSE_MAGNITUDE = 0.7
MIN_ACTIVITY_WEIGHT = 1e-4
_MIN_BRIGHTNESS_WEIGHT = 1e-3
_SCALE_PER_LEVEL, _SCALE_FLOOR = 2.5, 4 / 255


class BlockNoiseEstimates(NamedTuple):
    """Estimates for B blocks. Padding blocks have a `weight` of 0.

    Attributes:
        log_levels: (..., B, LEVEL_COUNT).
        laplace_scale: their expected absolute error.
        brightness: (..., B).
        activity: the fraction of pixels that differ from their neighbour, (..., B).
        weight: (..., B).
        features: (..., B, K), for the whole-image stage.
    """

    log_levels: jax.Array
    laplace_scale: jax.Array
    brightness: jax.Array
    activity: jax.Array
    weight: jax.Array
    features: jax.Array


class ImageEstimates(NamedTuple):
    """Estimates for N whole images.

    Attributes:
        noise_logit: (N,).
        variation: as in `NoiseProfile`, (N,).
        expert_logits: (N, K).
        log_level_offsets: added to the pooled log levels; they broadcast to (N, 8, LEVEL_COUNT).
    """

    noise_logit: jax.Array
    variation: jax.Array
    expert_logits: jax.Array
    log_level_offsets: ArrayLike = 0


class Conditioning(NamedTuple):
    """A profile at each pixel: a backbone's `condition` and `scale`, and the residual's factor."""

    condition: jax.Array
    scale: jax.Array
    residual_factor: jax.Array


class _PatternFeatures(nn.Module):
    """Describes the spatial arrangement of filter responses, independently of their magnitude."""

    width: int

    @nn.compact
    def __call__(self, responses: jax.Array) -> jax.Array:
        dtype = responses.dtype
        energy = jnp.square(responses.astype(jnp.float32)).mean((1, 2, 3), keepdims=True)
        x = responses * jax.lax.rsqrt(energy + LEVEL_FLOOR**2).astype(dtype)
        x = materialize(jnp.concatenate([x, jnp.abs(x) - _MEAN_RESPONSE_MAGNITUDE], -1))
        x = nn.relu(nn.Conv(self.width, (3, 3), 2, "VALID", dtype=dtype, name="near")(x))
        return nn.relu(nn.Dense(self.width, dtype=dtype, name="mix")(x)).mean((1, 2), jnp.float32)


class BlockEncoder(nn.Module):
    """Embeds blocks, (..., H, W, C), by the energy of learned filters at three scales."""

    pattern_width: int

    @nn.compact
    def __call__(self, blocks: jax.Array, dtype: Any = jnp.float32) -> jax.Array:
        """`dtype` is that of the filters' responses, which need only a relative precision."""
        x = to_ycbcr(blocks).reshape(-1, *blocks.shape[-3:])
        mean = compute_spatial_mean(x)
        x -= mean[:, None, None]
        variance = compute_spatial_mean(jnp.square(x))
        features = [4 * mean - 1, jnp.log(variance + LEVEL_FLOOR**2) / 4 + 2]
        for scale in range(_SCALE_COUNT):
            shape = 4, 4, x.shape[-1], _FILTER_COUNT
            kernel = self.param(f"filters{scale}", nn.initializers.lecun_normal(), shape)
            responses = convolve_cells(x, kernel - kernel.mean((0, 1))).astype(dtype)
            # The difference between these two means separates uniform noise from sparse edges.
            energy = jnp.square(responses.astype(jnp.float32)) + LEVEL_FLOOR**2
            for log_energy in (jnp.log(energy.mean((1, 2))), jnp.log(energy).mean((1, 2))):
                features.append(log_energy / 2 - profiles.LOG_TYPICAL_LEVEL)
            if self.pattern_width:
                patterns = _PatternFeatures(self.pattern_width, name=f"patterns{scale}")
                features.append(patterns(responses))
            x = average_pool(x, 2)
        hidden = nn.Dense(_HIDDEN_WIDTH, name="in")(jnp.concatenate(features, -1))
        for i in range(_HIDDEN_BLOCK_COUNT):
            inner = nn.gelu(nn.Dense(_HIDDEN_WIDTH, name=f"block{i}a")(hidden))
            hidden += nn.Dense(_HIDDEN_WIDTH, name=f"block{i}b")(inner)
        return hidden.reshape(*blocks.shape[:-3], _HIDDEN_WIDTH)


def build_block_estimates(blocks: jax.Array, outputs: jax.Array) -> BlockNoiseEstimates:
    """Splits a head's `outputs` into levels, uncertainties and features."""
    log_levels, scale, features = jnp.split(
        outputs, [profiles.LEVEL_COUNT, 2 * profiles.LEVEL_COUNT], -1
    )
    luma = to_luma_plane(blocks)
    activity = (jnp.abs(jnp.diff(luma, axis=-1)) > 1e-6).mean((-2, -1))
    laplace_scale, brightness = nn.softplus(scale) + _MIN_LAPLACE_SCALE, luma.mean((-2, -1))
    return BlockNoiseEstimates(
        log_levels, laplace_scale, brightness, activity, jnp.ones_like(activity), features
    )


def compute_bin_weights(brightness: jax.Array) -> jax.Array:
    """Returns the weight of a block of this `brightness` in each bin, (..., 8)."""
    return jnp.exp(-(profiles.compute_bin_offsets(brightness) ** 2)) + _MIN_BRIGHTNESS_WEIGHT


def pool_block_estimates(estimates: BlockNoiseEstimates) -> jax.Array:
    """Averages the log levels by precision for each brightness, giving (..., 8, LEVEL_COUNT)."""
    # Clipped highlights and black borders are constant, and say nothing about the other blocks.
    weight = estimates.weight * (estimates.activity**2 + MIN_ACTIVITY_WEIGHT)
    precision = weight[..., None] / jnp.maximum(estimates.laplace_scale, _MIN_LAPLACE_SCALE) ** 2
    weights = compute_bin_weights(estimates.brightness)[..., None] * precision[..., None, :]
    return (weights * estimates.log_levels[..., None, :]).sum(-3) / weights.sum(-3)


def amplify_backbone_scale(scale: jax.Array, gain: jax.Array) -> jax.Array:
    """Returns the scale for levels that are `gain` times those of `scale`."""
    return (scale - _SCALE_FLOOR) * gain + _SCALE_FLOOR


def compute_backbone_scale(levels: jax.Array) -> jax.Array:
    """Reduces `levels`, (..., LEVEL_COUNT), to the approximate magnitude of the noise, (..., 1)."""
    norm = jnp.linalg.norm(levels + LEVEL_FLOOR, axis=-1, keepdims=True)
    return _SCALE_PER_LEVEL * norm + _SCALE_FLOOR


class NoiseEstimator(nn.Module):
    """Estimates a `NoiseProfile` from blocks, and converts one to a backbone's inputs.

    Attributes:
        pattern_width: of the layers that separate texture from noise with the same spectrum.
    """

    kind: ClassVar[str] = "noise-estimator"
    halo: ClassVar[int]
    size_multiple: ClassVar[int]
    pattern_width: OptionalWidth = 48

    def estimate_blocks(self, blocks: jax.Array, dtype: Any = jnp.float32) -> BlockNoiseEstimates:
        """Processes each of `blocks`, (..., B, BLOCK_SIZE, BLOCK_SIZE, C), independently."""
        raise NotImplementedError

    def classify_images(self, estimates: BlockNoiseEstimates) -> ImageEstimates:
        """Combines the estimates of each image's blocks."""
        raise NotImplementedError

    def estimate_profile(
        self, estimates: BlockNoiseEstimates, calibration: TextureCalibration
    ) -> NoiseProfile:
        """Returns the calibrated decision for each image."""
        raise NotImplementedError

    def compute_conditioning(
        self, profile: NoiseProfile, images: jax.Array, log_gain: jax.Array | None
    ) -> Conditioning:
        """Evaluates N profiles at the brightness of `images`, (N, H, W, C); see `Guide`."""
        raise NotImplementedError
