"""The training noise of `sensor`: raw data, as `denoise_mosaic` passes it to the network."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from pdjax.noise.camera.lens import zoom_image
from pdjax.noise.distributions import Example, NoiseMixture, build_example
from pdjax.noise.sampling import (
    Probability,
    ScalarSampler,
    sample_normal_field,
    sample_poisson_field,
)
from pdjax.ops.color import mix_channels, to_luma
from pdjax.ops.filters import gaussian_blur
from pdjax.ops.fusion import materialize
from pdjax.ops.mosaic import VarianceStabilizer, demosaic
from pdjax.ops.working_space import decode_srgb

BAYER_EXPERT, OTHER_PATTERN_EXPERT, FULL_RESOLUTION_EXPERT = range(3)
X_TRANS_PATTERN = np.array(
    [
        [1, 1, 0, 1, 1, 2],
        [1, 1, 2, 1, 1, 0],
        [2, 0, 1, 0, 2, 1],
        [1, 1, 2, 1, 1, 0],
        [1, 1, 0, 1, 1, 2],
        [0, 2, 1, 2, 0, 1],
    ]
)
_ZOOM_RANGE, _ZOOM_PROBABILITY = (1, 2.5), 0.25
_LENS_BLUR_RANGE, _LENS_BLUR_PROBABILITY = (0.4, 1.3), 0.4
_CROSSTALK = np.array([[0, 0.3, 0.05], [0.1, 0, 0.16], [0.03, 0.27, 0]])
_CROSSTALK_JITTER_RANGE = (0.4, 1.5)
_NEUTRAL, _NEUTRAL_JITTER_RANGE = np.array([0.5, 1, 0.62]), (0.65, 1.4)
_EXPOSURE_RANGE = (0.08, 1.6)
_SHOT_RANGE = (2e-5, 2e-2)
_READ_ELECTRON_RANGE = (0.8, 7)
_BANDING_RANGE, _BANDING_PROBABILITY = (0, 0.3), 0.2
_READ_KURTOSIS_RANGE = (0, 0.06)
# Brighter photosites than these, in standard deviations, are removed before the network runs.
_WARM_THRESHOLD_RANGE, _WARM_SIGMAS_RANGE, _WARM_PROBABILITY = (3.1, 3.9), (4, 10), 0.15
_BLACK_CLIPPING_PROBABILITY = 0.05
_MONOCHROME_PROBABILITY = 0.65
# The errors of the estimated variances, and the brightness of the rest of the image.
_SHOT_ERROR_RANGE, _READ_ERROR_RANGE = (0.85, 1.5), (0.4, 2.5)
_TEXTURE_ERROR_RANGE, _TEXTURE_ERROR_PROBABILITY = (1, 10), 0.2
_PEAK_RATIO_RANGE = (1, 2.2)
_WHITE_BALANCE_ERROR_RANGE = (0.85, 1.18)


def _simulate_exposure(sampler: ScalarSampler, clean: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the light in the sensor's three colours, and its response to white."""
    zoom = sampler.sample_log_uniform(_ZOOM_RANGE)
    scene = sampler.compute_or_default(_ZOOM_PROBABILITY, lambda: zoom_image(clean, zoom), clean)
    crosstalk = _CROSSTALK * sampler.sample_uniform(_CROSSTALK_JITTER_RANGE, (3, 3))
    neutral = _NEUTRAL * sampler.sample_log_uniform(_NEUTRAL_JITTER_RANGE, (3,)).at[1].set(1)
    light = mix_channels(decode_srgb(scene), crosstalk + jnp.diag(1 - crosstalk.sum(1)))
    sigma = sampler.sample_uniform(_LENS_BLUR_RANGE)
    light = sampler.compute_or_default(
        _LENS_BLUR_PROBABILITY, lambda: gaussian_blur(light, sigma, 3), light
    )
    return light * neutral * sampler.sample_log_uniform(_EXPOSURE_RANGE), neutral


