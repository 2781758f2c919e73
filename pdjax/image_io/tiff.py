"""TIFF input: pixels through tifffile, and all other tags as stored."""

import contextlib
import math
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC

from pdjax.errors import InputError
from pdjax.image_io import exif, ifd
from pdjax.image_io.image_page import ImagePage, Kind, MetadataBlock, check_image_size
from pdjax.ops.color import RGB_TO_YCBCR
from pdjax.tiling.arrays import get_full_scale
from pdjax.utils.text import summarize_error

KINDS_BY_TAG: dict[int, Kind] = {700: "xmp", 33723: "iptc", 34377: "photoshop", 34675: "icc"}
SUB_IFDS, _DNG_VERSION, _CR2_SLICES = 330, 50706, 50752
# These describe the pixel encoding, and are replaced.
ENCODING_TAGS = frozenset(
    (256, 257, 258, 259, 262, 266, 273, 277, 278, 279, 284, 288, 289, 292, 293, 317, 320)
) | {*range(322, 326), SUB_IFDS, 338, 339, 347, *range(512, 522), *range(529, 533), 32997, 32998}
_GEOREFERENCING_TAGS = (33550, 33922, 34264)
_COLOR_COUNTS = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.PALETTE: 3,
    PHOTOMETRIC.SEPARATED: 4,
    PHOTOMETRIC.YCBCR: 3,
}
_JPEG_COMPRESSIONS = (6, 7)
# A larger binary value may contain an image.
_MAX_TEXT_VALUE_BYTES = 512


@contextlib.contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ValueError, RuntimeError, LookupError, TypeError, struct.error) as error:
        raise InputError(f"corrupt or truncated ({summarize_error(error)})") from None


def _parse_metadata(directory: ifd.Directory, layout: ifd.Layout) -> list[MetadataBlock]:
    descriptive = {code: directory[code] for code in exif.DESCRIPTIVE_TAGS & directory.keys()}
    blocks = []
    if descriptive:
        blocks.append(
            MetadataBlock("exif", exif.build_exif(descriptive, layout.byte_order), descriptive)
        )
    for code, entry in directory.items():
        if code in KINDS_BY_TAG:
            blocks.append(MetadataBlock(KINDS_BY_TAG[code], entry.data, {code: entry}))
        elif code not in ENCODING_TAGS and code not in descriptive:
            # "private" blocks are removed by a crop, which also invalidates georeferencing.
            is_small = entry.type == ifd.ASCII or len(entry.data) <= _MAX_TEXT_VALUE_BYTES
            kind: Kind = "text" if is_small and code not in _GEOREFERENCING_TAGS else "private"
            label = f"the TIFF tag {tifffile.TIFF.TAGS.get(code, str(code))}"
            is_subfile_type = code in (254, 255, 297)
            blocks.append(
                MetadataBlock(kind, None if is_subfile_type else entry.data, {code: entry}, label)
            )
    return blocks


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


