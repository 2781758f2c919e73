"""Denoising of a raw file's samples, for a DNG or for development."""

from typing import NamedTuple

from pdjax.errors import InputError
from pdjax.image_io import editing
from pdjax.image_io.image_page import ImagePage
from pdjax.image_io.raw import editing as raw_editing
from pdjax.image_io.raw.development import develop_raw
from pdjax.image_io.raw.raw_image import RawImage
from pdjax.inference.denoiser import Denoiser
from pdjax.inference.file_settings import FileSettings
from pdjax.inference.mosaic import Sensor, denoise_samples
from pdjax.inference.tiled_pass import ProgressCallback, expand_region
from pdjax.tiling.tiles import WHOLE_IMAGE

# Around a crop, this many photosites are denoised too: for local means, and for demosaicing.
_CROP_CONTEXT = 104


class RawResult(NamedTuple):
    """`comparison` has the developed images before and after, if it was requested."""

    output: RawImage | ImagePage
    comparison: tuple[ImagePage, ImagePage] | None


def _develop_and_edit(raw: RawImage, settings: FileSettings) -> ImagePage:
    page = develop_raw(raw)
    if settings.strip_metadata:
        page = editing.strip_metadata(page)
    if settings.crop:
        page = editing.apply_orientation(page)
        page = editing.crop_page(page, settings.crop.to_region(page.pixels.shape))
    return page


def _develop_copy(raw: RawImage, settings: FileSettings) -> ImagePage:
    samples = raw.samples.copy()
    page = _develop_and_edit(raw, settings)
    raw.samples[:] = samples
    return page


def denoise_raw(
    raw: RawImage,
    denoiser: Denoiser,
    settings: FileSettings,
    on_progress: ProgressCallback,
    *,
    as_dng: bool,
) -> RawResult:
    """Denoises `raw` in place, and returns it for a DNG, or else develops it."""
    if not raw.is_regular:
        raise InputError(
            "its sensor has no red, green and blue grid, so the output cannot be a DNG"
        )
    if denoiser.has_known_noise:
        raise InputError("a known noise level or profile describes developed pixels, not a DNG's")
    crop, region = None, WHOLE_IMAGE
    if settings.crop:
        upright = settings.crop.to_region(raw_editing.get_upright_shape(raw))
        crop = raw_editing.locate_upright_region(raw, upright)
        region = expand_region(crop, _CROP_CONTEXT + max(part.start for part in raw.visible))
    before = _develop_copy(raw, settings) if settings.compare else None
    sensor = Sensor(raw.pattern, raw.black_level, raw.white_level, raw.neutral)
    denoise_samples(raw.samples[raw.visible], sensor, denoiser, region, on_progress)
    if not as_dng:
        page = _develop_and_edit(raw, settings)
        return RawResult(page, (before, page) if before else None)
    comparison = (before, _develop_copy(raw, settings)) if before else None
    raw = raw_editing.crop_raw(raw, crop) if crop else raw
    return RawResult(
        raw_editing.strip_raw_metadata(raw) if settings.strip_metadata else raw, comparison
    )
