"""Pixel-independent noise, and its ground-truth maps (Zhou et al.).

Each level is a scalar, one value for each channel, or any array that broadcasts to the image.
"""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from pdjax.noise.sampling import sample_uniform_field, uniform_to_normal
from pdjax.ops.texture_maps import safe_sqrt
from pdjax.ops.validation import check_broadcastable, check_range, validate_image

MAX_SIGMA = 75 / 255
MAX_RATIO = 0.3


def _validate_level(value: ArrayLike, name: str, image: jax.Array) -> jax.Array:
    hint = "; a level of 25 in 8 bits is 25 / 255" if name.startswith("sigma") else ""
    check_range(value, name, 0, 1, hint)
    check_broadcastable(value, name, image.shape)
    return jnp.asarray(value, image.dtype)


@jax.jit(static_argnames="clip")
def _add_noise(
    key: jax.Array,
    x: jax.Array,
    sigma: jax.Array | None = None,
    ratio: jax.Array | None = None,
    clip: bool = False,
) -> jax.Array:
    """Uses one uniform value for each element: an impulse below `ratio`, and Gaussian above."""
    uniform, noisy = sample_uniform_field(key, x.shape), x
    cutoff = jnp.float32(0) if ratio is None else jax.lax.stop_gradient(ratio).astype(jnp.float32)
    if sigma is not None:
        normal = uniform_to_normal((uniform - cutoff) / jnp.maximum(1 - cutoff, 1e-9))
        noisy = x + sigma * normal.astype(x.dtype)
    noisy = noisy.clip(0, 1) if clip else noisy
    if ratio is None:
        return noisy
    return jnp.where(uniform < cutoff, (uniform / jnp.maximum(cutoff, 1e-9)).astype(x.dtype), noisy)


def add_awgn(key: jax.Array, clean: ArrayLike, sigma: ArrayLike, *, clip: bool = True) -> jax.Array:
    """Adds white Gaussian noise.

    Args:
        key: a PRNG key.
        clean: (..., H, W, C), in [0, 1].
        sigma: the standard deviation.
        clip: whether to clip the result to [0, 1].

    Returns:
        (..., H, W, C).

    >>> noisy = add_awgn(jax.random.key(0), jnp.full((64, 64, 3), 0.5), sigma=0.1)
    >>> round(float(noisy.std()), 2)
    0.1
    """
    x = validate_image(clean, "clean")
    return _add_noise(key, x, _validate_level(sigma, "sigma", x), clip=clip)


def add_rvin(key: jax.Array, clean: ArrayLike, ratio: ArrayLike) -> jax.Array:
    """Adds random-valued impulse noise.

    Args:
        key: a PRNG key.
        clean: (..., H, W, C), in [0, 1].
        ratio: the probability that a value is replaced by a uniform one in [0, 1].

    Returns:
        (..., H, W, C).

    >>> noisy = add_rvin(jax.random.key(0), jnp.zeros((64, 64, 3)), ratio=0.2)
    >>> round(float((noisy > 0).mean()), 1)
    0.2
    """
    x = validate_image(clean, "clean")
    return _add_noise(key, x, ratio=_validate_level(ratio, "ratio", x))


def add_mixed_noise(
    key: jax.Array, clean: ArrayLike, sigma: ArrayLike, ratio: ArrayLike, *, clip: bool = True
) -> jax.Array:
    """Replaces some values by impulses, and adds Gaussian noise to the others.

    Args:
        key: a PRNG key.
        clean: (..., H, W, C), in [0, 1].
        sigma: the standard deviation of the Gaussian noise.
        ratio: the probability of an impulse.
        clip: whether to clip the result to [0, 1].

    Returns:
        (..., H, W, C).

    >>> add_mixed_noise(jax.random.key(0), jnp.zeros((8, 8, 3)), sigma=0.1, ratio=0.2).shape
    (8, 8, 3)
    """
    x = validate_image(clean, "clean")
    levels = _validate_level(sigma, "sigma", x), _validate_level(ratio, "ratio", x)
    return _add_noise(key, x, *levels, clip)


def signal_dependent_sigma(clean: ArrayLike, sigma_s: ArrayLike, sigma_c: ArrayLike) -> jax.Array:
    """Computes the standard deviation `sqrt(clean * sigma_s**2 + sigma_c**2)`.

    Args:
        clean: (..., H, W, C), in [0, 1].
        sigma_s: of the signal-dependent component, at white.
        sigma_c: of the constant component.

    Returns:
        (..., H, W, C).

    >>> signal_dependent_sigma(jnp.ones((1, 1, 1)), sigma_s=0.3, sigma_c=0.4)
    Array([[[0.5]]], dtype=float32)
    """
    x = validate_image(clean, "clean")
    shot, read = _validate_level(sigma_s, "sigma_s", x), _validate_level(sigma_c, "sigma_c", x)
    return safe_sqrt(x * shot**2 + read**2)


def add_signal_dependent_noise(
    key: jax.Array, clean: ArrayLike, sigma_s: ArrayLike, sigma_c: ArrayLike, *, clip: bool = True
) -> jax.Array:
    """Adds Gaussian noise of variance `clean * sigma_s**2 + sigma_c**2`.

    Args:
        key: a PRNG key.
        clean: (..., H, W, C), in [0, 1].
        sigma_s: the standard deviation of the signal-dependent component, at white.
        sigma_c: that of the constant component.
        clip: whether to clip the result to [0, 1].

    Returns:
        (..., H, W, C).

    >>> black = jnp.zeros((8, 8, 3))
    >>> float(add_signal_dependent_noise(jax.random.key(0), black, sigma_s=0.1, sigma_c=0).max())
    0.0
    """
    return add_awgn(key, clean, signal_dependent_sigma(clean, sigma_s, sigma_c), clip=clip)


def noise_maps(image: ArrayLike, *, sigma: ArrayLike = 0.0, ratio: ArrayLike = 0.0) -> jax.Array:
    """Builds the ground-truth maps for noise of known levels.

    Args:
        image: (..., H, W, C); only its shape and dtype are used.
        sigma: the standard deviation of the Gaussian noise.
        ratio: the probability of an impulse.

    Returns:
        (..., H, W, 2C): `sigma / (75 / 255)` and then `ratio / 0.3`, clipped to [0, 1].

    >>> noise_maps(jnp.zeros((1, 1, 1)), sigma=37.5 / 255, ratio=0.3)
    Array([[[0.5, 1. ]]], dtype=float32)
    """
    x = validate_image(image, "image")
    levels = (
        _validate_level(sigma, "sigma", x) / MAX_SIGMA,
        _validate_level(ratio, "ratio", x) / MAX_RATIO,
    )
    return jnp.concatenate([jnp.broadcast_to(level, x.shape) for level in levels], -1).clip(0, 1)
