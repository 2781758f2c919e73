"""The weak-texture map, and the decomposition of noise that it defines (Woo, Lee and Kim)."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from pdjax.ops.color import to_luma_plane, to_ycbcr
from pdjax.ops.filters import pad_border
from pdjax.ops.validation import check_range, validate_image, validate_image_pair


def safe_sqrt(x: jax.Array) -> jax.Array:
    """Returns the square root of max(x, 0), with a derivative of 0 instead of infinity at 0."""
    return jnp.where(x > 0, jnp.sqrt(jnp.where(x > 0, x, 1)), 0)


@jax.jit
def compute_gradient_magnitude(image: jax.Array) -> jax.Array:
    """Returns the norm of the two unnormalised 3 x 3 Sobel responses of luma, (..., H, W, 1)."""
    height, width = image.shape[-3:-1]
    gray = pad_border(to_luma_plane(image), 1, (-2, -1), "edge")

    def shift(row: int, column: int) -> jax.Array:
        return gray[..., row : row + height, column : column + width]

    diagonal, antidiagonal = shift(2, 2) - shift(0, 0), shift(0, 2) - shift(2, 0)
    vertical = 2 * (shift(2, 1) - shift(0, 1)) + diagonal - antidiagonal
    horizontal = 2 * (shift(1, 2) - shift(1, 0)) + diagonal + antidiagonal
    return safe_sqrt((vertical**2 + horizontal**2)[..., None])


def weak_texture_map(clean: ArrayLike, *, threshold: ArrayLike = 0.2) -> jax.Array:
    """Computes the map T = 1 - min(D, k) / k of Eq. 3, where D is the Sobel magnitude.

    Args:
        clean: (..., H, W, 1 or 3). Edge pixels are repeated outwards.
        threshold: k, the gradient magnitude at which T reaches 0.

    Returns:
        (..., H, W, 1), which is 1 where `clean` is flat.

    >>> step = jnp.array([[0.0, 0.0, 0.025, 0.025]])[..., None]
    >>> weak_texture_map(step)[..., 0]
    Array([[1. , 0.5, 0.5, 1. ]], dtype=float32)
    """
    image = validate_image(clean, "clean", channels=(1, 3))
    check_range(threshold, "threshold", 1e-6, 6)
    return 1 - jnp.minimum(compute_gradient_magnitude(image) / threshold, 1)


def texture_targets(
    noisy: ArrayLike, clean: ArrayLike, *, texture: ArrayLike = 1.0
) -> tuple[jax.Array, jax.Array]:
    """Splits the noise N = noisy - clean by the weak-texture map T, as in section 3.3.

    Args:
        noisy: (..., H, W, 1 or 3).
        clean: of the same shape.
        texture: c, the factor on the luma of the texture noise.

    Returns:
        The flat noise N T and the texture noise N (1 - T), in YCbCr, of the inputs' shape.

    >>> clean = jnp.full((1, 1, 1), 0.5)
    >>> [float(part[0, 0, 0]) for part in texture_targets(clean + 0.25, clean)]
    [0.25, 0.0]
    """
    x, y = validate_image_pair({"clean": clean, "noisy": noisy}, channels=(1, 3))
    check_range(texture, "texture", 0, 1)
    noise, flatness = to_ycbcr(y - x), weak_texture_map(x)
    factors = jnp.where(jnp.arange(noise.shape[-1]) == 0, texture, 1)
    return noise * flatness, noise * (1 - flatness) * factors
