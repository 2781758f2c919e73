"""Reading of image files in any supported format."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from pdjax.errors import InputError
from pdjax.image_io import heif, jpeg, png, vips, webp
from pdjax.image_io.conversion import expand_palette
from pdjax.image_io.decoding_errors import translate_decoding_errors
from pdjax.image_io.editing import apply_orientation
from pdjax.image_io.formats import detect_format
from pdjax.image_io.image_page import MAX_MEGAPIXELS, ImagePage
from pdjax.image_io.raw.raw_image import RawImage
from pdjax.image_io.raw.reading import read_raw
from pdjax.ops.validation import check_pixel_range
from pdjax.tiling.arrays import check_overshoot

_READERS = {
    "jpeg": jpeg.read_jpeg,
    "png": png.read_png,
    "webp": webp.read_webp,
    "avif": heif.read_avif,
    "heic": heif.read_heic,
}


@contextlib.contextmanager
def annotate_file_errors(path: Path) -> Iterator[None]:
    """Converts an InputError or OSError to an InputError that starts with `path`."""
    try:
        yield
    except OSError as error:
        raise _AnnotatedError(f"{path}: {error.strerror or error}") from None
    except InputError as error:
        if type(error) is _AnnotatedError:
            raise
        raise _AnnotatedError(f"{path}: {error}", error.parameter) from None


class _AnnotatedError(InputError):
    """Already names its file."""


def open_image_file(path: Path, max_megapixels: float) -> Sequence[ImagePage] | RawImage:
    """Reads a file. The pages of a multi-page TIFF are decoded when they are accessed."""
    with annotate_file_errors(path), translate_decoding_errors():
        format = detect_format(path)
        if format == "tiff":
            from pdjax.image_io.tiff import TiffPages

            pages = TiffPages(path, max_megapixels)
            if not pages.is_raw:
                return pages if len(pages) > 1 else [pages[0]]
            format = "raw"
        if format == "raw":
            return read_raw(path.read_bytes(), max_megapixels)
        if format == "bmp":
            from pdjax.image_io.bmp import read_bmp

            return [read_bmp(path.read_bytes(), max_megapixels)]
        if format is None:
            raise InputError("not a JPEG, PNG, TIFF, WebP, AVIF, HEIC, BMP or camera raw image")
        return [_READERS[format](path.read_bytes(), max_megapixels)]


def read_pages(path: Path, max_megapixels: float = MAX_MEGAPIXELS) -> Sequence[ImagePage]:
    """Is `open_image_file`, but develops a raw file."""
    if not isinstance(content := open_image_file(path, max_megapixels), RawImage):
        return content
    from pdjax.image_io.raw.development import develop_raw

    with annotate_file_errors(path):
        return [develop_raw(content)]


def read_size(path: Path) -> tuple[int, ...]:
    """Returns the upright height and width, from the header if the format permits."""
    with annotate_file_errors(path):
        if detect_format(path) not in ("jpeg", "png", "webp"):
            return read_colors(path).shape[:2]
        image = vips.open_buffer(path.read_bytes(), MAX_MEGAPIXELS).autorot()
        return image.height, image.width


def read_colors(path: Path) -> np.ndarray:
    """Returns the first page's upright gray or RGB pixels, (H, W, 1 or 3), at the file's depth."""
    with annotate_file_errors(path):
        page = apply_orientation(expand_palette(read_pages(path)[0]))
        if page.color_count == 4:
            return vips.to_array(vips.convert_to_srgb(page, page.get_metadata("icc")))[..., :3]
        if page.pixels.dtype.kind == "f":
            check_pixel_range(float(page.colors.min()), float(page.colors.max()), "the image")
        else:
            check_overshoot(page.colors)
        return page.colors
