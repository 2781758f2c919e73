"""Conversions between RGB, YCbCr and gray."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from pdjax.ops.fusion import materialize
from pdjax.ops.validation import validate_image

RGB_TO_YCBCR = np.array(
    [
        [0.299, 0.587, 0.114],
        [-0.299 / 1.772, -0.587 / 1.772, 0.5],
        [0.5, -0.587 / 1.402, -0.114 / 1.402],
    ]
)
_YCBCR_TO_RGB = np.linalg.inv(RGB_TO_YCBCR)
LUMA_WEIGHTS = RGB_TO_YCBCR[0]


def mix_channels(image: jax.Array, matrix: ArrayLike) -> jax.Array:
    """Multiplies each pixel of (..., 3) by a 3 x 3 `matrix`, at full precision on any backend."""
    image, columns = materialize(image), materialize(jnp.asarray(matrix, image.dtype).T)
    red, green, blue = (image[..., i, None] * columns[i] for i in range(3))
    return materialize(red + green + blue)


def sum_channels(image: jax.Array) -> jax.Array:
    """Sums (..., C) to (..., 1). On a CPU, XLA's reduction of a short axis is far slower."""
    first, *rest = jnp.split(image, image.shape[-1], -1)
    return sum(rest, first)


def to_ycbcr(image: jax.Array) -> jax.Array:
    """Is `rgb_to_ycbcr` without validation. A gray image is returned unchanged."""
    return image if image.shape[-1] == 1 else mix_channels(image, RGB_TO_YCBCR)


def from_ycbcr(image: jax.Array) -> jax.Array:
    """Inverts `to_ycbcr`."""
    return image if image.shape[-1] == 1 else mix_channels(image, _YCBCR_TO_RGB)


def to_luma_plane(image: jax.Array) -> jax.Array:
    """Converts (..., H, W, 1 or 3) to luma of shape (..., H, W)."""
    if image.shape[-1] == 1:
        return image[..., 0]
    red, green, blue = (image[..., i] * float(weight) for i, weight in enumerate(LUMA_WEIGHTS))
    return red + green + blue


def to_luma(image: jax.Array) -> jax.Array:
    """Converts (..., H, W, 1 or 3) to luma of shape (..., H, W, 1)."""
    return image if image.shape[-1] == 1 else materialize(to_luma_plane(image))[..., None]


def rgb_to_ycbcr(image: ArrayLike) -> jax.Array:
    """Converts RGB by the BT.601 matrix without an offset, so it applies to noise as well.

    Args:
        image: (..., H, W, 3).

    Returns:
        (..., H, W, 3), with Cb and Cr in [-0.5, 0.5].

    >>> rgb_to_ycbcr(jnp.array([[[0.0, 0.0, 1.0]]])).round(2)
    Array([[[ 0.11,  0.5 , -0.08]]], dtype=float32)
    """
    return to_ycbcr(validate_image(image, "image", channels=(3,)))


def ycbcr_to_rgb(image: ArrayLike) -> jax.Array:
    """Inverts `rgb_to_ycbcr`.

    Args:
        image: YCbCr, (..., H, W, 3).

    Returns:
        RGB, (..., H, W, 3).

    >>> ycbcr_to_rgb(jnp.array([[[0.5, 0.0, 0.0]]]))
    Array([[[0.5, 0.5, 0.5]]], dtype=float32)
    """
    return from_ycbcr(validate_image(image, "image", channels=(3,)))
