"""Limits on R's residual at a known Gaussian level, in two cases that its training hardly covers.

In texture far stronger than the noise, R's own error exceeds the noise. In an image with far less
noise than is stated, such as a plug-and-play iterate, R sharpens and shifts the brightness, and the
iteration accumulates that.
"""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from pdjax.ops.color import sum_channels
from pdjax.ops.filters import box_blur, gaussian_blur

_SIGMA_FLOOR, _MAX_RATIO = 1e-6, 1e6
# The residual is halved where its energy times that of the detail is this multiple of sigma ** 4.
_HALF_RESIDUAL_ENERGY = 12
# The residual's energy, relative to sigma ** 2, between which the level counts as overstated.
_OVERSTATED_ENERGY_RANGE = (0.1, 0.2)
# With this energy of detail, a small residual is as likely due to texture.
_TEXTURE_ENERGY = 4
# The sigma and the radius of the blur that separates each band from the next.
_BAND_FILTERS = ((1, 2), (2, 5), (4, 10))
_FINE_DETAIL_SHRINKAGE = 0.03


def _compute_energy(x: jax.Array, sigma: ArrayLike) -> jax.Array:
    return sum_channels(jnp.square(x / sigma)) / x.shape[-1]


def _restrict_to_shrinkage(noisy: jax.Array, residual: jax.Array) -> jax.Array:
    """Keeps the part of `residual` that attenuates a band of `noisy`, and none of its mean."""
    lowpass, total = jnp.concatenate([noisy, residual], -1), jnp.zeros_like(residual)
    for index, (sigma, radius) in enumerate(_BAND_FILTERS):
        previous, lowpass = lowpass, gaussian_blur(lowpass, sigma, radius)
        detail, removed = jnp.split(previous - lowpass, 2, -1)
        if index == 0:  # Limiting the finest band would prevent the interpolation of edges.
            total += removed + _FINE_DETAIL_SHRINKAGE * (detail - removed)
        else:
            total += removed.clip(jnp.minimum(detail, 0), jnp.maximum(detail, 0))
    return total


def limit_residual(noisy: jax.Array, residual: jax.Array, sigma: jax.Array) -> jax.Array:
    """Returns the residual to subtract from `noisy`. All three have the shape (N, H, W, C)."""
    floored = jnp.sqrt(_compute_energy(sigma, 1) + _SIGMA_FLOOR**2)
    energy = box_blur(_compute_energy(residual, floored), 7)
    detail_energy = box_blur(_compute_energy(noisy - box_blur(noisy, 3), floored), 5)
    excess = (energy * detail_energy / _HALF_RESIDUAL_ENERGY).clip(max=_MAX_RATIO)
    low, high = _OVERSTATED_ENERGY_RANGE
    overstatement = ((high - box_blur(energy, 9)) / (high - low)).clip(0, 1)
    overstatement /= 1 + (detail_energy / _TEXTURE_ENERGY).clip(max=_MAX_RATIO) ** 2
    overstatement *= sigma.any(-1, keepdims=True)
    shrinking = _restrict_to_shrinkage(noisy, residual)
    return (residual + overstatement * (shrinking - residual)) / (1 + excess**2)
