"""The affine map that brings samples in any units into [0, 1]."""

import math
from typing import NamedTuple

import numpy as np

from pdjax.errors import InputError
from pdjax.ops.range_transform import RangeTransform
from pdjax.tiling import arrays

# A narrower range of floats is not on a scale of 0 to 1, and float32 may not resolve it.
_MIN_UNIT_RANGE = 2e-3
_MAX_UNIT_OVERSHOOT = 3
# The distance from 0 to the minimum, in units of the range, if the minimum is no black level.
_BLACK_MARGIN = 0.05
# With a knee this many ranges away, a `RangeTransform` is linear.
_LINEAR_KNEE_RATIO = 1e3


class ValueRange(NamedTuple):
    """A model reads `(stored - offset) / scale`."""

    offset: float
    scale: float

    def normalize(self, stored: np.ndarray) -> np.ndarray:
        """Returns contiguous float32."""
        return ((stored.astype(np.float64) - self.offset) / self.scale).astype(
            np.float32, order="C"
        )

    def invert(self) -> "ValueRange":
        """Returns the inverse map."""
        return ValueRange(-self.offset / self.scale, 1 / self.scale)

    def convert_transform(self, transform: RangeTransform | None) -> RangeTransform:
        """Returns what does to normalised values what `transform` does to stored ones."""
        black, white, knee = (
            map(np.float64, vars(transform).values()) if transform else (0, 1, _LINEAR_KNEE_RATIO)
        )
        bounds = ((np.float64(value) - self.offset) / self.scale for value in (black, white))
        return RangeTransform(next(bounds), next(bounds), np.float64(knee) / self.scale)


def select_value_range(colors: np.ndarray, rescales_overshoot: bool) -> ValueRange | None:
    """Returns the map for (..., W, C), or None if a model can read the samples as they are.

    Args:
        colors: of any integer or float dtype.
        rescales_overshoot: whether floats that leave [0, 1] only by their noise need a map too.
    """
    if arrays.is_display_integer(colors.dtype):
        return None
    low, high = float(colors.min()), float(colors.max())
    if not math.isfinite(high - low):
        raise InputError("the image contains NaN or infinite values")
    extent = high - low
    is_near_unit = colors.dtype.kind not in "iu" and low < 1 and extent > _MIN_UNIT_RANGE
    if colors.dtype.kind not in "iu":
        if low >= 0 and high <= 1 and (is_near_unit or not extent or not rescales_overshoot):
            return None
        if not rescales_overshoot and arrays.is_overshoot_noise(colors, low, high):
            return None
    if is_near_unit and low > -_MAX_UNIT_OVERSHOOT:
        high = max(high, 1)
    margin = _BLACK_MARGIN * extent
    offset = 0 if 0 <= low <= extent else low - min(abs(low), margin)
    return ValueRange(offset, high - offset or 1)
