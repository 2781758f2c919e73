"""Film grain and toning, for one (H, W, 3) image."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from pdjax.noise.sampling import ScalarSampler, sample_normal_field
from pdjax.ops.color import to_luma
from pdjax.ops.filters import gaussian_blur, gaussian_blur_axes

_MONOCHROME_PROBABILITY = 0.55
_GRAIN_SIZE_RANGE = (0.3, 2.0)
# Scanners and scanning microscopes correlate the noise along their lines.
_ANISOTROPIC_SIZE_RANGE, _ANISOTROPY_PROBABILITY = (0.15, 3), 0.3
_COARSE_SIZE_RANGE, _COARSE_GAIN_RANGE, _CLUMPING_PROBABILITY = (1.2, 3), (0.3, 2.5), 0.3
_GRAIN_SIGMA_RANGE = (3 / 255, 26 / 255)
_BANDING_RANGE, _BANDING_PROBABILITY = (0, 0.6), 0.1
_MIDTONE_RESPONSE_PROBABILITY = 0.6
_SIGNAL_DEPENDENCE_RANGE, _SIGNAL_DEPENDENCE_PROBABILITY = (0, 0.9), 0.7
_TONING_EXPONENT_RANGE = (0.72, 1.4)
_TONING_GAIN_RANGE = (0.75, 1)
_TONING_OFFSET = 0.02


def mix_shared_noise(normal: jax.Array, correlation: jax.Array) -> jax.Array:
    """Maps C + 1 independent normal channels to C channels with the given `correlation`."""
    return jnp.sqrt(correlation) * normal[..., :1] + jnp.sqrt(1 - correlation) * normal[..., 1:]


def amplify_coarse_noise(
    sampler: ScalarSampler, noise: jax.Array, probability: ArrayLike
) -> jax.Array:
    """Gives the correlation a long tail at random, as clumped grain or chroma smoothing does."""
    size, gain = map(sampler.sample_log_uniform, (_COARSE_SIZE_RANGE, _COARSE_GAIN_RANGE))
    return sampler.compute_or_default(
        probability, lambda: noise + gain * gaussian_blur(noise, size, 7), noise
    )


def add_film_grain(key: jax.Array, sampler: ScalarSampler, clean: jax.Array) -> jax.Array:
    """Adds Gaussian noise that is correlated between pixels and between channels."""
    normal = sample_normal_field(key, (*clean.shape[:2], 4))
    is_monochrome = sampler.sample_bernoulli(_MONOCHROME_PROBABILITY)
    noise = mix_shared_noise(normal, jnp.where(is_monochrome, 1, sampler.sample_uniform()))
    sizes = jnp.where(
        sampler.sample_bernoulli(_ANISOTROPY_PROBABILITY),
        sampler.sample_log_uniform(_ANISOTROPIC_SIZE_RANGE, (2,)),
        sampler.sample_log_uniform(_GRAIN_SIZE_RANGE),
    )
    noise = gaussian_blur_axes(noise, tuple(sizes), 6)
    noise = amplify_coarse_noise(sampler, noise, _CLUMPING_PROBABILITY)
    banding = jnp.where(sampler.sample_bernoulli(0.5), normal[:, :1, :1], normal[:1, :, :1])
    noise += banding * noise.std() * sampler.sample_or_zero(_BANDING_RANGE, _BANDING_PROBABILITY)
    luma = to_luma(clean).clip(0, 1)
    peaks_in_midtones = sampler.sample_bernoulli(_MIDTONE_RESPONSE_PROBABILITY)
    response = jnp.where(peaks_in_midtones, 4 * luma * (1 - luma), luma)
    dependence = sampler.sample_or_zero(_SIGNAL_DEPENDENCE_RANGE, _SIGNAL_DEPENDENCE_PROBABILITY)
    sigma = sampler.sample_log_uniform(_GRAIN_SIGMA_RANGE)
    return (clean + sigma * jnp.sqrt(1 + dependence * (response - 1)) * noise / noise.std()).clip(
        0, 1
    )


def apply_toning(sampler: ScalarSampler, *images: jax.Array) -> tuple[jax.Array, ...]:
    """Maps gray images through the same random curve for each channel, as in a sepia print."""
    exponents = sampler.sample_log_uniform(_TONING_EXPONENT_RANGE, (3,))
    gains = sampler.sample_uniform(_TONING_GAIN_RANGE, (3,))
    bases = ((image.clip(0, 1) + _TONING_OFFSET) / (1 + _TONING_OFFSET) for image in images)
    return tuple(gains * base**exponents for base in bases)
