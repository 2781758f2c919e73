"""An image as stride x stride interleaved sub-images."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from pdjax.ops.validation import check_static_integer, validate_image


def _pad_with_last_period(x: jax.Array, stride: int, axis: int) -> jax.Array:
    """Pads `axis` to a multiple of `stride`, so that each sub-image repeats its own edge."""
    length = x.shape[axis]
    if length % stride == 0:
        return x
    indices = (jnp.arange(-length % stride) + length - stride) % length
    return jnp.concatenate([x, jnp.take(x, indices, axis)], axis)


def split_sub_images(image: jax.Array, stride: int) -> jax.Array:
    """Rearranges (..., H, W, C) to (..., stride**2, ceil(H / stride), ceil(W / stride), C)."""
    x = _pad_with_last_period(_pad_with_last_period(image, stride, -3), stride, -2)
    *batch, height, width, channels = x.shape
    cells = x.reshape(*batch, height // stride, stride, width // stride, stride, channels)
    sub_images = jnp.moveaxis(cells, (-4, -2), (-5, -4))
    return sub_images.reshape(*batch, stride**2, *sub_images.shape[-3:])


def merge_sub_images(sub_images: jax.Array, stride: int, shape: tuple[int, ...]) -> jax.Array:
    """Inverts `split_sub_images` for an image of this `shape`."""
    *batch, _, rows, columns, channels = sub_images.shape
    grid = sub_images.reshape(*batch, stride, stride, rows, columns, channels)
    cells = jnp.moveaxis(grid, (-5, -4), (-4, -2))
    merged = cells.reshape(*batch, rows * stride, columns * stride, channels)
    return merged[..., : shape[-3], : shape[-2], :]


def compute_phase_indices(shape: tuple[int, ...], stride: int | jax.Array) -> jax.Array:
    """Returns the index of each pixel's sub-image, (H, W, 1), for an image of this `shape`."""
    rows, columns = jnp.arange(shape[-3])[:, None], jnp.arange(shape[-2])
    return (rows % stride * stride + columns % stride)[..., None]


@jax.jit(static_argnums=(1, 2))
def _shuffle_pixels(image: jax.Array, stride: int, inverse: bool) -> jax.Array:
    *batch, height, width, channels = image.shape
    if height % stride == 0 and width % stride == 0:
        rows, columns = ((n // stride, stride)[:: -1 if inverse else 1] for n in (height, width))
        cells = image.reshape(*batch, *rows, *columns, channels)
        return cells.swapaxes(-5, -4).swapaxes(-3, -2).reshape(image.shape)
    orders = (np.argsort(np.arange(n) % stride, kind="stable") for n in (height, width))
    row_order, column_order = (np.argsort(order) if inverse else order for order in orders)
    return image[..., row_order, :, :][..., column_order, :]


def pixel_shuffle_down(image: ArrayLike, stride: int) -> jax.Array:
    """Rearranges an image into a mosaic of its stride x stride sub-images (PD).

    Args:
        image: (..., H, W, C).
        stride: s. Where it does not divide H or W, the first sub-images are one pixel larger.

    Returns:
        The mosaic, (..., H, W, C).

    >>> row = jnp.array([[0.0, 0.125, 0.25, 0.5, 1.0]])[..., None]
    >>> pixel_shuffle_down(row, 2).ravel().tolist()
    [0.0, 0.25, 1.0, 0.125, 0.5]
    """
    check_static_integer(stride, "stride")
    return _shuffle_pixels(validate_image(image, "image", check_values=False), int(stride), False)


def pixel_shuffle_up(mosaic: ArrayLike, stride: int) -> jax.Array:
    """Inverts `pixel_shuffle_down` exactly (PU).

    Args:
        mosaic: (..., H, W, C).
        stride: s.

    Returns:
        The image, (..., H, W, C).

    >>> mosaic = jnp.array([[0.0, 0.25, 1.0, 0.125, 0.5]])[..., None]
    >>> pixel_shuffle_up(mosaic, 2).ravel().tolist()
    [0.0, 0.125, 0.25, 0.5, 1.0]
    """
    check_static_integer(stride, "stride")
    return _shuffle_pixels(validate_image(mosaic, "mosaic", check_values=False), int(stride), True)
