"""Winograd's F(4, 3) for zero-padded 3 x 3 convolutions, arranged for XLA's CPU backend.

Along one axis, four outputs come from six inputs with six products instead of twelve. Along both
axes that is a quarter of the products, but the transforms move more data. They pay only for wide
layers, and only while the data stays in the cache, so large inputs run in strips of rows.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from pdjax.ops.fusion import materialize

_INPUT_TRANSFORM = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ],
    np.float32,
)
_KERNEL_TRANSFORM = np.array(
    [
        [1 / 4, 0, 0],
        [-1 / 6, -1 / 6, -1 / 6],
        [-1 / 6, 1 / 6, -1 / 6],
        [1 / 24, 1 / 12, 1 / 6],
        [1 / 24, -1 / 12, 1 / 6],
        [0, 0, 1],
    ],
    np.float32,
)
_TILE_KERNEL_TRANSFORM = np.einsum("ki,lj->lkij", _KERNEL_TRANSFORM, _KERNEL_TRANSFORM)
# Row i has the weights of product i in the four outputs.
_OUTPUT_TRANSFORM = np.array(
    [[1, 0, 0, 0], [1, 1, 1, 1], [1, -1, 1, -1], [1, 2, 4, 8], [1, -2, 4, -8], [0, 0, 0, 1]],
    np.float32,
)
_GROUP_SIZE = 4
_STRIP_ELEMENTS = 2**19
_MAX_UNDIVIDED_ELEMENTS = 2**20


def convolve_direct(
    x: jax.Array, kernel: jax.Array, padding: str = "SAME", precision: str | None = None
) -> jax.Array:
    """Applies XLA's convolution to NHWC `x` and an HWIO `kernel`."""
    layout = "NHWC", "HWIO", "NHWC"
    return lax.conv_general_dilated(
        x, kernel, (1, 1), padding, dimension_numbers=layout, precision=precision
    )


def _combine(weights: np.ndarray, parts: Sequence[jax.Array]) -> jax.Array:
    """Returns the weighted sum. With its weights hidden, XLA compiles it once for all of them."""
    hidden_weights = materialize(lax.optimization_barrier(weights))
    first, *rest = (hidden_weights[i] * part for i, part in enumerate(parts))
    return sum(rest, first)


def _transform_groups(matrix: np.ndarray, x: jax.Array, axis: int) -> list[jax.Array]:
    """Multiplies by `matrix` the windows along `axis` that start every four positions."""
    size, length = matrix.shape[1], x.shape[axis]
    parts = [lax.slice_in_dim(x, i, length - size + i + 1, _GROUP_SIZE, axis) for i in range(size)]
    return [_combine(row[row != 0], [*itertools.compress(parts, row)]) for row in matrix]


def _transform_tiles(matrix: np.ndarray, x: jax.Array) -> list[jax.Array]:
    """Transforms (N, H, W, C) along both axes, giving six arrays (6, N, H / 4, W / 4, C)."""
    rows = materialize(jnp.stack(_transform_groups(matrix, x, 1)))
    return materialize(_transform_groups(matrix, rows, 3))


def _merge_products(products: Sequence[jax.Array], axis: int) -> jax.Array:
    """Computes four outputs from each six products, so that `axis` becomes four times as long."""
    # Broadcasting makes this one loop, which compiles fastest.
    weights = _OUTPUT_TRANSFORM.reshape(6, _GROUP_SIZE, *[1] * (products[0].ndim - axis - 1))
    first, *rest = (
        jnp.expand_dims(x, axis + 1) * w for x, w in zip(products, weights, strict=True)
    )
    return lax.collapse(materialize(sum(rest, first)), axis, axis + 2)


def _pad_to_groups(x: jax.Array, border: int, row_multiple: int = _GROUP_SIZE) -> jax.Array:
    """Pads H and W of (N, H, W, C) with zeros to whole groups, and then by `border` all round."""
    rows, columns = -x.shape[1] % row_multiple, -x.shape[2] % _GROUP_SIZE
    return jnp.pad(x, ((0, 0), (border, rows + border), (border, columns + border), (0, 0)))


