"""Generated clean images of point sources: stars, and fluorescent spots under a microscope."""

import numpy as np
import pyvips

_BACKGROUND_RANGE = (0.02, 0.4)
_NEBULA_GRID_SIZE = 6
_DENSITY_RANGE = (2e-4, 5e-3)
_PSF_SIGMA_RANGE = (0.25, 1.6)
_SPOT_SIGMA_RANGE, _SPOT_PROBABILITY = (1.5, 5), 0.15
_PEAK_RANGE = (0.05, 1.5)
_TINT_RANGE, _TINT_PROBABILITY = (0.55, 1), 0.5


def generate_star_field(rng: np.random.Generator, size: int) -> np.ndarray:
    """Returns float32 RGB of shape (size, size, 3), in [0, 1]."""

    def sample_log_uniform(interval: tuple[float, float], *shape: int) -> np.ndarray:
        return np.exp(rng.uniform(np.log(interval[0]), np.log(interval[1]), shape))

    def sample_tints(*shape: int) -> np.ndarray:
        return rng.uniform(*_TINT_RANGE, (*shape, 3)) ** (rng.random() < _TINT_PROBABILITY)

    nebula = rng.lognormal(0, 0.6 * rng.random() ** 2, (_NEBULA_GRID_SIZE, _NEBULA_GRID_SIZE, 1))
    grid = np.float32(nebula * sample_log_uniform(_BACKGROUND_RANGE) * sample_tints())
    background = pyvips.Image.new_from_array(grid).resize(size / _NEBULA_GRID_SIZE).numpy()

    has_spots = rng.random() < _SPOT_PROBABILITY
    sigma = float(sample_log_uniform(_SPOT_SIGMA_RANGE if has_spots else _PSF_SIGMA_RANGE))
    count = int(size**2 * sample_log_uniform(_DENSITY_RANGE) / max(sigma, 1)) + 1
    radius = int(4 * sigma) + 1
    offsets = np.arange(-radius, radius + 1)
    subpixel = rng.uniform(-0.5, 0.5, (2, count, 1)) * rng.integers(2)
    vertical, horizontal = np.exp(-0.5 * ((offsets - subpixel) / sigma) ** 2)
    peaks = sample_log_uniform(_PEAK_RANGE, count, 1) * sample_tints(count)
    stars = np.einsum("nh,nw,nc->nhwc", vertical, horizontal, peaks)
    rows, columns = (rng.integers(size, size=(2, count, 1)) + offsets) % size
    image = background[:size, :size].copy()
    np.add.at(image, (rows[:, :, None], columns[:, None]), stars.astype(np.float32))
    return image.clip(0, 1)
