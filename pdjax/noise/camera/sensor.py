"""The sensor: colour response, shot and read noise, banding and hot photosites."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pdjax.noise.camera.demosaicing import demosaic_noise, sample_cfa_mask
from pdjax.noise.camera.tone_curve import ToneCurve
from pdjax.noise.sampling import ScalarSampler, sample_normal_field
from pdjax.ops.color import mix_channels
from pdjax.ops.fusion import materialize

_CROSSTALK_PATTERN = np.array([[0, 1, 0.3], [0.5, 0, 0.7], [0.15, 1, 0]])
_CROSSTALK_JITTER_RANGE = (0.3, 1)
_CROSSTALK_RANGE = (0.05, 0.9)
_RED_GAIN_RANGE = (1.1, 2.5)
_BLUE_GAIN_RANGE = (1.2, 2.8)
# Read noise before and after the amplifier: variances in units of shot**2 and of shot.
_UPSTREAM_READ_RANGE = (0.15, 10)
_DOWNSTREAM_READ_RANGE = (2e-4, 1e-2)
_ROW_BANDING_PROBABILITY = 0.6
_BANDING_RANGE, _BANDING_PROBABILITY = (0, 0.25), 0.2
_READ_KURTOSIS_RANGE = (0, 0.08)
_BLACK_CLIPPING_PROBABILITY = 0.55
# A photosite is hot where a standard normal value exceeds this threshold.
_HOT_THRESHOLD_RANGE = (3.1, 3.9)
_HOT_AMPLITUDE_RANGE = (0.05, 0.8)


class Exposure(NamedTuple):
    """Three developed images, (H, W, 3).

    Attributes:
        noisy: one frame.
        antithetic: the frame with the opposite noise, and the same bias from the tone curve.
        mean: the mean of many raw frames.
    """

    noisy: jax.Array
    antithetic: jax.Array
    mean: jax.Array


def compute_clipping_bias(light: jax.Array, variance: jax.Array) -> jax.Array:
    """Returns the increase in the mean of `light` plus Gaussian noise from clipping at 0."""
    sigma = jnp.sqrt(variance)
    z = light / sigma
    return sigma * (jax.scipy.stats.norm.pdf(z) - z * jax.scipy.special.ndtr(-z))


def _sample_color_matrices(sampler: ScalarSampler) -> tuple[jax.Array, jax.Array]:
    """Returns the matrix from sensor colours to linear sRGB, and its inverse."""
    crosstalk = sampler.sample_uniform(_CROSSTALK_JITTER_RANGE, (3, 3)) * _CROSSTALK_PATTERN
    crosstalk *= sampler.sample_uniform(_CROSSTALK_RANGE)
    to_srgb = jnp.diag(1 + crosstalk.sum(1)) - crosstalk
    cofactors = jnp.cross(jnp.roll(to_srgb, -1, 0), jnp.roll(to_srgb, -2, 0))
    return to_srgb, cofactors.T / (to_srgb[0] * cofactors[0]).sum()


def _sample_raw_noise(
    sampler: ScalarSampler, normal: jax.Array, raw: jax.Array, shot: jax.Array, read: jax.Array
) -> jax.Array:
    """Returns noise for `raw`, (H, W, 1), from a `normal` field of shape (H + 1, W + 1, 1)."""
    is_along_rows = sampler.sample_bernoulli(_ROW_BANDING_PROBABILITY)
    banding = jnp.where(is_along_rows, normal[:-1, -1:], normal[-1:, :-1]) * jnp.sqrt(read)
    banding *= sampler.sample_or_zero(_BANDING_RANGE, _BANDING_PROBABILITY)
    normal, shot_variance = normal[:-1, :-1], shot * raw
    variance = shot_variance + read
    # Low photon counts are skewed: this is the first term of the Cornish-Fisher expansion.
    skew = (normal**2 - 1) * shot * shot_variance / variance / 6
    kurtosis = sampler.sample_uniform(_READ_KURTOSIS_RANGE) * read / variance
    return (normal + (normal**3 - 3 * normal) * kurtosis) * jnp.sqrt(variance) + skew + banding


def simulate_sensor(
    key: jax.Array,
    sampler: ScalarSampler,
    clean: jax.Array,
    shot: jax.Array,
    is_neutral: jax.Array,
    has_hot_photosites: jax.Array | None,
) -> Exposure:
    """Converts `clean` to raw values, adds noise, and develops the result.

    Args:
        key: for the per-pixel noise.
        sampler: for the camera's parameters.
        clean: (H, W, 3), with even H and W.
        shot: the variance of the shot noise at full scale.
        is_neutral: whether the raw file is developed without added contrast.
        has_hot_photosites: None omits that stage from the program.
    """
    height, width, _ = clean.shape
    tone_curve = ToneCurve(sampler, is_neutral)
    to_srgb, to_sensor = _sample_color_matrices(sampler)
    red_gain, blue_gain = map(sampler.sample_uniform, (_RED_GAIN_RANGE, _BLUE_GAIN_RANGE))
    gains, cfa_mask = jnp.array([red_gain, 1, blue_gain]), sample_cfa_mask(sampler, height, width)

    linear = tone_curve.to_linear(clean)
    light = (mix_channels(linear, to_sensor) / gains).clip(0)
    raw = (light * cfa_mask).sum(-1, keepdims=True)
    upstream = shot * sampler.sample_log_uniform(_UPSTREAM_READ_RANGE)
    read = shot * (upstream + sampler.sample_log_uniform(_DOWNSTREAM_READ_RANGE))
    normal = sample_normal_field(key, (height + 1, width + 1, 1))
    noise = _sample_raw_noise(sampler, normal, raw, shot, read)
    if has_hot_photosites is not None:
        # A flipped field is independent of the original at each pixel.
        is_hot = normal[:0:-1, :0:-1] > sampler.sample_uniform(_HOT_THRESHOLD_RANGE)
        amplitude = sampler.sample_log_uniform(_HOT_AMPLITUDE_RANGE)
        noise += (is_hot & has_hot_photosites) * amplitude * jnp.exp(normal[:0:-1, 1:] / 2)
    clips_black = is_neutral & sampler.sample_bernoulli(_BLACK_CLIPPING_PROBABILITY)
    noise = jnp.where(clips_black, jnp.maximum(noise, -raw), noise)
    bias = clips_black * gains * compute_clipping_bias(light, shot * light + read)

    white_balance = (gains * cfa_mask).sum(-1, keepdims=True)
    rgb = demosaic_noise(sampler, noise * white_balance, (raw + noise) * white_balance, cfa_mask)
    developed = mix_channels(rgb, to_srgb)
    offsets = developed, -developed, mix_channels(bias, to_srgb)
    return materialize(Exposure(*(tone_curve.to_display(linear + offset) for offset in offsets)))