def convolve_rows(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Convolves (N, H, W, C) with (3, 3, C, F), transforming the vertical axis only."""
    padded = jnp.pad(x, ((0, 0), (1, -x.shape[1] % _GROUP_SIZE + 1), (0, 0), (0, 0)))
    rows = _transform_groups(_INPUT_TRANSFORM, padded, 1)
    taps = [_combine(weights, list(kernel[:, None])) for weights in _KERNEL_TRANSFORM]
    return _merge_products([*map(convolve_direct, rows, taps)], 1)[:, : x.shape[1]]


def _compute_stacked_height(height: int) -> int:
    """Adds enough rows that no group reads two images, which would share a NaN between them."""
    return height + 2 + -(height + 2) % _GROUP_SIZE


def _stack_images(images: jax.Array) -> jax.Array:
    """Joins (N, H, W, C) vertically, with rows of zeros between them, giving (1, H', W, C)."""
    if len(images) == 1:
        return images
    gap = _compute_stacked_height(images.shape[1]) - images.shape[1]
    return lax.collapse(jnp.pad(images, ((0, 0), (0, gap), (0, 0), (0, 0))), 0, 2)[None]


def _map_strips(function: Callable[..., jax.Array], x: jax.Array, *others: jax.Array) -> jax.Array:
    """Stacks `function` of each strip of `x` with a border of 1, and of `others` without one."""
    images, borders = (x, *others), [1] + [0] * len(others)
    if x.size <= _MAX_UNDIVIDED_ELEMENTS:
        return function(*map(_pad_to_groups, images, borders))[None]
    rows = _GROUP_SIZE * max(_STRIP_ELEMENTS // (_GROUP_SIZE * math.prod(x.shape[2:])), 1)
    pad = functools.partial(_pad_to_groups, row_multiple=rows)
    padded = materialize([*map(pad, map(_stack_images, images), borders)])

    def process_strip(top: jax.Array) -> jax.Array:
        read = functools.partial(lax.dynamic_slice_in_dim, axis=1, allow_negative_indices=False)
        return function(*(read(y, top, rows + 2 * b) for y, b in zip(padded, borders, strict=True)))

    def store_strip(index: jax.Array, results: jax.Array) -> jax.Array:
        return lax.dynamic_update_index_in_dim(results, process_strip(index * rows), index, 0)

    # The buffer of `lax.map` depends on nothing, so XLA would allocate those of all layers at once.
    count, shape = padded[0].shape[1] // rows, jax.eval_shape(process_strip, 0).shape
    return lax.fori_loop(0, count, store_strip, jnp.full((count, *shape), padded[0][0, 0, 0, 0]))


def convolve_tiles(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Convolves (N, H, W, C) with (3, 3, C, F), transforming both axes."""
    taps = [jnp.tensordot(matrix, kernel, 2) for matrix in _TILE_KERNEL_TRANSFORM]

    def convolve_strip(strip: jax.Array) -> jax.Array:
        multiply = functools.partial(jnp.einsum, "knhwc,kcf->knhwf")
        products = [*map(multiply, _transform_tiles(_INPUT_TRANSFORM, strip), taps)]
        return _merge_products(list(_merge_products(products, 3)), 1)

    (count, height, width, _), strips = x.shape, _map_strips(convolve_strip, x)
    result = lax.collapse(strips, 0, 3)[None] if len(strips) > 1 else strips[0]
    if len(result) != count:
        period = _compute_stacked_height(height)
        result = result[0, : count * period].reshape(count, period, *result.shape[2:])
    return result[:, :height, :width]


def compute_kernel_gradient(x: jax.Array, cotangent: jax.Array) -> jax.Array:
    """Returns the gradient, (3, 3, C, F), of the kernel that maps `x` to (N, H, W, F)."""

    def correlate_strip(strip: jax.Array, cotangent_strip: jax.Array) -> jax.Array:
        inputs = _transform_tiles(_INPUT_TRANSFORM, strip)
        outputs = _transform_tiles(_OUTPUT_TRANSFORM, cotangent_strip)
        multiply = functools.partial(jnp.einsum, "knhwc,knhwf->kcf")
        return jnp.stack([*map(multiply, inputs, outputs)])

    products = _map_strips(correlate_strip, x, cotangent).sum(0)
    return jnp.einsum("lkij,lkcf->ijcf", _TILE_KERNEL_TRANSFORM, products)
