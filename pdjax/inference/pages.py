"""Denoising of the decoded pages of a file, with their colour spaces and extra channels."""

import collections
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from pdjax.image_io.color_profiles import select_working_space
from pdjax.image_io.image_page import ImagePage
from pdjax.inference.denoiser import Denoiser
from pdjax.inference.tiled_pass import ProgressCallback
from pdjax.inference.transparency import hide_transparent_pixels
from pdjax.models.texture.noise_profile import NoiseProfile
from pdjax.ops.working_space import WorkingSpace
from pdjax.tiling.arrays import get_full_scale
from pdjax.tiling.tiles import Region

_MAX_SAMPLED_PAGES = 16


class _Measurement(NamedTuple):
    """The channels of a page that are denoised together. Inks are inverted to resemble light."""

    channels: slice
    is_ink: bool = False
    uses_color_profile: bool = False

    def select_space(self, page: ImagePage) -> WorkingSpace | None:
        return select_working_space(page) if self.uses_color_profile else None


def _has_independent_channels(page: ImagePage, denoiser: Denoiser) -> bool:
    is_declared = page.encoding.get("has_independent_channels") and page.extra_samples
    return denoiser.independent_channels or bool(is_declared)


def _list_measurements(page: ImagePage, denoiser: Denoiser) -> list[_Measurement]:
    if _has_independent_channels(page, denoiser):
        return [_Measurement(slice(i, i + 1)) for i in range(page.pixels.shape[-1])]
    if page.color_count == 4:  # C, M and Y resemble an RGB image, and K a gray one.
        return [_Measurement(slice(0, 3), is_ink=True), _Measurement(slice(3, 4), is_ink=True)]
    return [_Measurement(slice(0, page.color_count), uses_color_profile=True)]


def _get_alpha(page: ImagePage, denoiser: Denoiser) -> np.ndarray | None:
    return None if _has_independent_channels(page, denoiser) else page.alpha


def _get_pixel_type(page: ImagePage) -> Hashable:
    """Pages can share a noise profile if this value is equal."""
    return page.pixels.dtype, page.color_count, page.pixels.shape[-1]


def _estimate_profile(
    pages: Sequence[ImagePage], indices: Sequence[int], denoiser: Denoiser, measurement_index: int
) -> NoiseProfile:
    """Uses evenly spaced ones of the pages `indices` that have the first one's pixel type."""
    first, count = pages[indices[0]], min(len(indices), _MAX_SAMPLED_PAGES)
    measurement = _list_measurements(first, denoiser)[measurement_index]

    def get_light_values(page: ImagePage) -> np.ndarray:
        colors = page.pixels[..., measurement.channels]
        return get_full_scale(colors.dtype) - colors if measurement.is_ink else colors

    sampled = (pages[indices[i * len(indices) // count]] for i in range(count))
    matching = (page for page in sampled if _get_pixel_type(page) == _get_pixel_type(first))
    images = ((get_light_values(page), _get_alpha(page, denoiser)) for page in matching)
    return denoiser.estimate_noise_profile(images, measurement.select_space(first))


class StackProfiles:
    """The noise profile of each channel of a file, shared over its slices and time points."""

    def __init__(self, pages: Sequence[ImagePage], denoiser: Denoiser) -> None:
        self._pages, self._denoiser = pages, denoiser
        self._get_channel = getattr(pages, "get_channel", lambda index: 0)
        self._indices: dict[Hashable, list[int]] = collections.defaultdict(list)
        for index in range(len(pages)):
            self._indices[self._get_channel(index)].append(index)
        self._profiles: dict[Hashable, NoiseProfile] = {}
        self._pixel_types: dict[Hashable, Hashable] = {}

    def estimate_profile(self, page_index: int, measurement_index: int = 0) -> NoiseProfile:
        """Returns the profile of the channel that a page belongs to."""
        channel = self._get_channel(page_index)
        if (key := (channel, measurement_index)) not in self._profiles:
            arguments = self._pages, self._indices[channel], self._denoiser, measurement_index
            self._profiles[key] = _estimate_profile(*arguments)
        return self._profiles[key]

    def get_shared_profile(
        self, page: ImagePage, page_index: int, measurement_index: int
    ) -> NoiseProfile | None:
        """Returns None if `page` has to use its own estimate. Pages come in order."""
        channel, pixel_type = self._get_channel(page_index), _get_pixel_type(page)
        is_matching = self._pixel_types.setdefault(channel, pixel_type) == pixel_type
        is_needed = self._denoiser.estimates_noise_profile and not self._denoiser.is_disabled
        if is_matching and is_needed and len(self._indices[channel]) > 1:
            return self.estimate_profile(page_index, measurement_index)
        return None


def estimate_file_profile(pages: Sequence[ImagePage], denoiser: Denoiser) -> NoiseProfile:
    """Estimates the profile of a file's first channel."""
    return StackProfiles(pages, denoiser).estimate_profile(0)


def denoise_page(
    page: ImagePage,
    denoiser: Denoiser,
    region: Region,
    on_progress: ProgressCallback,
    get_profile: Callable[[int], NoiseProfile | None],
) -> bool:
    """Denoises `page` in place, and returns whether any noise was found.

    `get_profile` maps the index of a group of channels to its shared profile, if it has one.
    """
    alpha, measurements, has_noise = (
        _get_alpha(page, denoiser),
        _list_measurements(page, denoiser),
        False,
    )
    for index, measurement in enumerate(measurements):
        colors = page.pixels[..., measurement.channels]
        white, profile = get_full_scale(colors.dtype), get_profile(index)
        with hide_transparent_pixels(colors, alpha) as is_hidden:
            if measurement.is_ink:
                np.subtract(white, colors, out=colors)
            has_noise |= denoiser.denoise_in_place(
                colors,
                measurement.select_space(page),
                region,
                lambda fraction: on_progress(fraction / len(measurements)),
                profile,
                is_hidden,
            )
            if measurement.is_ink:
                np.subtract(white, colors, out=colors)
    if has_noise and alpha is not None and 1 in page.extra_samples:
        # Premultiplied colour is at most alpha.
        np.minimum(page.colors, alpha[..., None], out=page.colors)
    return has_noise
