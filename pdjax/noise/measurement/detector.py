"""A photon detector with unclipped noise, and speckle."""

import jax
import jax.numpy as jnp

from pdjax.noise.film import amplify_coarse_noise
from pdjax.noise.measurement import specimens
from pdjax.noise.sampling import ScalarSampler, sample_normal_field, sample_poisson_field
from pdjax.ops.color import to_luma
from pdjax.ops.filters import gaussian_blur_axes
from pdjax.ops.fusion import materialize, run_branch

_GRAY_PROBABILITY, _COMPOSITE_PROBABILITY = 0.58, 0.27
_FLUORESCENCE_PROBABILITY, _STAR_PROBABILITY = 0.58, 0.12
_COLOR_STAR_PROBABILITY = 0.7
_STAR_SUBJECT, _PHOTOGRAPH_SUBJECT = 0, 2

_PHOTON_VALUE_RANGE = (3e-4, 0.45)
_LEVEL_PER_PHOTON_PROBABILITY = 0.07
_BACKGROUND_PHOTON_RANGE, _MAX_BACKGROUND = (0.02, 8), 0.15
# The relative standard deviation of one photon's pulse in a photomultiplier.
_PULSE_SIGMA_RANGE, _PULSE_PROBABILITY = (0.2, 1), 0.55
_READ_PHOTON_RANGE, _READ_PROBABILITY, _MAX_READ_SIGMA = (0.03, 3), 0.75, 0.06
_DOMINANT_READ_SIGMA_RANGE = (1.2 / 255, 26 / 255)
# Read noise seldom dominates in gray fluorescence images and star fields.
_DIM_DOMINANT_READ_PROBABILITY, _DOMINANT_READ_PROBABILITY = 0.1, 0.4
_CHANNEL_NOISE_RATIO_RANGE = (0.4, 2.2)
_PEDESTAL_SIGMAS_RANGE = (2.2, 5)
_OFFSET_RANGE, _OFFSET_PROBABILITY = (0.002, 0.15), 0.7

_CORRELATION_RANGE, _CORRELATION_PROBABILITY = (0.3, 1), 0.3
_COARSE_NOISE_PROBABILITY = 0.18
_SPECKLE_SIZE_RANGE, _SPECKLE_CONTRAST_RANGE, _SPECKLE_PROBABILITY = (0.3, 2), (0.07, 0.6), 0.1
_UNCORRELATED_SIGMA = 0.1
_KNEE_RANGE, _STRETCH_PROBABILITY = (0.08, 1), 0.25


