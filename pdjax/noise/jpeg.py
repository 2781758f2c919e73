"""The lossy steps of JPEG, on the device."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from pdjax.ops.color import from_ycbcr, to_ycbcr
from pdjax.ops.filters import (
    average_pool,
    blur_chroma,
    filter_separable,
    pad_to_multiple,
    split_cells,
    upsample_nearest,
)

JPEG_BLOCK_SIZE = 8
# The example quantisation tables of ITU-T T.81, annex K.
_LUMA_TABLE = np.array(
    [
        [16, 11, 10, 16, 24, 40, 51, 61],
        [12, 12, 14, 19, 26, 58, 60, 55],
        [14, 13, 16, 24, 40, 57, 69, 56],
        [14, 17, 22, 29, 51, 87, 80, 62],
        [18, 22, 37, 56, 68, 109, 103, 77],
        [24, 35, 55, 64, 81, 104, 113, 92],
        [49, 64, 78, 87, 103, 121, 120, 101],
        [72, 92, 95, 98, 112, 100, 103, 99],
    ]
)
_CHROMA_TABLE = np.pad(
    [[17, 18, 24, 47], [18, 21, 26, 66], [24, 26, 56, 99], [47, 66, 99, 99]],
    (0, 4),
    constant_values=99,
)
_COSINES = np.cos(np.pi / 8 * np.outer(np.arange(8), np.arange(8) + 0.5))
_DCT = (_COSINES / np.linalg.norm(_COSINES, axis=1, keepdims=True)).astype(np.float32)
_BLOCK_DCT = np.kron(_DCT, _DCT)


def _quantize(planes: jax.Array, table: np.ndarray, quality: ArrayLike) -> jax.Array:
    steps = jnp.maximum(jnp.round(table.ravel() * (100 - quality) / 50), 1) / 255
    blocks = split_cells(planes, JPEG_BLOCK_SIZE).transpose(0, 2, 4, 1, 3)
    spectrum = jnp.dot(blocks.reshape(-1, 64), _BLOCK_DCT.T, precision="highest")
    decoded = jnp.dot(jnp.round(spectrum / steps) * steps, _BLOCK_DCT, precision="highest")
    return decoded.reshape(blocks.shape).transpose(0, 3, 1, 4, 2).reshape(planes.shape)


def simulate_jpeg(image: jax.Array, quality: ArrayLike, subsample: ArrayLike) -> jax.Array:
    """Encodes and decodes one image.

    Args:
        image: (H, W, 3), in [0, 1].
        quality: from 50 to 100, on libjpeg's scale.
        subsample: 4:2:0 if true, and otherwise 4:4:4.

    Returns:
        (H, W, 3), neither rounded nor clipped.
    """
    height, width, _ = image.shape
    ycbcr = to_ycbcr(pad_to_multiple(image, 16))
    luma = _quantize(ycbcr[..., :1] - 128 / 255, _LUMA_TABLE, quality) + 128 / 255
    full = _quantize(ycbcr[..., 1:], _CHROMA_TABLE, quality)
    half = _quantize(average_pool(ycbcr[..., 1:], 2), _CHROMA_TABLE, quality)
    chroma = jnp.where(
        subsample, filter_separable(upsample_nearest(half, 2), (0.25, 0.5, 0.25)), full
    )
    return from_ycbcr(jnp.concatenate([luma, chroma], -1))[:height, :width]


def match_chroma_subsampling(target: jax.Array, is_subsampled: jax.Array) -> jax.Array:
    """Blurs the chroma of `target` as 4:2:0 subsampling blurred that of its noisy image."""
    return jnp.where(is_subsampled, blur_chroma(target, 1, 2), target)
