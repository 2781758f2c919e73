"""Noisy test images of any size, made without JAX."""

from pathlib import Path

import numpy as np
import scipy.ndimage
import skimage.data
import tifffile

Size = tuple[int, int]


def generate_noisy_image(size: Size) -> np.ndarray:
    """A tiled photograph with correlated noise, as uint8."""
    clean = skimage.data.coffee().astype(np.float32)
    white = np.random.default_rng(0).normal(0, 18, clean.shape)
    noisy = (clean + scipy.ndimage.gaussian_filter(white, (0.6, 0.6, 0.4))).clip(0, 255)
    padding = [
        (0, max(expected - actual, 0)) for expected, actual in zip(size, clean.shape, strict=False)
    ]
    tiled = np.pad(noisy.astype(np.uint8), [*padding, (0, 0)], "symmetric")
    return np.ascontiguousarray(tiled[: size[0], : size[1]])


def generate_float_batch(count: int, size: Size) -> np.ndarray:
    image = generate_noisy_image((count * size[0], size[1]))
    return image.reshape(count, *size, 3) / np.float32(255)


def generate_mosaic(size: Size) -> np.ndarray:
    """RGGB samples of `generate_noisy_image`, as uint16."""
    image = generate_noisy_image(size)
    mosaic = np.empty(size, np.uint16)
    for row, column in np.ndindex(2, 2):
        mosaic[row::2, column::2] = np.uint16(image[row::2, column::2, row + column]) ** 2
    return mosaic


def write_dng(path: Path, size: Size) -> None:
    """Writes a minimal Bayer DNG of `generate_mosaic`."""
    tags = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2)), (50706, "B", 4, (1, 4, 0, 0))]
    tifffile.imwrite(path, generate_mosaic(size), photometric="cfa", extratags=tags)