def _add_sensor_noise(
    key: jax.Array, sampler: ScalarSampler, light: jax.Array, shot: jax.Array, read: jax.Array
) -> jax.Array:
    photon_key, normal_key = jax.random.split(key)
    normal = sample_normal_field(normal_key, light.shape)
    banding = jnp.where(sampler.sample_bernoulli(0.7), normal[::-1, :1, :1], normal[:1, ::-1, :1])
    banding *= sampler.sample_or_zero(_BANDING_RANGE, _BANDING_PROBABILITY)
    tails = (normal**3 - 3 * normal) * sampler.sample_uniform(_READ_KURTOSIS_RANGE)
    noisy = shot * sample_poisson_field(photon_key, light / shot) + read * (
        normal + tails + banding
    )
    # A flipped field is independent of the original at each pixel.
    is_warm = normal[::-1, ::-1] > sampler.sample_uniform(_WARM_THRESHOLD_RANGE)
    warm_sigmas = sampler.sample_or_zero(_WARM_SIGMAS_RANGE, _WARM_PROBABILITY)
    noisy += is_warm * warm_sigmas * jnp.sqrt(shot * light + read**2)
    floor = jnp.where(sampler.sample_bernoulli(_BLACK_CLIPPING_PROBABILITY), 0, -1)
    return materialize(noisy.clip(floor, 1))


def _sample_mask(sampler: ScalarSampler, height: int, width: int, index: ArrayLike) -> jax.Array:
    rows, columns = jnp.indices((height, width))
    top, left = sampler.sample_uniform((0, 6), (2,)).astype(int)
    x_trans = jnp.asarray(X_TRANS_PATTERN)[(rows + top) % 6, (columns + left) % 6]
    mask = jax.nn.one_hot(jnp.where(index == BAYER_EXPERT, rows % 2 + columns % 2, x_trans), 3)
    return materialize(jnp.where(index == FULL_RESOLUTION_EXPERT, 1, mask))


@dataclasses.dataclass(frozen=True)
class MosaicNoise(NoiseMixture):
    """Shot and read noise on a sensor, after a variance-stabilising transform and demosaicing.

    Attributes:
        x_trans_probability: of that pattern, at any offset, instead of Bayer's RGGB.
        full_resolution_probability: of a monochrome sensor or linear raw data instead.
    """

    kind: ClassVar[str] = "mosaic"
    x_trans_probability: Probability = 0.25
    full_resolution_probability: Probability = 0.2

    @property
    def component_probabilities(self) -> tuple[float, ...]:
        others = self.x_trans_probability, self.full_resolution_probability
        return max(1 - sum(others), 0), *others

    def sample_component(self, key: jax.Array, clean: jax.Array, index: ArrayLike) -> Example:
        parameter_key, noise_key = jax.random.split(key)
        sampler, (height, width, channels) = ScalarSampler(parameter_key), clean.shape
        light, neutral = _simulate_exposure(sampler, jnp.broadcast_to(clean, (height, width, 3)))
        is_monochrome = sampler.sample_bernoulli(_MONOCHROME_PROBABILITY)
        is_monochrome &= jnp.equal(index, FULL_RESOLUTION_EXPERT)
        light = materialize(jnp.where(is_monochrome, to_luma(light), light))
        low, high = _SHOT_RANGE
        shot = low * (high / low) ** (sampler.sample_uniform() ** 0.8)
        read = shot * sampler.sample_log_uniform(_READ_ELECTRON_RANGE)
        noisy = _add_sensor_noise(noise_key, sampler, light, shot, read)

        balance = neutral**-0.5 * sampler.sample_log_uniform(_WHITE_BALANCE_ERROR_RANGE, (3,))
        balance = jnp.where(is_monochrome, 1, balance / balance[1])
        texture_error = sampler.sample_factor(_TEXTURE_ERROR_RANGE, _TEXTURE_ERROR_PROBABILITY)
        stabilizer = VarianceStabilizer(
            shot * texture_error * sampler.sample_log_uniform(_SHOT_ERROR_RANGE),
            read**2 * sampler.sample_log_uniform(_READ_ERROR_RANGE),
            balance,
        )
        peak = (stabilizer.to_sigmas(noisy.max((0, 1))) * balance).max()
        peak *= sampler.sample_log_uniform(_PEAK_RATIO_RANGE)
        limit = stabilizer.to_sigmas(jnp.ones(())) * balance.max()
        stabilizer = stabilizer.replace(peak=peak.clip(1, limit))
        mask = _sample_mask(sampler, height, width, index)

        def develop(signal: jax.Array) -> jax.Array:
            signal = jnp.where(is_monochrome, signal[..., :1], signal)
            return demosaic(stabilizer.apply(signal), mask).clip(0, 1)[..., :channels]

        return build_example(develop(noisy), develop(light.clip(max=1)))
