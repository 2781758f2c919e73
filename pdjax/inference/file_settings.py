"""The settings of `pdjax denoise` for files, and the choice of a model for each."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np

from pdjax.errors import InputError
from pdjax.image_io.image_page import MAX_MEGAPIXELS
from pdjax.inference.denoiser import Denoiser
from pdjax.tiling.tiles import Region


class Crop(NamedTuple):
    """A rectangle in the upright image."""

    left: int
    top: int
    width: int
    height: int

    def to_region(self, shape: tuple[int, ...]) -> Region:
        """Returns the slices, or raises InputError if they exceed an image of `shape`."""
        height, width = shape[:2]
        if self.left + self.width > width or self.top + self.height > height:
            raise InputError(f"the crop extends past the image, which is {width} x {height}")
        return np.s_[self.top : self.top + self.height, self.left : self.left + self.width]


@dataclasses.dataclass(frozen=True)
class FileSettings:
    """The options of `pdjax denoise` that concern files."""

    crop: Crop | None = None
    compare: bool = False
    quality: int | None = None
    strip_metadata: bool = False
    overwrite: bool = False
    max_megapixels: float = MAX_MEGAPIXELS


class FileDenoisers:
    """Without a `model`, raw samples get `sensor`, and images get `photo`."""

    def __init__(self, model: str | None, **options: Any) -> None:
        self._model, self._options = model, options
        self.for_images = Denoiser(model or "photo", **options)

    @functools.cached_property
    def for_mosaics(self) -> Denoiser:
        """The denoiser of raw samples."""
        return self.for_images if self._model else Denoiser("sensor", **self._options)

    @property
    def prefers_mosaics(self) -> bool:
        """False if the user's model or noise level is one for developed images."""
        has_image_model = self._model and not self.for_images.model.reads_mosaics
        return not (has_image_model or self.for_images.has_known_noise)
