"""A basis model as a Gaussian denoiser for data in any units: `denoise_gaussian`."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from pdjax.errors import InputError
from pdjax.models.basis.model import BasisModel
from pdjax.ops.local_means import restore_local_means
from pdjax.ops.sharding import map_batch_shards
from pdjax.ops.validation import check_broadcastable, check_channels_last, check_range, is_traced
from pdjax.pixel_shuffle.noise_maps import check_map_denoiser

# The model is less accurate near the upper bound of its training.
_MAX_MODEL_SIGMA = 50 / 255
_IMAGE_AXES = (-3, -2, -1)


def _denoise_images(noisy: jax.Array, model: BasisModel, sigma: jax.Array) -> jax.Array:
    """Denoises real images, (N, H, W, 1 or 3).

    Each image's extremes are mapped into [0, 1], so no value is clipped, and the clean values are
    too far from 0 and 1 for the model to correct for clipping.
    """
    low, high = noisy.min(_IMAGE_AXES, keepdims=True), noisy.max(_IMAGE_AXES, keepdims=True)
    scale = jnp.maximum(high - low, sigma.max(_IMAGE_AXES, keepdims=True) / _MAX_MODEL_SIGMA)
    scale = jnp.where(scale > 0, scale, 1)
    mapped = ((noisy - (low + high) / 2) / scale + 0.5).clip(0, 1).astype(jnp.float32)
    clean = model(mapped, sigma=(sigma / scale).astype(jnp.float32))
    return noisy - scale * (mapped - restore_local_means(mapped, clean, 0))


@jax.jit
def _denoise(noisy: jax.Array, model: BasisModel, sigma: jax.Array) -> jax.Array:
    is_complex, channels = jnp.iscomplexobj(noisy), noisy.shape[-1]
    parts = jnp.stack([noisy.real, noisy.imag]) if is_complex else noisy
    parts = parts.astype(jnp.promote_types(parts.dtype, jnp.float32))
    is_color = channels == model.net.channels == 3

    def to_images(x: jax.Array) -> jax.Array:
        x = jnp.broadcast_to(x, parts.shape)
        x = x if is_color else jnp.moveaxis(x, -1, -3)[..., None]
        return x.reshape(-1, *x.shape[-3:])

    clean = _denoise_images(to_images(parts), model, to_images(sigma))
    if not is_color:
        clean = jnp.moveaxis(clean.reshape(-1, channels, *noisy.shape[-3:-1]), 1, -1)
    clean = clean.reshape(parts.shape)
    return (jax.lax.complex(*clean) if is_complex else clean).astype(noisy.dtype)


def denoise_gaussian(model: BasisModel, noisy: ArrayLike, sigma: ArrayLike) -> jax.Array:
    """Removes white Gaussian noise of a known level, as plug-and-play and diffusion code needs.

    It is pure, conserves local means, and is equivariant to a shift and a positive scale.

    Args:
        model: a basis model.
        noisy: real or complex floats in any units, (..., H, W, C). Three channels are treated as
            RGB, and any other number as separate gray images.
        sigma: the standard deviation of each real component. It broadcasts to `noisy`.

    Returns:
        An array of the shape and dtype of `noisy`.

    >>> import pdjax
    >>> noisy = -40 + 9 * jax.random.normal(jax.random.key(0), (64, 64, 1))
    >>> clean = denoise_gaussian(pdjax.load("basis"), noisy, 9)
    >>> round(float(clean.mean())), bool(clean.std() < 1)
    (-40, True)
    """
    check_map_denoiser(model, "denoise_gaussian")
    image = noisy if isinstance(noisy, jax.Array) else np.asarray(noisy)
    if not jnp.issubdtype(image.dtype, jnp.inexact):
        raise InputError(f"noisy must be floats, not the integer or other dtype {image.dtype}")
    if image.ndim < 3 or image.size == 0:
        raise InputError(f"noisy must have a non-empty shape (..., H, W, C), not {image.shape}")
    check_channels_last(image.shape, "noisy")
    check_broadcastable(sigma, "sigma", image.shape)
    check_range(sigma, "sigma", 0, float(np.finfo(np.float32).max))
    if not is_traced(image) and not np.isfinite(image).all():
        raise InputError("noisy contains NaN or infinite values")
    return map_batch_shards(_denoise, jnp.asarray(image), model, jnp.asarray(sigma, float))
