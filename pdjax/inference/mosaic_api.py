"""The NumPy interface for a sensor's samples: `denoise_mosaic`."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pdjax.errors import InputError
from pdjax.inference.denoiser import Denoiser
from pdjax.inference.mosaic import Sensor, denoise_samples
from pdjax.ops.local_means import round_with_dither
from pdjax.ops.validation import is_traced
from pdjax.serialization.loading import ModelSource

_MAX_PATTERN_SIZE = 12


def _parse_pattern(pattern: str | ArrayLike) -> np.ndarray:
    if isinstance(pattern, str):
        size = math.isqrt(len(pattern))
        colors = np.array(["RGB".find(letter) for letter in pattern.upper()])
        colors = colors.reshape(size, size) if size**2 == len(pattern) else colors
    else:
        colors = np.where(np.equal(pattern, 3), 1, pattern)  # LibRaw's second green.
    if colors.ndim != 2 or set(colors.flat) != {0, 1, 2}:
        raise InputError(
            'pattern must be a square such as "RGGB", or a 2-D array of 0 (red), 1 or 3 (green) '
            f"and 2 (blue), not {pattern!r}"
        )
    if math.lcm(*colors.shape) > _MAX_PATTERN_SIZE:
        raise InputError(
            f"pattern of shape {colors.shape} must repeat within {_MAX_PATTERN_SIZE} photosites"
        )
    return colors.astype(int)


def _arrange_black_level(black_level: ArrayLike, pattern: Any, colors: Any, count: int) -> Any:
    """Returns (rows, columns, samples) for one period."""
    levels = np.asarray(black_level, float)
    if levels.ndim == 0 or (colors is None and levels.shape == (count,)):
        return levels
    if colors is not None and levels.shape == colors.shape:
        return levels[..., None]
    if colors is not None and levels.shape == (4,):
        is_by_position = isinstance(pattern, str) and colors.size == 4
        return (levels.reshape(2, 2) if is_by_position else levels[np.asarray(pattern)])[..., None]
    raise InputError(f"black_level of shape {levels.shape} does not fit the pattern")


def denoise_mosaic(
    mosaic: ArrayLike,
    pattern: str | ArrayLike | None = None,
    model: ModelSource = "sensor",
    *,
    black_level: ArrayLike = 0,
    white_level: float | None = None,
    strength: float = 1.0,
    luma: float | None = None,
    chroma: float | None = None,
    texture: float | None = None,
) -> np.ndarray:
    """Denoises a sensor's linear samples, and estimates their noise itself.

    Values below the black level are kept, each colour's local mean is conserved, hot photosites
    are removed, and samples at the white level stay there.

    Args:
        mosaic: integers or floats, (H, W). Without a `pattern`, it may be linear RGB, (H, W, 3).
        pattern: the colours of the top left period: "RGGB", or an array of 0 (red), 1 or 3 (green)
            and 2 (blue), such as rawpy's `raw_pattern`. None means a monochrome sensor.
        model: anything that `load` takes.
        black_level: a scalar, or an array like `pattern`. Four values are in the order of a string
            `pattern`, or are indexed by an array, as rawpy's `black_level_per_channel` is.
        white_level: the value at which the sensor clips; by default, no sample is clipped.
        strength, luma, chroma, texture: as for `denoise`.

    Returns:
        An array of the shape and dtype of `mosaic`.

    >>> noisy = np.random.default_rng(0).poisson(100, (64, 64)) + 512
    >>> clean = denoise_mosaic(noisy, "RGGB", black_level=512, white_level=4095)
    >>> bool(clean.std() < noisy.std() / 3), round(clean.mean())
    (True, 612)
    """
    if is_traced(mosaic):
        raise InputError("denoise_mosaic runs outside jit")
    array, colors = np.asarray(mosaic), None if pattern is None else _parse_pattern(pattern)
    is_rgb = colors is None and array.shape[2:] == (3,)
    if not (array.ndim == 2 or is_rgb) or not array.size or array.dtype.kind not in "iuf":
        raise InputError(
            f"mosaic must be numbers of shape (H, W), not {array.dtype} of shape {array.shape}"
        )
    levels = _arrange_black_level(black_level, pattern, colors, 3 if is_rgb else 1)
    low, high = float(array.min()), float(array.max())
    if not math.isfinite(high - low):
        raise InputError("mosaic contains NaN or infinite values")
    if white_level is None:
        white_level = high + (max(high - levels.min(), high - low) or 1) + np.ptp(levels)
        white_level = max(white_level, levels.max() + (high - low or 1))
    if not (np.isfinite(levels).all() and levels.max() < white_level < math.inf):
        raise InputError(f"white_level={white_level} must be above black_level={black_level!r}")
    denoiser = Denoiser(model, strength=strength, luma=luma, chroma=chroma, texture=texture)
    sensor = Sensor(colors, levels, white_level)
    if array.dtype == np.uint16 or denoiser.is_disabled:
        denoise_samples(result := np.atleast_3d(array.copy()), sensor, denoiser)
        return result.reshape(array.shape)
    samples = np.atleast_3d(array.astype(np.float32))
    denoise_samples(samples, sensor, denoiser)
    if array.dtype.kind != "f":
        samples = round_with_dither(samples, array.dtype)
    return samples.reshape(array.shape).astype(array.dtype)
