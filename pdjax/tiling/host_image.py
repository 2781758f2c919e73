"""An image in host memory, of which only small windows are converted to float."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from pdjax.ops.working_space import WorkingSpace
from pdjax.tiling.arrays import get_full_scale
from pdjax.tiling.value_range import ValueRange
from pdjax.utils.prefetch import prefetch_map

_DOWNSCALE_STRIP_HEIGHT = 64
_DOWNSCALE_WORKER_COUNT = 4


def _reflect_indices(start: int, size: int, length: int) -> slice | np.ndarray:
    if start + size <= length:
        return slice(start, start + size)
    return np.pad(np.arange(length), (0, start + size - length), "reflect")[start:]


def to_unit_range(stored: jax.Array) -> jax.Array:
    """Converts stored pixels to float32 on a scale of 0 to 1, on the device."""
    return stored.astype(jnp.float32) / get_full_scale(stored.dtype)


def to_working_space(stored: jax.Array, space: WorkingSpace | None) -> jax.Array:
    """Converts stored pixels to the values that a model reads, on the device."""
    pixels = to_unit_range(stored)
    return pixels if space is None else space.apply(pixels).clip(0, 1)


@dataclasses.dataclass(frozen=True)
class HostImage:
    """An image with the settings for processing it.

    Attributes:
        pixels: (H, W, C), integers or floats.
        tile_size: None selects the backend's default.
        space: the working space in which models read the pixels; None means their own.
        is_hidden: (H, W), true for pixels that whole-image statistics should ignore.
        value_range: applied to each window, if `pixels` are not on the scale of their dtype.
    """

    pixels: np.ndarray
    tile_size: int | None = None
    space: WorkingSpace | None = None
    is_hidden: np.ndarray | None = None
    value_range: ValueRange | None = None

    def get_sub_image(self, top: int, left: int, stride: int) -> "HostImage":
        """Returns every `stride`-th row and column, from (`top`, `left`)."""
        pixels = self.pixels[top::stride, left::stride]
        return dataclasses.replace(self, pixels=pixels, is_hidden=None)

    def read_window(self, top: int, left: int, height: int, width: int) -> np.ndarray:
        """Returns (height, width, C), reflected past the bottom and the right."""
        rows = _reflect_indices(top, height, self.pixels.shape[0])
        columns = _reflect_indices(left, width, self.pixels.shape[1])
        if isinstance(rows, slice) or isinstance(columns, slice):
            window = self.pixels[rows, columns]
        else:
            window = self.pixels[np.ix_(rows, columns)]
        return self.convert_pixels(window)

    def convert_pixels(self, window: np.ndarray) -> np.ndarray:
        """Copies a part of `pixels`. uint8 and uint16 stay so, and all else becomes float32."""
        if self.value_range:
            return self.value_range.normalize(window)
        dtype = window.dtype.newbyteorder("=") if window.dtype.kind == "u" else np.dtype("f4")
        return np.array(window, dtype, order="C")

    def downscale(self, factor: int) -> np.ndarray:
        """Returns the float32 means of `factor` x `factor` cells."""
        height, width = (-(-length // factor) for length in self.pixels.shape[:2])
        dtype = np.uint16 if self.pixels.dtype == np.uint8 else np.float32
        divisor = np.float32(factor**2 * get_full_scale(self.pixels.dtype))

        def downscale_strip(top: int) -> np.ndarray:
            count = min(_DOWNSCALE_STRIP_HEIGHT, height - top)
            strip = self.read_window(top * factor, 0, count * factor, width * factor)
            rows = strip.reshape(count, factor, width, factor, -1).sum(1, dtype)
            # NumPy is slow along a short last axis, so each channel is summed separately.
            sums = [sum(rows[:, :, i, c] for i in range(factor)) for c in range(strip.shape[-1])]
            return np.stack(sums, -1) / divisor

        tops, workers = range(0, height, _DOWNSCALE_STRIP_HEIGHT), _DOWNSCALE_WORKER_COUNT
        strips = prefetch_map(downscale_strip, tops, buffer_size=workers, worker_count=workers)
        return np.concatenate([*strips])
