"""The stages of the camera in sequence."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from pdjax.noise.camera.noise_reduction import simulate_noise_reduction
from pdjax.noise.camera.sensor import simulate_sensor
from pdjax.noise.jpeg import JPEG_BLOCK_SIZE, match_chroma_subsampling, simulate_jpeg
from pdjax.noise.sampling import ScalarSampler
from pdjax.ops.color import to_luma
from pdjax.ops.filters import gaussian_blur, pad_to_multiple
from pdjax.ops.fusion import run_branch
from pdjax.ops.validation import check_range, validate_image

_SHOT_RANGE = (1e-4, 5e-2)
_SHOT_SKEW = 0.65  # An exponent below 1 favours strong noise.
_NOISE_REDUCTION_SHOT_RANGE = (1.3e-4, 6e-3)
# Noise above this level comes from brightened shadows, so a contrast curve is rare.
_STRONG_SHOT = 5e-3
_NEUTRAL_PROBABILITY, _STRONG_NOISE_NEUTRAL_PROBABILITY = 0.7, 0.8
_JPEG_GRID_SHIFT_PROBABILITY = 0.3
_JPEG_PROBABILITY, _NOISE_REDUCTION_JPEG_PROBABILITY = 0.15, 0.65
_JPEG_SUBSAMPLING_PROBABILITY = 0.7
_JPEG_QUALITY_RANGE = (68, 100)


def _sample_shot(sampler: ScalarSampler, reduces_noise: jax.Array) -> jax.Array:
    low, high = _SHOT_RANGE
    shot = low * (high / low) ** (sampler.sample_uniform() ** _SHOT_SKEW)
    return jnp.where(reduces_noise, sampler.sample_log_uniform(_NOISE_REDUCTION_SHOT_RANGE), shot)


def simulate_camera(
    key: jax.Array,
    clean: jax.Array,
    shot: ArrayLike | None = None,
    noise_reduction_probability: float = 0.5,
    has_hot_photosites: jax.Array | None = None,
) -> tuple[jax.Array, jax.Array]:
    """Photographs one image with a random camera.

    Args:
        key: determines the camera and the noise.
        clean: (H, W, 3).
        shot: as in `add_camera_noise`.
        noise_reduction_probability: that the camera denoises and sharpens the image itself.
        has_hot_photosites: applies to the cameras that do not.

    Returns:
        The noisy image and the target, (H, W, 3) each. The target is `clean` as this camera
        renders it: a denoiser trained on `clean` itself would sharpen chroma and shift colours.
    """
    height, width, _ = clean.shape
    clean = pad_to_multiple(clean, 4).clip(0, 1)
    parameter_key, sensor_key = jax.random.split(key)
    sampler = ScalarSampler(parameter_key)
    reduces_noise = sampler.sample_bernoulli(noise_reduction_probability)
    sampled_shot = _sample_shot(sampler, reduces_noise)
    shot = sampled_shot if shot is None else jnp.asarray(shot)
    is_neutral = sampler.sample_bernoulli(_NEUTRAL_PROBABILITY)
    is_neutral |= sampler.sample_bernoulli(_STRONG_NOISE_NEUTRAL_PROBABILITY) & (
        shot > _STRONG_SHOT
    )
    if has_hot_photosites is not None:
        has_hot_photosites &= ~reduces_noise
    exposure = simulate_sensor(
        sensor_key, sampler, clean, shot, is_neutral & ~reduces_noise, has_hot_photosites
    )

    def reduce_noise() -> tuple[jax.Array, jax.Array]:
        noise = (exposure.noisy - exposure.antithetic) / 2
        remainder = simulate_noise_reduction(sampler, noise, clean)
        frame = (clean + remainder).clip(0, 1)
        return frame, (frame + (clean - remainder).clip(0, 1)) / 2 - clean

    noisy, clipping_bias = run_branch(
        reduces_noise, reduce_noise, lambda: (exposure.noisy.clip(0, 1), jnp.zeros_like(clean))
    )
    target = jnp.where(reduces_noise, clean, exposure.mean)

    # After cropping or rotation, the JPEG grid has any offset.
    shift = sampler.sample_uniform((0, JPEG_BLOCK_SIZE), (2,))
    shift = (shift * sampler.sample_bernoulli(_JPEG_GRID_SHIFT_PROBABILITY)).astype(int)
    is_jpeg = sampler.sample_bernoulli(
        jnp.where(reduces_noise, _NOISE_REDUCTION_JPEG_PROBABILITY, _JPEG_PROBABILITY)
    )
    is_subsampled = sampler.sample_bernoulli(_JPEG_SUBSAMPLING_PROBABILITY)
    quality = sampler.sample_uniform(_JPEG_QUALITY_RANGE)

    def compress() -> tuple[jax.Array, jax.Array]:
        compressed = simulate_jpeg(jnp.roll(noisy, shift, (0, 1)), quality, is_subsampled)
        return jnp.roll(compressed, -shift, (0, 1)), match_chroma_subsampling(target, is_subsampled)

    noisy, target = run_branch(is_jpeg, compress, lambda: (noisy, target))
    target += reduces_noise * gaussian_blur(clipping_bias + noisy.clip(0, 1) - noisy, 2, 3)
    return noisy[:height, :width].clip(0, 1), target[:height, :width].clip(0, 1)


@jax.jit
def _add_camera_noise(key: jax.Array, clean: jax.Array, shot: ArrayLike | None) -> jax.Array:
    images = clean.reshape(-1, *clean.shape[-3:]).astype(jnp.float32)
    rgb = jnp.broadcast_to(images, (*images.shape[:-1], 3))
    noisy, _ = jax.vmap(simulate_camera, (0, 0, None))(jax.random.split(key, len(rgb)), rgb, shot)
    noisy = to_luma(noisy).clip(0, 1) if clean.shape[-1] == 1 else noisy
    return noisy.reshape(clean.shape).astype(clean.dtype)


def add_camera_noise(
    key: jax.Array, clean: ArrayLike, *, shot: ArrayLike | None = None
) -> jax.Array:
    """Adds the signal-dependent, spatially correlated noise of a randomly sampled camera.

    Args:
        key: determines the camera and the noise. Each image gets its own of both.
        clean: (..., H, W, 1 or 3), in [0, 1].
        shot: the sensor's noise variance at full scale, a scalar: 1e-4 is weak and 1e-2 strong.
            By default it is sampled from 1e-4 to 5e-2.

    Returns:
        An array of the shape of `clean`.

    >>> add_camera_noise(jax.random.key(0), jnp.full((16, 16, 3), 0.5), shot=1e-3).shape
    (16, 16, 3)
    """
    if shot is not None:
        check_range(shot, "shot", 1e-9, 1, scalar=True)
    return _add_camera_noise(key, validate_image(clean, "clean", channels=(1, 3)), shot)
