"""Scenes with the statistics of measured data, derived from one photograph (H, W, 3)."""

import jax
import jax.numpy as jnp

from pdjax.noise.sampling import ScalarSampler, sample_uniform_field
from pdjax.ops.color import to_luma
from pdjax.ops.filters import gaussian_blur, gaussian_blur_axes
from pdjax.ops.fusion import materialize

_CHANNEL_GAIN_RANGE, _EMPTY_CHANNEL_PROBABILITY = (0.3, 1), 0.15

_FILAMENT_SCALE_RANGE = (1.2, 4)
_BODY_THRESHOLD_RANGE = (-1.2, 1)  # In standard deviations from the mean.
_PSF_SIGMA_RANGE = (0.5, 2.2)
_PEAK_RANGE = (0.15, 1.3)

_STAR_DENSITY_RANGE = (3e-4, 6e-3)
_STAR_PSF_SIGMA_RANGE, _BAND_PSF_RATIO_RANGE = (0.6, 2), (0.75, 1.33)
_BAND_OFFSET_RANGE = (-0.6, 0.6)
_FAINTEST_STAR_PEAK, _STAR_PEAK_RATIO_RANGE = 0.03, (20, 3000)
_STAR_COLOR_LOG_RANGE = (0, 1.5)
_NEBULA_GAIN_RANGE, _NEBULA_PROBABILITY = (0, 0.3), 0.5


def compose_unrelated_channels(sampler: ScalarSampler, image: jax.Array) -> jax.Array:
    """Returns three channels that show different parts of `image`, or nothing."""
    (height, width, _), luma = image.shape, to_luma(image)
    channels = [
        luma,
        jnp.roll(luma[::-1], width // 2, 1),
        jnp.roll(luma[:, ::-1], height // 2, 0),
    ]
    gains = sampler.sample_log_uniform(_CHANNEL_GAIN_RANGE, (3,))
    gains *= sampler.sample_uniform(shape=(3,)) > _EMPTY_CHANNEL_PROBABILITY
    return materialize(jnp.concatenate(channels, -1) * gains)


def simulate_fluorescence(sampler: ScalarSampler, image: jax.Array) -> jax.Array:
    """Turns regions into bodies and ridges into filaments, on a black background."""

    def normalize(x: jax.Array) -> jax.Array:
        return materialize(x / (x.std((0, 1)) + 1e-4))

    signed = normalize(image - image.mean((0, 1))) * jnp.sign(sampler.sample_uniform((-1, 1)))
    bodies = jax.nn.relu(signed - sampler.sample_uniform(_BODY_THRESHOLD_RANGE))
    bodies *= image.std((0, 1)) > 0
    ridges = signed - gaussian_blur(signed, sampler.sample_log_uniform(_FILAMENT_SCALE_RANGE), 6)
    filaments = normalize(jax.nn.relu(ridges))
    filaments *= jnp.where(sampler.sample_bernoulli(0.6), jnp.tanh(3 * bodies), 1)
    specimen = bodies + sampler.sample_uniform((0, 1.4)) ** 2 * filaments
    blurred = gaussian_blur(specimen, sampler.sample_log_uniform(_PSF_SIGMA_RANGE), 5)
    return blurred * sampler.sample_log_uniform(_PEAK_RANGE) / (blurred.max() + 1e-4)


def simulate_star_field(key: jax.Array, sampler: ScalarSampler, image: jax.Array) -> jax.Array:
    """Returns stars with peaks far above 1. Each band has its own seeing and registration."""
    uniform = sample_uniform_field(key, (*image.shape[:2], 4))
    rank = uniform[..., :1] / sampler.sample_log_uniform(_STAR_DENSITY_RANGE)
    peaks = _FAINTEST_STAR_PEAK * sampler.sample_log_uniform(_STAR_PEAK_RATIO_RANGE) ** (
        rank.clip(max=1) ** 2
    )
    colors = jnp.exp((uniform[..., 1:] - 0.5) * sampler.sample_uniform(_STAR_COLOR_LOG_RANGE))
    sigma = sampler.sample_log_uniform(_STAR_PSF_SIGMA_RANGE)
    sigmas = sigma * sampler.sample_log_uniform(_BAND_PSF_RATIO_RANGE, (3,))
    offsets = sampler.sample_uniform(_BAND_OFFSET_RANGE, (2, 3))
    stars = gaussian_blur_axes((rank < 1) * peaks * colors, (sigmas, sigmas), 8, offsets)
    nebula = gaussian_blur(image, 3, 6)
    nebula *= sampler.sample_or_zero(_NEBULA_GAIN_RANGE, _NEBULA_PROBABILITY)
    return stars * 2 * jnp.pi * sigma**2 + nebula
