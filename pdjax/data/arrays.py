"""Validation of in-memory data sets."""

from typing import Any

import numpy as np

from pdjax.errors import InputError
from pdjax.tiling.arrays import check_overshoot, get_color_channels, validate_host_images


def is_array(value: Any) -> bool:
    """Returns whether `value` is a NumPy or JAX array."""
    return hasattr(value, "shape")


def is_array_pair(value: Any) -> bool:
    """Returns whether `value` is a (noisy, clean) tuple."""
    return isinstance(value, tuple) and len(value) == 2 and all(map(is_array, value))


def _split_batch(array: Any) -> list[np.ndarray]:
    images = validate_host_images(array)
    result = list(get_color_channels(images.reshape(-1, *images.shape[-3:])))
    for image in result:
        check_overshoot(image)
    return result


def collect_arrays(data: Any) -> list[tuple[np.ndarray, ...]]:
    """Flattens a list of clean images, or of (noisy, clean) tuples. Any of them may be a batch.

    Returns:
        For each image, a tuple (clean,) or (noisy, clean) of (H, W, 1 or 3) arrays.
    """
    items: list[tuple[np.ndarray, ...]] = []
    for entry in [data] if is_array(data) or is_array_pair(data) else data:
        if not (is_array(entry) or is_array_pair(entry)):
            raise InputError(f"expected an array or a (noisy, clean) tuple, not {type(entry)}")
        arrays = (entry,) if is_array(entry) else entry
        if len({array.shape for array in arrays}) > 1:
            raise InputError(f"a pair has different shapes: {[array.shape for array in arrays]}")
        items += zip(*map(_split_batch, arrays), strict=True)
    if len(set(map(len, items))) != 1:
        raise InputError("a list of arrays must have either clean images or (noisy, clean) tuples")
    return items
