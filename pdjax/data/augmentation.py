"""Augmentation of clean crops, on the host."""

import dataclasses
from typing import ClassVar

import numpy as np
import pyvips

from pdjax.noise.sampling import Probability

_MAX_UPSCALE = 3
_DOWNSCALE_RANGE = (0.5, 0.9)
_BLUR_SIGMA_RANGE = (0.6, 3)
_MAX_DARKENING = 5
_SATURATION_RANGE, _CONTRAST_RANGE = (0.5, 2), (0.4, 1.3)
_CHANNEL_PERMUTATION_PROBABILITY = 0.3
_COLOR_CAST_LOG_SIGMA = 0.25


def _jitter_colors(rng: np.random.Generator, crop: np.ndarray) -> np.ndarray:
    saturation, contrast = rng.uniform(*_SATURATION_RANGE), rng.uniform(*_CONTRAST_RANGE)
    matrix = contrast * (saturation * np.eye(3) + (1 - saturation) / 3)
    if rng.random() < _CHANNEL_PERMUTATION_PROBABILITY:
        matrix = matrix[:, rng.permutation(3)]
    cast = rng.lognormal(0, _COLOR_CAST_LOG_SIGMA, 3).astype(np.float32)
    return (crop @ matrix.astype(np.float32) + (1 - contrast) * crop.mean()) * cast


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """The probabilities of each change to a clean crop, besides flips and rotations.

    Attributes:
        upscale_probability: by up to 3, since photographs at full resolution are soft.
        downscale_probability: by up to 2, which also removes an image's own weak noise.
        blur_probability: of a Gaussian blur.
        darkening_probability: by a factor of up to 5.
        color_jitter_probability: of another saturation, contrast and colour cast.
    """

    kind: ClassVar[str] = "augment"
    upscale_probability: Probability = 0
    downscale_probability: Probability = 0
    blur_probability: Probability = 0
    darkening_probability: Probability = 0
    color_jitter_probability: Probability = 0

    def sample_zoom(self, rng: np.random.Generator) -> float:
        """Returns the factor by which to resize a crop."""
        choice = rng.random()
        if choice < self.upscale_probability:
            return _MAX_UPSCALE ** rng.random()
        return rng.uniform(*_DOWNSCALE_RANGE) if choice > 1 - self.downscale_probability else 1

    def apply(self, rng: np.random.Generator, crop: np.ndarray, zoom: float) -> np.ndarray:
        """Resizes the float32 RGB `crop` by `zoom`, and applies the other changes at random."""
        if zoom != 1:
            crop = pyvips.Image.new_from_array(crop).resize(zoom).numpy()
        if rng.random() < self.blur_probability:
            image = pyvips.Image.new_from_array(crop)
            crop = image.gaussblur(rng.uniform(*_BLUR_SIGMA_RANGE), min_ampl=0.02).numpy()
        if rng.random() < self.color_jitter_probability:
            crop = _jitter_colors(rng, crop)
        if rng.random() < self.darkening_probability:
            crop = crop * _MAX_DARKENING ** -rng.random()
        return crop
