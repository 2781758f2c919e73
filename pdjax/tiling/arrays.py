"""Validation of the NumPy arrays that users pass to `denoise`."""

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from pdjax.errors import InputError
from pdjax.ops.validation import MAX_CHANNELS, check_channels_last, check_pixel_range, is_traced

_TOLERATED_OVERSHOOT = 0.1
_MAX_OVERSHOOT = 3
_MAX_OVERSHOOT_SIGMAS = 8
_SAMPLED_ROW_COUNT = 64


def validate_host_images(image: ArrayLike, independent_channels: bool = False) -> np.ndarray:
    """Returns a view of `image` with shape (..., H, W, C), or raises InputError."""
    if is_traced(image):
        raise InputError("denoise runs outside jit; inside, call the model or pd_refine")
    array = np.asarray(image)
    if array.ndim < 2 or array.size == 0:
        raise InputError(f"image must have shape (H, W) or (..., H, W, C), not {array.shape}")
    if not (array.dtype.kind in "iuf" or array.dtype == jnp.bfloat16):
        raise InputError(f"the dtype must be an integer or a float, not {array.dtype}")
    array = np.atleast_3d(array)
    if independent_channels:
        return array
    check_channels_last(array.shape, "image")
    if array.shape[-1] > MAX_CHANNELS:
        raise InputError(
            f"the last axis must have 1 to {MAX_CHANNELS} channels, not {array.shape[-1]}; "
            "a batch of gray images is (N, H, W, 1)",
            "independent_channels",
        )
    return array


def is_overshoot_noise(colors: np.ndarray, minimum: float, maximum: float) -> bool:
    """Returns whether noise explains how far (H, W, C), with these extremes, leaves [0, 1]."""
    overshoot = max(maximum - 1, -minimum)
    if overshoot <= _TOLERATED_OVERSHOOT or overshoot > _MAX_OVERSHOOT:
        return overshoot <= _TOLERATED_OVERSHOOT
    # The median difference between neighbours approximates the sigma of white noise.
    rows = colors[:: len(colors) // _SAMPLED_ROW_COUNT + 1].astype(np.float32)
    sigma = np.median(np.abs(np.diff(rows, axis=1))) if rows.shape[1] > 1 else 0.1
    return bool(overshoot - _TOLERATED_OVERSHOOT <= _MAX_OVERSHOOT_SIGMAS * sigma)


def check_overshoot(colors: np.ndarray, name: str = "the image") -> None:
    """Raises InputError unless (H, W, C) is uint8, uint16, or floats on a scale of 0 to 1."""
    if is_display_integer(colors.dtype):
        return
    if colors.dtype.kind in "iu":
        raise InputError(f"{name} must be uint8, uint16 or floats in [0, 1], not {colors.dtype}")
    minimum, maximum = float(colors.min()), float(colors.max())
    check_pixel_range(minimum, maximum, name)
    if not is_overshoot_noise(colors, minimum, maximum):
        raise InputError(
            f"{name} ranges from {minimum:.3g} to {maximum:.3g}, further outside [0, 1] than its "
            "noise explains: scale or tone-map HDR values into [0, 1] first"
        )


def is_on_display_scale(pixels: np.ndarray) -> bool:
    """Returns whether (H, W, C) runs from black to the white of its dtype, apart from noise."""
    if pixels.dtype.kind in "iu":
        return is_display_integer(pixels.dtype)
    return is_overshoot_noise(pixels, float(pixels.min()), float(pixels.max()))


def is_display_integer(dtype: np.dtype) -> bool:
    """Returns whether `dtype` is uint8 or uint16, whose maximum is white."""
    return dtype.kind == "u" and dtype.itemsize <= 2


def is_gray(colors: np.ndarray) -> bool:
    """Returns whether all channels of (H, W, C) are equal."""
    return colors.shape[-1] == 1 or all((row == row[:, :1]).all() for row in colors)


def get_color_channels(pixels: np.ndarray) -> np.ndarray:
    """Returns a view of (..., C) without the alpha channel."""
    return pixels[..., : 3 if pixels.shape[-1] > 2 else 1]


def get_alpha(pixels: np.ndarray) -> np.ndarray | None:
    """Returns a view of the alpha channel of (..., C), or None if C is 1 or 3."""
    return None if pixels.shape[-1] % 2 else pixels[..., -1]


def get_full_scale(dtype: np.dtype) -> int:
    """Returns the value of white: 1 for any dtype that has no conventional range."""
    return int(np.iinfo(dtype).max) if is_display_integer(dtype) else 1


def to_float(pixels: np.ndarray) -> np.ndarray:
    """Converts to contiguous float32 on a scale of 0 to 1."""
    full_scale = np.float32(get_full_scale(pixels.dtype))
    return np.divide(pixels, full_scale, dtype=np.float32, order="C")
