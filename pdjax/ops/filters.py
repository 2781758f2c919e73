"""Spatial filters and resampling on (..., H, W, C), without argument validation."""

import functools
from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from pdjax.ops.color import from_ycbcr, to_ycbcr
from pdjax.ops.fusion import materialize
from pdjax.ops.validation import is_below

BorderMode = Literal["edge", "reflect"]


def pad_to_multiple(x: jax.Array, multiple: int) -> jax.Array:
    """Reflects the bottom and right edges until H and W are multiples of `multiple`."""
    rows, columns = -x.shape[-3] % multiple, -x.shape[-2] % multiple
    if rows == 0 and columns == 0:
        return x
    return jnp.pad(x, [(0, 0)] * (x.ndim - 3) + [(0, rows), (0, columns), (0, 0)], "reflect")


def pad_border(x: jax.Array, width: int, axes: Sequence[int], mode: BorderMode) -> jax.Array:
    """Equals `jnp.pad` on both ends of `axes`, but fills the border in place, which is faster."""
    axes = [axis % x.ndim for axis in axes]
    widths = [(width * (axis in axes),) * 2 for axis in range(x.ndim)]
    if any(is_below(x.shape[axis], width + 1) for axis in axes):
        return jnp.pad(x, widths, mode)
    padded = jnp.pad(x, widths)
    for axis in axes:
        end = width + x.shape[axis]
        for target, edge, start in ((0, width, width + 1), (end, end - 1, end - 1 - width)):
            if mode == "edge":
                border = lax.slice_in_dim(padded, edge, edge + 1, axis=axis).repeat(width, axis)
            else:
                border = jnp.flip(lax.slice_in_dim(padded, start, start + width, axis=axis), axis)
            padded = lax.dynamic_update_slice_in_dim(padded, materialize(border), target, axis)
    return padded