class TiffPages(Sequence[ImagePage]):
    """The full-resolution pages of a TIFF, each decoded when it is accessed."""

    def __init__(self, path: Path, max_megapixels: float) -> None:
        self._path, self._max_megapixels = path, max_megapixels
        with self._open() as file:
            pages = [(page.offset, page.is_reduced or page.is_mask) for page in file.pages]
            self._offsets = [offset for offset, is_auxiliary in pages if not is_auxiliary]
            first = file.pages.first
            self.is_raw = _DNG_VERSION in first.tags or _CR2_SLICES in first.tags
            self._has_previews = len(self._offsets) < len(pages) or bool(first.subifds)
            if not self._offsets:  # The first page is a preview, with the image in a sub-IFD.
                self._offsets = [p.offset for p in first.pages or () if not p.is_reduced] or [
                    first.offset
                ]
            self._page_count = len(self._offsets)
            # ImageJ stores a large stack contiguously after a single IFD, and so can tifffile.
            if len(pages) == 1 and (file.is_imagej or file.is_shaped) and first.is_contiguous:
                declared = (file.imagej_metadata or {}).get("images") or file.series[
                    0
                ].size // first.size
                self._page_count = max(int(declared), 1)

    @contextlib.contextmanager
    def _open(self) -> Iterator[Any]:
        flags = {"is_scanimage": False, "is_lsm": False, "is_ndpi": False}
        with _translate_errors(), tifffile.TiffFile(self._path, **flags) as file:  # type: ignore[arg-type]
            yield file

    def _open_page(self, file: tifffile.TiffFile, index: int) -> Any:
        file.filehandle.seek(self._offsets[min(index, len(self._offsets) - 1)])
        page = tifffile.TiffPage(file, index)
        check_image_size(page.imagewidth, page.imagelength * page.imagedepth, self._max_megapixels)
        return page

    def __len__(self) -> int:
        return self._page_count

    def __getitem__(self, index: int) -> ImagePage:  # type: ignore[override]
        if index >= len(self):
            raise IndexError(index)
        with self._open() as file, self._path.open("rb") as handle:
            source = self._open_page(file, index)
            page = self._decode_pixels(source, self._read_samples(file, source, index))
            reader = ifd.DirectoryReader(handle)
            page.encoding["layout"] = reader.layout
            if index < len(self._offsets):
                page.metadata = _parse_metadata(reader.read_directory(source.offset), reader.layout)
        if index == 0 and self._has_previews:
            page.dropped_features.append("the reduced-resolution pages and masks")
        return page

    def _read_samples(self, file: tifffile.TiffFile, source: Any, index: int) -> np.ndarray:
        """Returns (H, W, C) in native byte order."""
        if source.dtype is None or source.dtype.kind not in "ubf" or source.imagedepth > 1:
            raise InputError(f"its samples are {source.dtype}; convert it to unsigned or float")
        if source.dtype.kind == "u" and source.dtype.itemsize > 2:
            raise InputError(f"its samples are {source.dtype}; convert it to 16 bits or float")
        if source.photometric not in _COLOR_COUNTS:
            name = getattr(source.photometric, "name", source.photometric)
            raise InputError(f"its colours are {name}; convert it to RGB first")
        if source.is_subsampled and source.compression not in _JPEG_COMPRESSIONS:
            from PIL import Image  # tifffile does not decode subsampled YCbCr.

            with Image.open(self._path) as image:
                image.seek(index)
                image.getexif().pop(exif.ORIENTATION, None)
                return np.array(image.convert("RGB"))
        if index < len(self._offsets):
            samples = source.asarray(squeeze=False)
        else:
            file.filehandle.seek(source.dataoffsets[0] + index * source.nbytes)
            dtype = file.byteorder + source.dtype.char
            samples = file.filehandle.read_array(dtype, math.prod(source.shaped)).reshape(
                source.shaped
            )
        return np.moveaxis(samples[:, 0], 0, -1).reshape(*samples.shape[2:4], -1)

    def _decode_pixels(self, source: Any, samples: np.ndarray) -> ImagePage:
        photometric, bit_depth = source.photometric, source.bitspersample
        encoding = {"is_planar": source.planarconfig == 2}
        if photometric == PHOTOMETRIC.PALETTE:
            palette = source.colormap.T
            is_8_bit = palette.max() < 256 or not (palette % 257).any() or not (palette % 256).any()
            if is_8_bit:
                palette = (palette >> (8 if palette.max() > 255 else 0)).astype(np.uint8)
            samples = np.dstack(
                [palette[samples[..., 0].astype(int)], samples[..., 1:].astype(palette.dtype)]
            )
        elif samples.dtype.kind != "f" and isinstance(bit_depth, int) and bit_depth not in (8, 16):
            dtype = np.dtype(np.uint8 if bit_depth < 8 else np.uint16)
            table = np.rint(np.linspace(0, get_full_scale(dtype), 2**bit_depth)).astype(dtype)
            samples, encoding["bit_depth"] = table[samples.astype(dtype)], bit_depth
        is_decoded = source.is_subsampled or source.compression in _JPEG_COMPRESSIONS
        if photometric == PHOTOMETRIC.YCBCR and not is_decoded:
            _convert_ycbcr(samples, source)
        if photometric == PHOTOMETRIC.MINISWHITE:
            samples[..., 0] = get_full_scale(samples.dtype) - samples[..., 0]
            encoding["is_inverted"] = True
        color_count = _COLOR_COUNTS[photometric]
        if (extra_count := samples.shape[-1] - color_count) < 0:
            raise InputError(f"it has {samples.shape[-1]} channels; expected {color_count}")
        extra_samples = (*map(int, source.extrasamples), *[0] * extra_count)[:extra_count]
        return ImagePage(samples, "tiff", color_count, extra_samples, encoding=encoding)
