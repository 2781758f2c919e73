"""The pure functions, under jit, and the same computations in NumPy and OpenCV."""

import functools

import numpy as np

from benchmarks.images import Size, generate_float_batch
from benchmarks.timing import Workload

NAMES = ("add_awgn", "add_mixed_noise", "pixel_shuffle_down", "r_s", "weak_texture_map", "gd_err")


def prepare_pdjax(name: str, count: int, size: Size) -> Workload:
    import jax

    import pdjax
    from pdjax.pixel_shuffle.stride import compute_histogram_distances, compute_level_histogram

    def compute_changing_factor(*levels: jax.Array) -> jax.Array:
        """From given maps: the estimator's time would hide all else."""
        maps = (jax.numpy.tile(level, 2) for level in levels)
        return compute_histogram_distances(
            jax.numpy.stack([*map(compute_level_histogram, maps)], -3)
        )

    x = jax.device_put(generate_float_batch(count, size))
    y, key = x[:, ::-1], jax.random.key(0)
    function, *arguments = {
        "add_awgn": (pdjax.add_awgn, key, x, 0.1),
        "add_mixed_noise": (pdjax.add_mixed_noise, key, x, 0.1, 0.15),
        "pixel_shuffle_down": (functools.partial(pdjax.pixel_shuffle_down, stride=2), x),
        "r_s": (compute_changing_factor, x, y),
        "weak_texture_map": (pdjax.weak_texture_map, x),
        "gd_err": (pdjax.gd_err, x, y),
    }[name]
    compiled = jax.jit(function)
    return lambda: compiled(*arguments).block_until_ready()


def prepare_baseline(name: str, count: int, size: Size) -> Workload:
    import cv2

    x, rng = generate_float_batch(count, size), np.random.default_rng(0)
    y = x[:, ::-1].copy()

    def add_awgn() -> np.ndarray:
        return (x + 0.1 * rng.standard_normal(x.shape, np.float32)).clip(0, 1)

    def add_mixed_noise() -> np.ndarray:
        sites, values = rng.random((2, *x.shape), np.float32)
        return np.where(sites < 0.15, values, add_awgn())

    def shuffle_pixels() -> np.ndarray:
        cells = x.reshape(count, size[0] // 2, 2, size[1] // 2, 2, 3)
        return cells.transpose(0, 2, 1, 4, 3, 5).reshape(x.shape)

    def compute_sobel(image: np.ndarray) -> np.ndarray:
        gray, border = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.BORDER_REPLICATE
        return cv2.magnitude(
            *(cv2.Sobel(gray, -1, *order, borderType=border) for order in ((1, 0), (0, 1)))
        )

    def compute_distance(first: np.ndarray, second: np.ndarray, bins: int, top: float) -> float:
        a, b = (np.histogram(z, bins, (0, top))[0] / z.size for z in (first, second))
        return np.square(a - b).sum()

    pairs = list(zip(x, y, strict=True))
    return {
        "add_awgn": add_awgn,
        "add_mixed_noise": add_mixed_noise,
        "pixel_shuffle_down": shuffle_pixels,
        "r_s": lambda: [
            np.mean([compute_distance(a[..., c], b[..., c], 10, 1) for c in range(3)])
            for a, b in pairs
        ],
        "weak_texture_map": lambda: [1 - np.minimum(compute_sobel(image) / 0.2, 1) for image in x],
        "gd_err": lambda: [
            compute_distance(compute_sobel(a), compute_sobel(b), 100, 4) for a, b in pairs
        ],
    }[name]
