"""Denoising of the decoded pages of a file, with their colour spaces and extra channels."""

from collections.abc import Sequence

import numpy as np

from pdjax.image_io.color_profiles import select_working_space
from pdjax.image_io.image_page import ImagePage
from pdjax.inference.denoiser import Denoiser
from pdjax.inference.tiled_pass import ProgressCallback
from pdjax.inference.transparency import hide_transparent_pixels
from pdjax.models.texture.noise_profile import NoiseProfile
from pdjax.tiling.arrays import get_full_scale
from pdjax.tiling.tiles import Region

_MAX_SAMPLED_PAGES = 16


def estimate_file_profile(pages: Sequence[ImagePage], denoiser: Denoiser) -> NoiseProfile:
    """Estimates one profile from evenly spaced pages that have the first page's pixel type."""
    first, count = pages[0], min(len(pages), _MAX_SAMPLED_PAGES)

    def get_light_values(page: ImagePage) -> np.ndarray:
        colors = page.colors[..., :3]
        return get_full_scale(colors.dtype) - colors if page.color_count == 4 else colors

    sampled = (pages[index * len(pages) // count] for index in range(count))
    matching = (page for page in sampled if get_pixel_type(page) == get_pixel_type(first))
    images = ((get_light_values(page), page.alpha) for page in matching)
    return denoiser.estimate_noise_profile(images, select_working_space(first))


def get_pixel_type(page: ImagePage) -> tuple[np.dtype, int]:
    """Pages can share a noise profile if this value is equal."""
    return page.pixels.dtype, page.color_count


def denoise_page(
    page: ImagePage,
    denoiser: Denoiser,
    region: Region,
    on_progress: ProgressCallback,
    noise_profile: NoiseProfile | None = None,
) -> bool:
    """Denoises the colour channels in place, and returns whether any noise was found."""
    colors, alpha = page.colors, page.alpha
    with hide_transparent_pixels(colors, alpha) as is_hidden:
        if page.color_count == 4:
            # After inversion, C, M and Y resemble an RGB image and K a gray one.
            white = get_full_scale(colors.dtype)
            np.subtract(white, colors, out=colors)
            has_noise = denoiser.denoise_in_place(
                colors[..., :3], None, region, on_progress, noise_profile, is_hidden
            )
            has_noise |= denoiser.denoise_in_place(
                colors[..., 3:], None, region, is_hidden=is_hidden
            )
            np.subtract(white, colors, out=colors)
        else:
            space = select_working_space(page)
            has_noise = denoiser.denoise_in_place(
                colors, space, region, on_progress, noise_profile, is_hidden
            )
    if has_noise and alpha is not None and 1 in page.extra_samples:
        np.minimum(colors, alpha[..., None], out=colors)  # Premultiplied colour is at most alpha.
    return has_noise
