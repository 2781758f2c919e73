"""Pixel decoding and encoding through libvips, which is given no metadata to rewrite."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyvips

from pdjax.errors import InputError
from pdjax.image_io.image_page import ImagePage, check_image_size

# The operation cache would keep whole images in memory.
pyvips.cache_set_max(0)
# The warnings of libjpeg that mean that it has invented pixels.
_DATA_LOSS_WARNING = re.compile("premature end|bad (Huffman|arithmetic) code|instead of RST", re.I)
_INTERPRETATIONS = {1: ("b-w", "grey16"), 3: ("srgb", "rgb16"), 4: ("cmyk", "cmyk")}


@contextlib.contextmanager
def _translate_errors(description: str) -> Iterator[None]:
    # The error buffer is global, and may still have the warnings of an earlier file.
    pyvips.vips_lib.vips_error_clear()
    try:
        yield
    except UnicodeDecodeError:  # The message of libvips quotes bytes of the file.
        raise InputError(description) from None
    except pyvips.Error as error:
        cause = (error.detail.strip() or error.message).splitlines()[0]
        raise InputError(f"{description} ({cause})") from None


def get_field(image: pyvips.Image, name: str, default: Any = None) -> Any:
    """Returns a header field of `image`."""
    return image.get(name) if image.get_typeof(name) else default


def open_buffer(content: bytes, max_megapixels: float, fail_on: str = "error") -> pyvips.Image:
    """Reads the header of an encoded image."""
    with _translate_errors("corrupt or truncated"):
        image = pyvips.Image.new_from_buffer(content, "", access="sequential", fail_on=fail_on)
    check_image_size(image.width, image.height, max_megapixels)
    return image


def to_array(image: pyvips.Image) -> np.ndarray:
    """Decodes to (H, W, C)."""
    with _translate_errors("corrupt or truncated"):
        return image.numpy().reshape(image.height, image.width, image.bands)


def decode_page(image: pyvips.Image, format: str) -> ImagePage:
    """Decodes the pixels of a single-frame image."""
    if format != "jpeg" and (count := get_field(image, "n-pages", 1)) > 1:
        raise InputError(f"it has {count} frames; split it, or convert it to a multi-page TIFF")
    color_count = 4 if image.interpretation == "cmyk" else 3 if image.bands > 2 else 1
    return ImagePage(to_array(image), format, color_count, (2,) * (image.bands - color_count))


def decode_jpeg(content: bytes, max_megapixels: float) -> ImagePage:
    """Rejects missing image data, and tolerates the harmless warnings that many cameras cause."""
    try:
        return decode_page(open_buffer(content, max_megapixels, "warning"), "jpeg")
    except InputError as error:
        if _DATA_LOSS_WARNING.search(str(error)):
            raise
    return decode_page(open_buffer(content, max_megapixels), "jpeg")


def check_jpeg_data(content: bytes) -> None:
    """Raises InputError if data is missing. A JPEG that libvips does not support passes."""
    try:
        with _translate_errors("corrupt or truncated"):
            pyvips.Image.jpegload_buffer(content, access="sequential", fail_on="warning").avg()
    except InputError as error:
        if _DATA_LOSS_WARNING.search(str(error)):
            raise


def from_page(page: ImagePage, icc_profile: bytes | None = None) -> pyvips.Image:
    """Wraps the pixels of `page`."""
    interpretation = _INTERPRETATIONS[page.color_count][page.pixels.dtype == np.uint16]
    image = pyvips.Image.new_from_array(np.ascontiguousarray(page.pixels))
    image = image.copy(interpretation=interpretation)
    if icc_profile:
        image.set_type(pyvips.GValue.blob_type, "icc-profile-data", icc_profile)
    return image


def encode_pixels(page: ImagePage, format: str, **options: Any) -> bytes:
    """Encodes `page` without any metadata."""
    with _translate_errors("cannot be encoded"):
        return getattr(from_page(page), f"{format}save_buffer")(keep="none", **options)


def convert_to_srgb(page: ImagePage, icc_profile: bytes | None, depth: int = 8) -> pyvips.Image:
    """Converts integer pixels by their profile. An unusable profile is ignored, as viewers do."""
    if icc_profile or page.color_count == 4:
        with contextlib.suppress(pyvips.Error):
            default = "cmyk" if page.color_count == 4 else "srgb"
            image = from_page(page, icc_profile)
            return image.icc_transform("srgb", embedded=True, input_profile=default, depth=depth)
    return from_page(page).colourspace("srgb" if depth == 8 else "rgb16")
