"""Denoising of the decoded pages of a file, with their colour spaces and extra channels."""

import collections
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from pdjax.image_io.color_profiles import select_working_space
from pdjax.image_io.image_page import ImagePage
from pdjax.inference.denoiser import Denoiser
from pdjax.inference.profiles import sample_images
from pdjax.inference.tiled_pass import ProgressCallback
from pdjax.inference.transparency import hide_transparent_pixels
from pdjax.models.texture.noise_profile import NoiseProfile
from pdjax.ops.working_space import WorkingSpace
from pdjax.tiling.arrays import get_full_scale
from pdjax.tiling.tiles import Region

_MAX_SAMPLED_PAGES = 16


class Measurement(NamedTuple):
    """The channels of a page that are denoised together.

    Attributes:
        is_ink: they are inverted to resemble light.
        is_color: the page's colour profile and alpha apply to them.
        profile: their noise, if several pages share it.
    """

    channels: slice
    is_ink: bool = False
    is_color: bool = True
    profile: NoiseProfile | None = None

    def select_space(self, page: ImagePage) -> WorkingSpace | None:
        return select_working_space(page) if self.is_color and not self.is_ink else None

    def get_alpha(self, page: ImagePage) -> np.ndarray | None:
        return page.alpha if self.is_color else None

    def estimate_profile(
        self, blocks: np.ndarray, first: ImagePage, denoiser: Denoiser
    ) -> NoiseProfile:
        """Returns the profile of this measurement's channels in `blocks`."""
        colors = blocks[..., self.channels]
        light = get_full_scale(colors.dtype) - colors if self.is_ink else colors
        return denoiser.estimate_noise_profile(light, self.select_space(first))


def _list_declared_measurements(page: ImagePage, denoiser: Denoiser) -> list[Measurement]:
    is_declared = page.encoding.get("has_independent_channels") and page.extra_samples
    if denoiser.independent_channels or is_declared:
        return [Measurement(slice(i, i + 1), is_color=False) for i in range(page.pixels.shape[-1])]
    if page.color_count == 4:  # C, M and Y resemble an RGB image, and K a gray one.
        return [Measurement(slice(0, 3), is_ink=True), Measurement(slice(3, 4), is_ink=True)]
    return [Measurement(slice(0, page.color_count))]


def _list_measurements(
    first: ImagePage, sample: Callable[[], np.ndarray], denoiser: Denoiser
) -> list[Measurement]:
    """Groups the channels of the pages that are like `first`, whose blocks `sample` returns."""
    measurements = _list_declared_measurements(first, denoiser)
    if len(measurements) > 1 or not measurements[0].is_color:
        return measurements
    space = measurements[0].select_space(first)
    return [*map(Measurement, denoiser.group_channels(first.color_count, sample, space))]


def _sample_blocks(
    first: ImagePage, pages: Iterable[ImagePage], denoiser: Denoiser, page_count: int = 1
) -> np.ndarray:
    """Samples all measurements of at most `page_count` `pages`, which are like `first`."""
    last = _list_declared_measurements(first, denoiser)[-1]
    images = ((page.pixels[..., : last.channels.stop], last.get_alpha(page)) for page in pages)
    return sample_images(images, page_count)


def _get_pixel_type(page: ImagePage) -> Hashable:
    """Pages can share a noise profile if this value is equal."""
    return page.pixels.dtype, page.color_count, page.pixels.shape[-1]


class StackMeasurements:
    """The measurements of each channel of a file, shared over its slices and time points."""

    def __init__(self, pages: Sequence[ImagePage], denoiser: Denoiser) -> None:
        self._pages, self._denoiser = pages, denoiser
        self._get_channel = getattr(pages, "get_channel", lambda index: 0)
        self._indices: dict[Hashable, list[int]] = collections.defaultdict(list)
        for index in range(len(pages)):
            self._indices[self._get_channel(index)].append(index)
        self._shared: dict[Hashable, tuple[Hashable, list[Measurement]]] = {}

    def sample_channel(self, first: ImagePage, page_index: int) -> np.ndarray:
        """Samples evenly spaced pages with the channel and the pixel type of `first`."""
        indices = self._indices[self._get_channel(page_index)]
        count = min(len(indices), _MAX_SAMPLED_PAGES)
        sampled = (self._pages[indices[i * len(indices) // count]] for i in range(count))
        pages = (page for page in sampled if _get_pixel_type(page) == _get_pixel_type(first))
        return _sample_blocks(first, pages, self._denoiser, count)

    def list_measurements(self, page: ImagePage, page_index: int) -> list[Measurement]:
        """Returns the measurements of `page`. Pages have to come in order."""
        channel, denoiser = self._get_channel(page_index), self._denoiser
        is_shared = denoiser.estimates_noise_profile and len(self._indices[channel]) > 1
        if is_shared and channel not in self._shared:
            blocks = self.sample_channel(page, page_index)
            measurements = [
                measurement._replace(profile=measurement.estimate_profile(blocks, page, denoiser))
                for measurement in _list_measurements(page, lambda: blocks, denoiser)
            ]
            self._shared[channel] = _get_pixel_type(page), measurements
        pixel_type, measurements = self._shared.get(channel, (None, []))
        if pixel_type == _get_pixel_type(page):
            return measurements
        return _list_measurements(page, lambda: _sample_blocks(page, [page], denoiser), denoiser)


def estimate_file_profile(pages: Sequence[ImagePage], denoiser: Denoiser) -> NoiseProfile:
    """Estimates the profile of a file's first channel."""
    measurement = _list_declared_measurements(first := pages[0], denoiser)[0]
    blocks = StackMeasurements(pages, denoiser).sample_channel(first, 0)
    return measurement.estimate_profile(blocks, first, denoiser)


def denoise_page(
    page: ImagePage,
    measurements: Sequence[Measurement],
    denoiser: Denoiser,
    region: Region,
    on_progress: ProgressCallback,
) -> bool:
    """Denoises `page` in place, and returns whether any noise was found."""
    alpha, has_noise = measurements[0].get_alpha(page), False
    for measurement in measurements:
        colors = page.pixels[..., measurement.channels]
        white = get_full_scale(colors.dtype)
        with hide_transparent_pixels(colors, alpha) as is_hidden:
            if measurement.is_ink:
                np.subtract(white, colors, out=colors)
            has_noise |= denoiser.denoise_in_place(
                colors,
                measurement.select_space(page),
                region,
                lambda fraction: on_progress(fraction / len(measurements)),
                measurement.profile,
                is_hidden,
            )
            if measurement.is_ink:
                np.subtract(white, colors, out=colors)
    if has_noise and alpha is not None and 1 in page.extra_samples:
        # Premultiplied colour is at most alpha.
        np.minimum(page.colors, alpha[..., None], out=page.colors)
    return has_noise
