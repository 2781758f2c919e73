"""TIFF output: Deflate strips, one page at a time."""

from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import imagecodecs
import numpy as np

from pdjax.errors import InputError
from pdjax.image_io import exif, ifd, photoshop
from pdjax.image_io.image_page import ImagePage, MetadataBlock
from pdjax.image_io.tiff_tags import ENCODING_TAGS, KINDS_BY_TAG
from pdjax.tiling.arrays import get_full_scale, is_display_integer
from pdjax.utils.cores import count_usable_cores
from pdjax.utils.prefetch import prefetch_map

_TAGS_BY_KIND = {kind: code for code, kind in KINDS_BY_TAG.items()}
_PHOTOMETRICS = {1: 1, 3: 2, 4: 5}
_PALETTE = 3
_SAMPLE_FORMATS = {"u": (), "i": (2,), "f": (3,)}
_DEFLATE, _DEFLATE_LEVEL = 8, 3
_STRIP_BYTES = 2**19
_MAX_CLASSIC_BYTES = 3.9e9
_WORKER_COUNT = min(count_usable_cores(), 4)


def _uses_predictor(page: ImagePage) -> bool:
    return is_display_integer(page.pixels.dtype) and "bit_depth" not in page.encoding


def _encode_strip(page: ImagePage, strip: np.ndarray, byte_order: Any) -> bytes:
    white = get_full_scale(strip.dtype)
    if page.encoding.get("is_inverted"):
        strip = np.dstack([white - strip[..., :1], strip[..., 1:]])
    if bit_depth := page.encoding.get("bit_depth"):
        values = np.rint(strip * ((2**bit_depth - 1) / white)).astype(">u2")[..., None]
        bits = np.unpackbits(values.view(np.uint8), -1)[..., -bit_depth:]
        strip = np.packbits(bits.reshape(len(strip), -1), -1)
    elif _uses_predictor(page):
        strip = np.diff(strip, axis=1, prepend=np.zeros_like(strip[:, :1]))
    data = strip.astype(strip.dtype.newbyteorder(byte_order), order="C")
    return bytes(imagecodecs.deflate_encode(data.tobytes(), level=_DEFLATE_LEVEL))


def _write_pixels(
    writer: ifd.DirectoryWriter, layout: ifd.Layout, page: ImagePage
) -> ifd.Directory:
    """Writes the strips, and returns the tags that describe them."""
    pixels, encoding = page.pixels, page.encoding
    height, width, channels = pixels.shape
    row_count = max(_STRIP_BYTES // pixels[0].nbytes, 1)
    planes = np.split(pixels, channels if encoding.get("is_planar") else 1, -1)
    strips = (
        plane[top : top + row_count] for plane in planes for top in range(0, height, row_count)
    )
    encoded = prefetch_map(
        lambda strip: _encode_strip(page, strip, layout.byte_order),
        strips,
        buffer_size=2 * _WORKER_COUNT,
        worker_count=_WORKER_COUNT,
    )
    offsets, sizes = zip(*((writer.append_data(data), len(data)) for data in encoded), strict=True)
    offset_type = ifd.LONG8 if layout.is_big else ifd.LONG
    photometric = 0 if encoding.get("is_min_white") else _PHOTOMETRICS[page.color_count]
    palette, uses_predictor = encoding.get("palette"), _uses_predictor(page)
    tags = {
        256: (ifd.LONG, width),
        257: (ifd.LONG, height),
        258: (ifd.SHORT, *[encoding.get("bit_depth", 8 * pixels.itemsize)] * channels),
        259: (ifd.SHORT, _DEFLATE),
        262: (ifd.SHORT, photometric if palette is None else _PALETTE),
        273: (offset_type, *offsets),
        277: (ifd.SHORT, channels),
        278: (ifd.LONG, row_count),
        279: (offset_type, *sizes),
        284: (ifd.SHORT, 2 if len(planes) > 1 else 1),
        317: (ifd.SHORT, 2 if uses_predictor else 1),
        320: (ifd.SHORT, *([] if palette is None else palette.T.ravel().tolist())),
        338: (ifd.SHORT, *page.extra_samples),
        339: (ifd.SHORT, *_SAMPLE_FORMATS[pixels.dtype.kind] * channels),
    }
    return {code: layout.pack_entry(*values) for code, values in tags.items() if len(values) > 1}


def _encode_block(block: MetadataBlock, layout: ifd.Layout) -> ifd.Directory | None:
    """Returns the tags for `block`, or None if TIFF cannot contain it."""
    kind, value = block.kind, block.value
    if kind == "resolution":
        return exif.pack_resolution(value, layout)
    if kind == "exif":
        try:
            _, directory = exif.parse_exif(value)
        except InputError:
            return None
        return {code: entry for code, entry in directory.items() if code not in ENCODING_TAGS}
    if kind not in _TAGS_BY_KIND:
        return None
    directory = {
        _TAGS_BY_KIND[kind]: ifd.Entry(1 if kind in ("xmp", "photoshop") else ifd.UNDEFINED, value)
    }
    if kind == "photoshop" and (records := photoshop.extract_iptc(value)):
        directory[_TAGS_BY_KIND["iptc"]] = ifd.Entry(ifd.UNDEFINED, records)
    return directory


def _create_writer(
    file: BinaryIO, page: ImagePage, page_count: int
) -> tuple[ifd.DirectoryWriter, ifd.Layout]:
    """Adopts the byte order of the page's tags, and keeps its maker note at the same offset."""
    layout, pinned = page.encoding.get("layout", ifd.Layout()), None
    block = next((block for block in page.metadata if block.kind == "exif"), None)
    if block and block.stored:
        pinned = ifd.find_maker_note(block.stored)
    elif block and (directory := _encode_block(block, layout)) is not None:
        layout = layout._replace(byte_order=exif.parse_exif(block.value)[0].layout.byte_order)
        if note := ifd.find_maker_note(directory):
            # A maker note may point to data after its own end.
            pinned = note._replace(data=block.value[note.offset :])
    is_big = layout.is_big or page.pixels.nbytes * page_count > _MAX_CLASSIC_BYTES
    layout = layout._replace(is_big=is_big)
    return ifd.DirectoryWriter(file, layout, pinned), layout


def write_tiff(
    pages: Iterable[ImagePage], page_count: int, file: BinaryIO
) -> Iterator[tuple[ImagePage, list[MetadataBlock]]]:
    """Writes each page, and then yields it with the blocks that TIFF cannot contain."""
    writer = None
    for page in pages:
        if writer is None:
            writer, layout = _create_writer(file, page, page_count)
        encoded = [block.stored or _encode_block(block, layout) for block in page.metadata]
        directory = {code: entry for tags in encoded for code, entry in (tags or {}).items()}
        writer.append_directory(directory | _write_pixels(writer, layout, page))
        yield (
            page,
            [block for block, tags in zip(page.metadata, encoded, strict=True) if tags is None],
        )