def split_cells(x: jax.Array, size: int) -> jax.Array:
    """Reshapes to (..., H / size, size, W / size, size, C)."""
    *batch, height, width, channels = x.shape
    return x.reshape(*batch, height // size, size, width // size, size, channels)


def average_pool(x: jax.Array, size: int) -> jax.Array:
    """Averages each `size` x `size` cell, giving (..., H / size, W / size, C)."""
    # With few channels, adding slices is several times as fast as XLA's reduction on a CPU.
    first, *rest = jnp.unstack(materialize(split_cells(x, size)), axis=-4)
    first, *rest = jnp.unstack(materialize(sum(rest, first)), axis=-2)
    return materialize(sum(rest, first) / size**2)


def compute_spatial_mean(x: jax.Array) -> jax.Array:
    """Averages H and W, giving (..., C). Whole rows vectorise better than a few channels."""
    rows = materialize(lax.collapse(x, x.ndim - 2))
    return materialize(rows.mean(-2)).reshape(*x.shape[:-3], *x.shape[-2:]).mean(-2)


def upsample_nearest(x: jax.Array, factor: int) -> jax.Array:
    """Repeats each pixel, giving (..., H * factor, W * factor, C)."""
    return x.repeat(factor, -3).repeat(factor, -2)


def space_to_depth(x: jax.Array, size: int = 2) -> jax.Array:
    """Rearranges to (..., H / size, W / size, size * size * C)."""
    cells = split_cells(x, size).swapaxes(-4, -3)
    return cells.reshape(*cells.shape[:-3], -1)


def depth_to_space(x: jax.Array, size: int = 2) -> jax.Array:
    """Inverts `space_to_depth`."""
    *batch, height, width, _ = x.shape
    cells = x.reshape(*batch, height, width, size, size, -1).swapaxes(-4, -3)
    return cells.reshape(*batch, height * size, width * size, -1)


def _shift_by_one(x: jax.Array, axis: int, offset: int) -> jax.Array:
    """Shifts by an `offset` of 1 or -1, repeating the edge. It fuses into its consumer's loop."""
    widths = [(offset, -offset, 0) if i == axis else (0, 0, 0) for i in range(x.ndim)]
    edge = 0 if offset > 0 else x.shape[axis] - 1
    is_edge = lax.broadcasted_iota(jnp.int32, x.shape, axis) == edge
    return jnp.where(is_edge, x, lax.pad(x, jnp.zeros((), x.dtype), widths))


def upsample_linear(x: jax.Array, factor: int) -> jax.Array:
    """Interpolates between the centres of cells of `factor` x `factor` pixels."""
    offsets = (jnp.arange(factor, dtype=x.dtype) + 0.5) / factor - 0.5
    for axis in (x.ndim - 2, x.ndim - 3):
        x, weights = materialize(x), offsets.reshape(-1, *[1] * (x.ndim - axis - 1))
        center, previous, following = (
            jnp.expand_dims(y, axis + 1)
            for y in (x, _shift_by_one(x, axis, 1), _shift_by_one(x, axis, -1))
        )
        neighbour = jnp.where(weights < 0, previous, following)
        x = lax.collapse(center + jnp.abs(weights) * (neighbour - center), axis, axis + 2)
    return x


def correlate_1d(
    x: jax.Array, taps: Sequence[float] | jax.Array, axis: int, mode: BorderMode = "edge"
) -> jax.Array:
    """Filters along `axis` with an odd number of `taps`; `mode` pads as in `jnp.pad`."""
    if len(taps) == 3 and mode == "edge":  # Without a padded copy, it compiles in half the time.
        x, axis = materialize(x), axis % x.ndim
        shifted = [_shift_by_one(x, axis, 1), x, _shift_by_one(x, axis, -1)]
    else:
        padded, length = pad_border(x, len(taps) // 2, (axis,), mode), x.shape[axis]
        shifted = [lax.slice_in_dim(padded, i, i + length, axis=axis) for i in range(len(taps))]
    first, *rest = (tap * part for tap, part in zip(taps, shifted, strict=True))
    return sum(rest, first)


def filter_separable(
    x: jax.Array, taps: Sequence[float] | jax.Array, mode: BorderMode = "edge"
) -> jax.Array:
    """Filters vertically and horizontally with the same `taps`."""
    return materialize(correlate_1d(correlate_1d(x, taps, -3, mode), taps, -2, mode))


def box_blur(x: jax.Array, size: int, mode: BorderMode = "edge") -> jax.Array:
    """Averages the `size` x `size` neighbourhood of each pixel."""
    return filter_separable(x, (1 / size,) * size, mode)


def compute_cell_means(cells: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the mean of each cell of `space_to_depth`, and that of the 3 x 3 cells around it."""
    first, *rest = jnp.split(cells, 4, -1)
    cell_mean = materialize(sum(rest, first) / 4)
    return cell_mean, box_blur(cell_mean, 3)


def gaussian_blur_axes(
    x: jax.Array, sigmas: Sequence[ArrayLike], radius: int, offsets: Any = (0, 0)
) -> jax.Array:
    """Blurs with a vertical and a horizontal Gaussian. A sigma or an offset may have shape (C,)."""
    for axis, sigma, offset in zip((-3, -2), sigmas, offsets, strict=True):
        positions = jnp.arange(-radius, radius + 1).reshape(-1, *[1] * jnp.ndim(sigma)) - offset
        x = correlate_1d(x, jax.nn.softmax(-0.5 * (positions / sigma) ** 2, 0), axis, "reflect")
    return materialize(x)


def gaussian_blur(x: jax.Array, sigma: ArrayLike, radius: int) -> jax.Array:
    """Blurs with a Gaussian of standard deviation `sigma`, truncated at `radius`."""
    return gaussian_blur_axes(x, (sigma, sigma), radius)


def blur_chroma(image: jax.Array, sigma: ArrayLike, radius: int) -> jax.Array:
    """Applies `gaussian_blur` to the chroma of an RGB image."""
    ycbcr = to_ycbcr(image)
    chroma = gaussian_blur(ycbcr[..., 1:], sigma, radius)
    return from_ycbcr(jnp.concatenate([ycbcr[..., :1], chroma], -1))


def _compute_median_of_three(a: jax.Array, b: jax.Array, c: jax.Array) -> jax.Array:
    return jnp.maximum(jnp.minimum(a, b), jnp.minimum(jnp.maximum(a, b), c))


def median_filter_3x3(x: jax.Array) -> jax.Array:
    """Computes the 3 x 3 median from the minimum, median and maximum of each column."""

    def slice_neighbours(y: jax.Array, axis: int) -> list[jax.Array]:
        return [lax.slice_in_dim(y, i, i + x.shape[axis], axis=axis) for i in range(3)]

    rows = slice_neighbours(pad_border(x, 1, (-3, -2), "reflect"), -3)
    lows, highs = (functools.reduce(select, rows) for select in (jnp.minimum, jnp.maximum))
    minima, medians, maxima = (
        slice_neighbours(materialize(y), -2) for y in (lows, _compute_median_of_three(*rows), highs)
    )
    return materialize(
        _compute_median_of_three(
            functools.reduce(jnp.maximum, minima),
            _compute_median_of_three(*medians),
            functools.reduce(jnp.minimum, maxima),
        )
    )
