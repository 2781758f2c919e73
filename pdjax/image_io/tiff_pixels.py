"""The pixels of one `tifffile.TiffPage`."""

import io
import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from tifffile import PHOTOMETRIC

from pdjax.errors import InputError
from pdjax.image_io import exif, vips
from pdjax.image_io.image_page import ImagePage, check_image_size
from pdjax.ops.color import RGB_TO_YCBCR
from pdjax.tiling.arrays import get_full_scale, is_on_display_scale

_COLOR_COUNTS = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.SEPARATED: 4,
    PHOTOMETRIC.YCBCR: 3,
}
_OLD_JPEG, _JPEG = 6, 7
# A tile may have this many samples, or as many as four times the image has.
_MAX_TILE_SAMPLES, _MAX_TILE_TO_IMAGE_RATIO = 2**26, 4


def check_page(source: Any, max_megapixels: float) -> None:
    """Raises InputError if the page is unsupported or too large, or lacks any of its data."""
    if source.dtype is None or source.dtype.kind not in "iubf":
        raise InputError(f"its samples are {source.dtype}; convert it to integers or floats")
    if source.imagedepth > 1:
        raise InputError("its pages are volumes; save it with one page for each slice")
    if source.photometric not in _COLOR_COUNTS:
        name = getattr(source.photometric, "name", source.photometric)
        raise InputError(f"its colours are {name}; convert it to RGB first")
    if not source.imagewidth or not source.imagelength:
        raise InputError("corrupt: a page has no pixels")
    check_image_size(source.imagewidth, source.imagelength, max_megapixels, source.samplesperpixel)
    if math.prod(source.chunks) > max(_MAX_TILE_SAMPLES, _MAX_TILE_TO_IMAGE_RATIO * source.size):
        raise InputError(f"its tiles, {source.chunks}, exceed {_MAX_TILE_SAMPLES} samples")
    segments = list(zip(source.dataoffsets, source.databytecounts, strict=True))
    file_size = source.parent.filehandle.size
    is_complete = len(segments) >= math.prod(source.chunked) or source.compression == _OLD_JPEG
    if not is_complete or not all(0 < offset < offset + n <= file_size for offset, n in segments):
        raise InputError(f"corrupt or truncated: page {source.index + 1} lacks some of its data")


def _check_jpeg_segments(source: Any) -> None:
    """Decodes each segment through libvips too, since tifffile ignores missing data."""
    tables = (source.jpegtables or b"\xff\xd8\xff\xd9")[:-2]
    for data, _ in source.parent.filehandle.read_segments(
        source.dataoffsets, source.databytecounts
    ):
        vips.check_jpeg_data(tables + data[2:])


def _read_with_pillow(source: Any) -> np.ndarray:
    """Decodes subsampled YCbCr, which tifffile does not. The page is made the file's first."""
    from PIL import TiffImagePlugin

    handle, structure = source.parent.filehandle, source.parent.tiff
    handle.seek(0)
    content, size = bytearray(handle.read(handle.size)), structure.offsetsize
    content[size : 2 * size] = struct.pack(structure.offsetformat, source.offset)
    with TiffImagePlugin.TiffImageFile(io.BytesIO(content)) as image:
        image.getexif().pop(exif.ORIENTATION, None)
        return np.array(image.convert("RGB"))


def _convert_ycbcr(samples: np.ndarray, page: Any) -> None:
    """Converts to RGB in place, by the page's coefficients and reference levels."""

    def read_rationals(code: int, default: Sequence[float]) -> np.ndarray:
        values = page.tags.valueof(code)
        return np.array(default) if values is None else np.divide(values[::2], values[1::2])

    white = get_full_scale(samples.dtype)
    middle = (white + 1) // 2
    red, green, blue = read_rationals(529, RGB_TO_YCBCR[0])
    levels = read_rationals(532, (0, white, middle, white, middle, white))
    gains = np.array([white, middle - 1, middle - 1]) / (levels[1::2] - levels[::2])
    cb, cr = 2 - 2 * blue, 2 - 2 * red
    matrix = np.array([[1, 0, cr], [1, -cb * blue / green, -cr * red / green], [1, cb, 0]]) * gains
    for row in samples:
        row[:, :3] = np.rint((row[:, :3] - levels[::2]) @ matrix.T).clip(0, white)


def _read_samples(source: Any, plane_index: int) -> np.ndarray:
    """Returns (H, W, C) in native byte order."""
    file = source.parent
    if plane_index:
        file.filehandle.seek(source.dataoffsets[0] + plane_index * source.nbytes)
        dtype = file.byteorder + source.dtype.char
        samples = file.filehandle.read_array(dtype, source.size).reshape(source.shaped)
    else:
        samples = source.asarray(squeeze=False)
    return np.moveaxis(samples[:, 0], 0, -1).reshape(*samples.shape[2:4], -1)


def decode_page(source: Any, plane_index: int = 0) -> ImagePage:
    """Decodes a page that `check_page` accepts, without its metadata.

    Args:
        source: the page.
        plane_index: of a plane that follows the page's own data without an IFD.

    Returns:
        A page whose `encoding` has the "palette", (N, 3), if its pixels are indices.
    """
    photometric, bit_depth = source.photometric, source.bitspersample
    is_planar, is_jpeg = source.planarconfig == 2, source.compression in (_OLD_JPEG, _JPEG)
    encoding: dict[str, Any] = {"is_planar": is_planar}
    if source.compression == _JPEG:
        _check_jpeg_segments(source)
    if source.is_subsampled and not is_jpeg:
        samples = _read_with_pillow(source)
    else:
        samples = _read_samples(source, plane_index)
        if photometric == PHOTOMETRIC.YCBCR and (is_planar or not is_jpeg):
            _convert_ycbcr(samples, source)
    if photometric == PHOTOMETRIC.PALETTE:
        if source.colormap is None or source.colormap.shape[-1] <= int(samples[..., 0].max()):
            raise InputError("corrupt: its colour map is absent or too short")
        samples = samples.astype(np.uint8 if bit_depth <= 8 else np.uint16)
        encoding["palette"] = source.colormap.T
    elif (
        samples.dtype.kind in "ub"
        and isinstance(bit_depth, int)
        and bit_depth < 16
        and bit_depth != 8
    ):
        dtype = np.dtype(np.uint8 if bit_depth < 8 else np.uint16)
        table = np.rint(np.linspace(0, get_full_scale(dtype), 2**bit_depth)).astype(dtype)
        samples, encoding["bit_depth"] = table[samples.astype(dtype)], bit_depth
    if photometric == PHOTOMETRIC.MINISWHITE:
        encoding["is_min_white"] = True
        # Samples in their own units have no white to subtract them from.
        if is_on_display_scale(samples):
            samples[..., 0] = get_full_scale(samples.dtype) - samples[..., 0]
            encoding["is_inverted"] = True
    color_count = _COLOR_COUNTS[photometric]
    if (extra_count := samples.shape[-1] - color_count) < 0:
        raise InputError(f"it has {samples.shape[-1]} channels; expected {color_count}")
    extra_samples = (*map(int, source.extrasamples), *[0] * extra_count)[:extra_count]
    return ImagePage(samples, "tiff", color_count, extra_samples, encoding=encoding)