def _sample_scene(
    key: jax.Array, sampler: ScalarSampler, clean: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Returns the expected signal, whether it is gray, and the index of its subject."""
    layout, choice = sampler.sample_uniform(), sampler.sample_uniform()
    has_stars = choice < _STAR_PROBABILITY
    is_gray = layout < jnp.where(has_stars, 1 - _COLOR_STAR_PROBABILITY, _GRAY_PROBABILITY)
    composite = specimens.compose_unrelated_channels(sampler, clean)
    image = jnp.where(layout > 1 - _COMPOSITE_PROBABILITY, composite, clean)
    image = materialize(jnp.where(is_gray, to_luma(clean), image))
    branches = (
        lambda: specimens.simulate_star_field(key, sampler, image),
        lambda: specimens.simulate_fluorescence(sampler, image),
        lambda: 0.85 * image,
    )
    index = 1 * ~has_stars + (choice > _STAR_PROBABILITY + _FLUORESCENCE_PROBABILITY)
    return materialize(jax.lax.switch(index, branches)), is_gray, index


def _sample_correlation(sampler: ScalarSampler, is_speckle: jax.Array) -> jax.Array:
    """Returns the vertical and the horizontal sigma of the noise's point spread function."""
    sigma = sampler.sample_uniform(_CORRELATION_RANGE)
    axis_choice = sampler.sample_uniform()  # A scanner correlates the pixels of a line only.
    is_correlated = jnp.array([axis_choice > 0.2, axis_choice < 0.8])
    is_correlated &= sampler.sample_bernoulli(_CORRELATION_PROBABILITY)
    speckle_sizes = sampler.sample_log_uniform(_SPECKLE_SIZE_RANGE, (2,))
    sigmas = jnp.where(is_correlated, sigma, _UNCORRELATED_SIGMA)
    return jnp.where(is_speckle, speckle_sizes, sigmas)


def _sample_noise_levels(
    sampler: ScalarSampler, is_gray: jax.Array, subject: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Returns the value of one photon and the read noise's sigma, for each channel."""
    low, high = _PHOTON_VALUE_RANGE
    photon_value = low * (high / low) ** sampler.sample_uniform(shape=(2,)).mean()
    read_sigma = photon_value * sampler.sample_log_uniform(_READ_PHOTON_RANGE)
    read_sigma = read_sigma.clip(max=_MAX_READ_SIGMA) * sampler.sample_bernoulli(_READ_PROBABILITY)
    is_dim = is_gray & (subject != _PHOTOGRAPH_SUBJECT)
    is_read_dominant = sampler.sample_bernoulli(
        jnp.where(is_dim, _DIM_DOMINANT_READ_PROBABILITY, _DOMINANT_READ_PROBABILITY)
    )
    dominant_sigma = sampler.sample_log_uniform(_DOMINANT_READ_SIGMA_RANGE)
    shot_fraction = sampler.sample_log_uniform((0.01, 5))
    photon_value = jnp.where(is_read_dominant, shot_fraction * dominant_sigma**2, photon_value)
    ratios = sampler.sample_log_uniform(_CHANNEL_NOISE_RATIO_RANGE, (3,))
    ratios = jnp.where(sampler.sample_bernoulli(0.5) & ~is_gray, ratios, 1)
    return photon_value * ratios, jnp.where(is_read_dominant, dominant_sigma, read_sigma) * ratios


def _detect_photons(
    key: jax.Array, normal: jax.Array, rate: jax.Array, pulse_sigma: jax.Array
) -> jax.Array:
    """Returns the sum of a Poisson number of pulses, each with a mean of 1."""
    counts = sample_poisson_field(key, rate)
    # The Wilson-Hilferty approximation of a gamma distribution.
    variance = pulse_sigma**2 / (9 * jnp.maximum(counts, 1))
    return counts * jax.nn.relu(1 - variance + jnp.sqrt(variance) * normal) ** 3


def simulate_measurement(
    key: jax.Array, sampler: ScalarSampler, clean: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Returns a noisy measurement and its expected value, (H, W, 3) each, in [0, 1].

    Args:
        key: for the per-pixel noise.
        sampler: for the parameters of the scene and the detector.
        clean: a photograph, (H, W, 3), from which the scene is derived.
    """
    scene_key, photon_key, normal_key = jax.random.split(key, 3)
    scene, is_gray, subject = _sample_scene(scene_key, sampler, clean)
    has_stars = subject == _STAR_SUBJECT
    photon_value, read_sigma = _sample_noise_levels(sampler, is_gray, subject)
    is_counter = sampler.sample_bernoulli(_LEVEL_PER_PHOTON_PROBABILITY)
    photon_value, read_sigma = (
        jnp.where(is_counter, 1 / 255, photon_value),
        read_sigma * ~is_counter,
    )
    is_speckle = sampler.sample_bernoulli(_SPECKLE_PROBABILITY) & ~has_stars
    sigmas = tuple(_sample_correlation(sampler, is_speckle))

    background = photon_value * sampler.sample_log_uniform(_BACKGROUND_PHOTON_RANGE)
    scene = scene / (1 + 2 * jnp.sqrt(photon_value)) + background.clip(max=_MAX_BACKGROUND)
    pulse_normal, normal = sample_normal_field(normal_key, (2, *clean.shape))
    normal = gaussian_blur_axes(normal, sigmas, 4)
    normal = materialize(normal / (normal.std() + 1e-9))
    pulse_sigma = sampler.sample_or_zero(_PULSE_SIGMA_RANGE, _PULSE_PROBABILITY) * ~is_counter
    contrast = sampler.sample_log_uniform(_SPECKLE_CONTRAST_RANGE)

    def add_speckle() -> tuple[jax.Array, jax.Array]:
        return scene * jax.nn.relu(1 + contrast * normal / 3) ** 3 / (1 + contrast**2 / 3), scene

    def add_shot_and_read_noise() -> tuple[jax.Array, jax.Array]:
        pulses = _detect_photons(photon_key, pulse_normal, scene / photon_value, pulse_sigma)
        signal, mean = (gaussian_blur_axes(x, sigmas, 2) for x in (photon_value * pulses, scene))
        pedestal = read_sigma.max() * sampler.sample_uniform(_PEDESTAL_SIGMAS_RANGE)
        probability = _COARSE_NOISE_PROBABILITY * (read_sigma.max() > 0)
        noise = amplify_coarse_noise(sampler, signal - mean + read_sigma * normal, probability)
        return mean + pedestal + noise, mean + pedestal

    pair = run_branch(is_speckle, add_speckle, add_shot_and_read_noise)
    offset = sampler.sample_log_uniform(_OFFSET_RANGE)
    offset *= sampler.sample_bernoulli(_OFFSET_PROBABILITY) & ~is_counter
    knee, white = sampler.sample_log_uniform(_KNEE_RANGE), jnp.maximum(pair[0].max(), 1)
    is_stretched = sampler.sample_bernoulli(_STRETCH_PROBABILITY) | has_stars

    def encode(signal: jax.Array) -> jax.Array:
        """Applies the curve of `RangeTransform` at random."""
        signal = jnp.where(is_gray, signal[..., :1], signal) + offset
        stretched = jnp.arcsinh(signal / knee) / jnp.arcsinh(white / knee)
        return jnp.where(is_stretched, stretched, signal).clip(0, 1)

    return encode(pair[0]), encode(pair[1])
