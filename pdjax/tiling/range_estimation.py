"""The choice of a `RangeTransform` from a sample of an image."""

import dataclasses

import numpy as np

from pdjax.ops.range_transform import RangeTransform
from pdjax.ops.working_space import WorkingSpace
from pdjax.tiling.arrays import to_float

_MAX_SAMPLED_BLOCKS = 100
# Data of 14 bits or fewer in a 16-bit container stays below this.
_MAX_LOW_RANGE_VALUE = 0.26
# Models cannot distinguish weaker noise from 8-bit rounding.
_MIN_VISIBLE_SIGMA = 0.75 / 255
_MAX_NORMALIZED_SIGMA = 16 / 255
_MIN_GAIN_FOR_PEDESTAL = 4
_BULK_QUANTILES = (0.001, 0.9)
# The distance from black to the lowest values, and to the knee, in units of the bulk's range.
_BLACK_MARGIN = 0.2
_KNEE_POSITION = 2


def is_8_bit(pixels: np.ndarray) -> bool:
    """Returns whether floats on a scale of 0 to 1 are all multiples of 1 / 255."""
    levels = pixels * 255
    return bool(np.abs(levels - np.rint(levels)).max() < 1e-3)


def estimate_range_transform(blocks: np.ndarray) -> RangeTransform | None:
    """Chooses a stretch for low-range data, and for linear data with a pedestal.

    Args:
        blocks: floats on a scale of 0 to 1, (B, H, W, C).

    Returns:
        None if the data needs no stretch.
    """
    sample = blocks[:: -(-len(blocks) // _MAX_SAMPLED_BLOCKS)]
    # Constant blocks are borders or masks, and would pass for the bottom of the range.
    sample = sample[np.ptp(sample, axis=(1, 2)).any(-1)]
    if not len(sample):
        return None
    peak, sigma = float(blocks.max()), float(np.median(np.abs(np.diff(sample, axis=2))))
    is_low_range = peak <= _MAX_LOW_RANGE_VALUE
    if not is_low_range and sigma >= _MIN_VISIBLE_SIGMA:
        return None
    low, high = np.quantile(sample, _BULK_QUANTILES).tolist()
    bulk_range = high - low or peak - low
    if bulk_range <= 0:
        return None
    black = max(low - _BLACK_MARGIN * bulk_range, min(float(sample.min()), 0))
    knee = _KNEE_POSITION * bulk_range
    span = np.arcsinh((peak - black) / knee)
    if not is_low_range and knee * span > 1 / _MIN_GAIN_FOR_PEDESTAL:
        return None
    # Raising white limits the gain, for data whose range is mostly noise.
    span = max(span, sigma / _MAX_NORMALIZED_SIGMA / knee)
    white = black + knee * np.sinh(min(span, 30))
    return RangeTransform(np.float32(black), np.float32(white), np.float32(knee))


@dataclasses.dataclass(frozen=True)
class RangeStatistic:
    """The stretch that an image needs, or None.

    Attributes:
        max_8_bit_count: 8-bit data is stretched only if it stays below this level, as counts do.
    """

    max_8_bit_count: int = 0

    def select_transform(
        self, blocks: np.ndarray, space: WorkingSpace | None
    ) -> RangeTransform | None:
        """Applies `estimate_range_transform` to stored `blocks`, unless they are a photograph."""
        if blocks.dtype == np.uint8 and blocks.max() >= self.max_8_bit_count:
            return None
        sample = to_float(blocks)
        if is_8_bit(sample) and 255 * sample.max() >= self.max_8_bit_count:
            return None
        return estimate_range_transform(
            sample if space is None else np.asarray(space.apply(sample))
        )
