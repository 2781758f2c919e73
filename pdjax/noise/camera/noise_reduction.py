"""The noise that remains after a camera's own noise reduction and sharpening."""

import jax
import jax.numpy as jnp

from pdjax.noise.sampling import Interval, ScalarSampler
from pdjax.ops.color import from_ycbcr, to_ycbcr
from pdjax.ops.filters import average_pool, box_blur, gaussian_blur, upsample_nearest
from pdjax.ops.texture_maps import compute_gradient_magnitude, safe_sqrt

_LUMA_BLUR_RANGE = (0.25, 0.95)
_LUMA_BAND_SPLIT_RANGE = (0.8, 1.8)
_EDGE_SENSITIVITY_RANGE = (1, 15)
_FLAT_SUPPRESSION_RANGE, _FLAT_SUPPRESSION_PROBABILITY = (0, 0.85), 0.6
_LOW_BAND_GAIN_RANGE = (0.6, 1)
_HIGH_BAND_GAIN_RANGE = (1, 2.2)
# Coring attenuates values below this multiple of the mean magnitude, and amplifies larger ones.
_CORING_THRESHOLD, _MAX_CORING_GAIN, _CORING_PROBABILITY = 1.6, 1.5, 0.25
_COARSE_LUMA_BLUR_RANGE = (1.2, 3.5)
_COARSE_LUMA_GAIN_RANGE, _COARSE_LUMA_PROBABILITY = (0, 1.3), 0.6

_CHROMA_BLUR_RANGE = (0.6, 5)
_CHROMA_BLUR_COMPENSATION_RANGE = (0, 0.6)
_MAX_FINE_CHROMA_GAIN = 0.5
_CHROMA_GAIN_RANGE = (0.25, 1.2)

_LOW_FREQUENCY_FACTOR = 4
_LOW_FREQUENCY_BLUR_RANGE, _LOW_FREQUENCY_PROBABILITY = (0.8, 2.5), 0.6
_LOW_FREQUENCY_CHROMA_GAIN_RANGE = (0, 1.5)

_EDGE_PROBABILITY = 0.7
_EDGE_FINE_GAIN_RANGE, _EDGE_FINE_CHANNEL_GAINS = (0, 0.25), (1, 0.4, 0.4)
_EDGE_LUMA_GAIN_RANGE = (0, 0.25)
_EDGE_CHROMA_GAIN_RANGE = (0, 0.2)


def _filter_luma_noise(sampler: ScalarSampler, noise: jax.Array, edges: jax.Array) -> jax.Array:
    blurred = gaussian_blur(noise, sampler.sample_uniform(_LUMA_BLUR_RANGE), 2)
    low_band = gaussian_blur(blurred, sampler.sample_uniform(_LUMA_BAND_SPLIT_RANGE), 3)
    # Noise reduction is weaker at edges than in flat regions.
    flatness = jnp.exp(-edges * sampler.sample_log_uniform(_EDGE_SENSITIVITY_RANGE))
    suppression = sampler.sample_or_zero(_FLAT_SUPPRESSION_RANGE, _FLAT_SUPPRESSION_PROBABILITY)
    low_gain, high_gain = map(sampler.sample_uniform, (_LOW_BAND_GAIN_RANGE, _HIGH_BAND_GAIN_RANGE))
    result = low_band * low_gain + (blurred - low_band) * high_gain * (1 - flatness * suppression)

    magnitude = jnp.abs(result) / (_CORING_THRESHOLD * jnp.abs(result).mean() + 1e-9)
    coring = sampler.sample_or_zero((0, 1), _CORING_PROBABILITY)
    result *= 1 + (magnitude.clip(max=_MAX_CORING_GAIN) - 1) * coring
    # Coarse luma noise is the hardest to remove, so it dominates the remainder.
    coarse = gaussian_blur(noise, sampler.sample_uniform(_COARSE_LUMA_BLUR_RANGE), 7)
    gain = sampler.sample_or_zero(_COARSE_LUMA_GAIN_RANGE, _COARSE_LUMA_PROBABILITY)
    return result + coarse * gain


def _filter_chroma_noise(sampler: ScalarSampler, noise: jax.Array) -> jax.Array:
    sigma = sampler.sample_log_uniform(_CHROMA_BLUR_RANGE)
    compensation = sigma ** sampler.sample_uniform(_CHROMA_BLUR_COMPENSATION_RANGE)
    blurred = gaussian_blur(noise, sigma, 10) * compensation
    fine = (noise - blurred) * sampler.sample_uniform() ** 4 * _MAX_FINE_CHROMA_GAIN
    return (blurred + fine) * sampler.sample_log_uniform(_CHROMA_GAIN_RANGE)


def _extract_low_frequency_noise(sampler: ScalarSampler, noise: jax.Array) -> jax.Array:
    pooled = average_pool(noise, _LOW_FREQUENCY_FACTOR)
    blurred = gaussian_blur(pooled, sampler.sample_uniform(_LOW_FREQUENCY_BLUR_RANGE), 5)
    blurred *= sampler.sample_bernoulli(_LOW_FREQUENCY_PROBABILITY)
    return box_blur(upsample_nearest(blurred, _LOW_FREQUENCY_FACTOR), 5)


def _amplify_at_edges(
    sampler: ScalarSampler, noise: jax.Array, edges: jax.Array, gain_range: Interval
) -> jax.Array:
    """Models sharpening and edge-directed filters, through which noise displaces edges."""
    displacement = jnp.sqrt((edges + 1e-4) / (jnp.abs(noise).mean() + 1e-9))
    return noise * (1 + displacement * sampler.sample_or_zero(gain_range, _EDGE_PROBABILITY))


def simulate_noise_reduction(
    sampler: ScalarSampler, noise: jax.Array, clean: jax.Array
) -> jax.Array:
    """Returns the remainder of the RGB `noise` on `clean`. H and W are multiples of 4."""
    ycbcr, edges = to_ycbcr(noise), box_blur(compute_gradient_magnitude(clean), 3)
    luma = _filter_luma_noise(sampler, ycbcr[..., :1], edges)
    chroma = _filter_chroma_noise(sampler, ycbcr[..., 1:])
    low_frequency = _extract_low_frequency_noise(sampler, ycbcr)
    luma += low_frequency[..., :1] * sampler.sample_uniform()
    chroma += low_frequency[..., 1:] * sampler.sample_uniform(_LOW_FREQUENCY_CHROMA_GAIN_RANGE)

    # Fine noise remains along edges. Flipping makes it independent of the rest.
    fine = (ycbcr - gaussian_blur(ycbcr, 1, 2))[::-1, ::-1]
    fine *= safe_sqrt(edges * jnp.abs(luma).mean()) / (jnp.abs(fine).mean((0, 1)) + 1e-9)
    fine *= jnp.array(_EDGE_FINE_CHANNEL_GAINS)
    fine *= sampler.sample_or_zero(_EDGE_FINE_GAIN_RANGE, _EDGE_PROBABILITY)
    luma = _amplify_at_edges(sampler, luma, edges, _EDGE_LUMA_GAIN_RANGE)
    chroma = _amplify_at_edges(sampler, chroma, edges, _EDGE_CHROMA_GAIN_RANGE)
    return from_ycbcr(jnp.concatenate([luma, chroma], -1) + fine)
