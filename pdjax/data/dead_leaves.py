"""Generated clean images: dead leaves with shading, weaves, strokes and sand."""

import numpy as np
import pyvips

_OVERSAMPLING = 2
_LEAF_COUNT_RANGE = (20, 400)
_RADIUS_EXPONENT_RANGE = (0.3, 0.55)
_ROTATION_PROBABILITY = 0.7
_SHAPE_THRESHOLDS = (0.4, 0.85)  # Cumulative probabilities of ellipses and rectangles.
_SHADING_SIGMA = 0.15
_WEAVE_PROBABILITY = 0.2
_SAND_PROBABILITY = 0.12


def _sample_colors(rng: np.random.Generator, count: int) -> np.ndarray:
    """Returns `count` shades of a small palette."""
    palette = rng.random((rng.integers(2, 12), 3))
    gray = palette.mean(1, keepdims=True)
    palette = gray + (palette - gray) * rng.uniform(0, 1.6, (len(palette), 1))
    shades = rng.lognormal(0, rng.uniform(0.05, 0.5), (count, 1))
    return (palette[rng.integers(len(palette), size=count)] * shades).astype(np.float32)


def _draw_leaf(
    rng: np.random.Generator, canvas: np.ndarray, radius: float, color: np.ndarray
) -> None:
    row, column = rng.uniform(0, len(canvas), 2).tolist()
    rows, columns = (
        slice(max(int(center - radius), 0), min(int(center + radius) + 1, len(canvas)))
        for center in (row, column)
    )
    y = (np.arange(rows.start, rows.stop, dtype=np.float32)[:, None] - row) / radius
    x = (np.arange(columns.start, columns.stop, dtype=np.float32) - column) / radius
    angle = rng.uniform(0, np.pi) if rng.random() < _ROTATION_PROBABILITY else rng.normal(0, 0.03)
    cos, sin = float(np.cos(angle)), float(np.sin(angle))
    major, minor = x * cos + y * sin, y * cos - x * sin
    aspect_ratio, shape = max(rng.random() ** 2, 1.5 / radius), rng.random()
    if shape < _SHAPE_THRESHOLDS[0]:
        mask = major**2 + (minor / aspect_ratio) ** 2 < 1
    elif shape < _SHAPE_THRESHOLDS[1]:
        mask = (np.abs(major) < 0.7) & (np.abs(minor) < 0.7 * aspect_ratio)
    else:  # A curved stroke.
        mask = np.abs(np.hypot(major, minor * rng.uniform(1, 2)) - 0.8) < rng.uniform(0.03, 0.2)
    major, minor = major[mask], minor[mask]
    shade = 1 + rng.normal(0, _SHADING_SIGMA) * major + rng.normal(0, _SHADING_SIGMA) * minor
    if rng.random() < _WEAVE_PROBABILITY:
        frequency = radius / rng.uniform(1.2, 6)
        weave = np.sin(major * frequency) + rng.integers(2) * np.sin(minor * frequency)
        shade = shade * (1 + rng.uniform(0.02, 0.25) * weave)
    canvas[rows, columns][mask] = shade[:, None] * color


def _generate_sand(rng: np.random.Generator, size: int) -> np.ndarray:
    """Returns the shading of a rough surface: uniform like noise, but skewed and directional."""
    white = pyvips.Image.new_from_array(rng.standard_normal((size, size), np.float32))
    height = white.gaussblur(rng.uniform(0.4, 1) * _OVERSAMPLING, min_ampl=0.02).numpy()
    shading = height - rng.uniform(0.5, 1) * np.roll(height, _OVERSAMPLING, 0)
    shading /= shading.std()
    shading += rng.choice([-1, -1, 1]) * rng.uniform(0.08, 0.25) * (shading**2 - 1)
    return 1 + rng.uniform(0.05, 0.3) * shading[..., None]


def generate_dead_leaves(rng: np.random.Generator, size: int) -> np.ndarray:
    """Returns float32 RGB of shape (size, size, 3), in [0, 1]."""
    canvas_size = size * _OVERSAMPLING
    count = int(np.exp(rng.uniform(*np.log(_LEAF_COUNT_RANGE))))
    colors = _sample_colors(rng, count + 1)
    canvas = np.broadcast_to(colors[-1], (canvas_size, canvas_size, 3)).copy()
    radii = canvas_size / 3 * np.arange(1, count + 1) ** -rng.uniform(*_RADIUS_EXPONENT_RANGE)
    for radius, color in zip(radii.tolist(), colors, strict=False):
        _draw_leaf(rng, canvas, radius, color)
    if rng.random() < _SAND_PROBABILITY:
        canvas += (canvas.mean((0, 1)) - canvas) * min(rng.uniform(0, 1.5), 1)
        canvas *= _generate_sand(rng, canvas_size)
    image = pyvips.Image.new_from_array(canvas.astype(np.float32))
    return image.resize(1 / _OVERSAMPLING, kernel="cubic").numpy().clip(0, 1)
