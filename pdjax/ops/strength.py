"""Weaker and stronger denoising, for luma and chroma separately."""

import jax
import jax.numpy as jnp

from pdjax.ops.color import from_ycbcr, to_ycbcr
from pdjax.ops.filters import gaussian_blur

_BLUR_RADIUS = 4
SHRINKAGE_HALO = 2 * _BLUR_RADIUS


def _expand_to_channels(strength: jax.Array, image: jax.Array) -> jax.Array:
    """Expands (luma, chroma) to (Y, Cb, Cr), or to (Y,) for a gray image."""
    return strength[jnp.array([0, 1, 1][: image.shape[-1]])]


def scale_residual(noisy: jax.Array, clean: jax.Array, strength: jax.Array) -> jax.Array:
    """Removes the fractions `strength`, (luma, chroma), of `noisy - clean` from `noisy`."""
    return noisy - from_ycbcr(to_ycbcr(noisy - clean) * _expand_to_channels(strength, noisy))


def shrink_detail(noisy: jax.Array, clean: jax.Array, strength: jax.Array) -> jax.Array:
    """Attenuates the detail of `clean` that is weak relative to the noise removed around it.

    Subtracting more than the residual would instead restore the noise with the opposite sign.

    Args:
        noisy: (H, W, C).
        clean: the denoised image.
        strength: (luma, chroma), each at least 1.

    Returns:
        (H, W, C).
    """

    def blur(x: jax.Array) -> jax.Array:
        return gaussian_blur(x, _BLUR_RADIUS / 2, _BLUR_RADIUS)

    detail, excess = to_ycbcr(clean - blur(clean)), _expand_to_channels(strength, noisy) - 1
    noise_variance = blur(to_ycbcr(noisy - clean) ** 2) * excess / 2
    return clean - from_ycbcr(detail * noise_variance / (noise_variance + blur(detail**2) + 1e-12))
