"""The noise profile: a description of one whole image's noise, by brightness and frequency."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.typing import ArrayLike

from pdjax.ops.color import RGB_TO_YCBCR, to_ycbcr
from pdjax.ops.filters import average_pool, compute_spatial_mean, upsample_nearest
from pdjax.ops.range_transform import RangeTransform

BRIGHTNESS_BIN_COUNT = 8
BAND_COUNT = 4
LEVEL_COUNT = 2 * BAND_COUNT
MIDTONE_BINS = slice(3, 6)
FINE_BANDS = slice(0, 4)
# A log level is log(level + LEVEL_FLOOR) - LOG_TYPICAL_LEVEL.
LEVEL_FLOOR = 0.15 / 255
LOG_TYPICAL_LEVEL = float(np.log(2 / 255))
# The ratio of the standard deviation to the mean magnitude of a Gaussian.
_SIGMA_PER_LEVEL = float(np.sqrt(np.pi / 2))
# Luma variance plus this times chroma variance is the variance of white or gray RGB noise.
_YCBCR_VARIANCES = np.square(RGB_TO_YCBCR).sum(1)
_CHROMA_VARIANCE_WEIGHT = float((1 - _YCBCR_VARIANCES[0]) / _YCBCR_VARIANCES[1:].mean())


def to_log_levels(levels: ArrayLike) -> jax.Array:
    """Converts levels to the logarithmic scale that networks read."""
    return jnp.log(jnp.add(levels, LEVEL_FLOOR)) - LOG_TYPICAL_LEVEL


def from_log_levels(log_levels: jax.Array) -> jax.Array:
    """Inverts `to_log_levels`, clipping at 0."""
    return jnp.maximum(jnp.exp(log_levels + LOG_TYPICAL_LEVEL) - LEVEL_FLOOR, 0)


def compute_band_levels(blocks: jax.Array) -> jax.Array:
    """Returns the log levels, (..., LEVEL_COUNT), of blocks (..., H, W, C).

    A level is the mean magnitude of luma or chroma in one band of a Haar pyramid.
    """
    band, levels = to_ycbcr(blocks), []
    for _ in range(BAND_COUNT):
        coarser = average_pool(band, 2)
        magnitude = compute_spatial_mean(jnp.abs(band - upsample_nearest(coarser, 2)))
        levels += [magnitude[..., 0], magnitude[..., -2:].mean(-1)]
        band = coarser
    return to_log_levels(jnp.stack(levels, -1))


def compute_bin_offsets(brightness: jax.Array) -> jax.Array:
    """Returns the signed distance to each brightness bin, (..., 8). Bins are denser near black."""
    position = jnp.sqrt(brightness.clip(0, 1) + 1e-4) * (BRIGHTNESS_BIN_COUNT - 1)
    return position[..., None] - jnp.arange(BRIGHTNESS_BIN_COUNT)


def interpolate_by_brightness(table: jax.Array, brightness: jax.Array) -> jax.Array:
    """Interpolates `table`, (N, 8, K), at `brightness`, (N, ...), giving (N, ..., K)."""
    weights = jax.nn.relu(1 - jnp.abs(compute_bin_offsets(brightness)))
    return jnp.einsum("n...b,nbk->n...k", weights, table)


class NoiseProfile(struct.PyTreeNode):
    """The noise of one image, as `estimate_noise_profile` measures it.

    Attributes:
        levels: (..., 8, 8). Rows are brightness bins, and columns alternate luma and chroma for
            four octaves, from fine to coarse. Each value is a mean magnitude.
        variation: (...), the log factor by which local noise typically exceeds `levels`.
        confidence: (...), from 0 for a noise-free image to 1. It scales what is removed.
        range_transform: the stretch after which `levels` apply, if the data needed one.
        expert_weights: (..., K), how much each of a model's K sets of weights suits this noise.
    """

    levels: jax.Array
    variation: jax.Array
    confidence: jax.Array
    range_transform: RangeTransform | None = None
    expert_weights: jax.Array | None = None

    @property
    def has_noise(self) -> bool:
        """Whether denoising with this profile changes an image."""
        return bool(np.any(self.confidence) and np.any(self.levels))

    @property
    def brightness(self) -> jax.Array:
        """The centre of each brightness bin, (8,), on the image's own scale."""
        centers, transform = jnp.linspace(0, 1, BRIGHTNESS_BIN_COUNT) ** 2, self.range_transform
        return centers if transform is None else transform.invert(centers)

    def _compute_slopes(self) -> jax.Array:
        """Returns the gain of `range_transform` in each brightness bin, (8, 1)."""
        centers = jnp.linspace(0, 1, BRIGHTNESS_BIN_COUNT)[:, None] ** 2
        transform = self.range_transform
        return jnp.ones_like(centers) if transform is None else transform.compute_slope(centers)

    def compute_sigmas(self) -> jax.Array:
        """Returns the luma and chroma standard deviations, (..., 8, 2), on the image's scale."""
        bands = jnp.reshape(self.levels, (*self.levels.shape[:-1], BAND_COUNT, 2))
        return _SIGMA_PER_LEVEL * jnp.linalg.norm(bands, axis=-2) / self._compute_slopes()

    def amplify(self, factors: jax.Array) -> "NoiseProfile":
        """Multiplies the luma and the chroma levels by `factors`, (2,)."""
        return self.replace(levels=self.levels * jnp.tile(factors, BAND_COUNT))

    @jax.jit
    def with_sigma(self, sigma: ArrayLike) -> "NoiseProfile":
        """Keeps the measured spectrum, and sets each RGB channel's standard deviation."""
        white_luma = 0.5 ** np.arange(BAND_COUNT).repeat(2) * np.tile([1, 0], BAND_COUNT)
        spectrum = self.levels[..., MIDTONE_BINS, :].mean(-2, keepdims=True) + 1e-7 * white_luma
        weights = np.tile([1, _CHROMA_VARIANCE_WEIGHT], BAND_COUNT)
        measured = _SIGMA_PER_LEVEL * jnp.sqrt((spectrum**2 * weights).sum(-1, keepdims=True))
        return self.replace(
            levels=spectrum / measured * sigma * self._compute_slopes(),
            variation=jnp.zeros_like(self.variation),
            confidence=jnp.ones_like(self.confidence),
        )
