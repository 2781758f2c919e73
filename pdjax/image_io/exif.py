"""EXIF blocks. Edits overwrite bytes in place, so that offsets in maker notes stay valid."""

import contextlib
import fractions
import io

import numpy as np

from pdjax.errors import InputError
from pdjax.image_io import ifd
from pdjax.image_io.image_page import Resolution
from pdjax.image_io.plain_text import is_image_free

HEADER = b"Exif\0\0"
IMAGE_DESCRIPTION, ORIENTATION = 270, 274
X_RESOLUTION, Y_RESOLUTION, RESOLUTION_UNIT = 282, 283, 296
_PIXEL_DIMENSIONS = (40962, 40963)
# The offsets and byte counts of a JPEG thumbnail, and of an uncompressed one.
_THUMBNAIL_TAGS = ((513, 514), (273, 279))
# The TIFF tags that describe the photograph and that EXIF also defines.
DESCRIPTIVE_TAGS = frozenset(
    (269, IMAGE_DESCRIPTION, 271, 272, ORIENTATION, X_RESOLUTION, Y_RESOLUTION, RESOLUTION_UNIT)
) | {305, 306, 315, 316, 18246, 18249, 33432, ifd.EXIF_IFD, ifd.GPS_IFD, *range(40091, 40096)}
# A maker note at a larger offset is moved, since a JPEG's EXIF segment has 64 kB.
_MAX_PINNED_END = 56_000


def parse_exif(block: bytes) -> tuple[ifd.DirectoryReader, ifd.Directory]:
    """Returns a reader and the first IFD, or raises InputError."""
    reader = ifd.DirectoryReader(io.BytesIO(block))
    return reader, reader.read_directory(reader.first_offset)


def build_exif(
    directory: ifd.Directory, byte_order: str = "<", max_pinned_end: int = _MAX_PINNED_END
) -> bytes:
    """Serialises `directory`. A maker note keeps its offset if it ends before `max_pinned_end`."""
    note, file = ifd.find_maker_note(directory), io.BytesIO()
    pinned = note if note and note.offset + len(note.data) < max_pinned_end else None
    ifd.DirectoryWriter(file, ifd.Layout(byte_order), pinned).append_directory(directory)
    return file.getvalue()


def read_orientation(block: bytes | None) -> int:
    """Returns the orientation, from 1 to 8. It is 1 if the block is absent or corrupt."""
    with contextlib.suppress(InputError, IndexError):
        reader, directory = parse_exif(block or b"")
        orientation = reader.layout.unpack_entry(directory.get(ORIENTATION))[0]
        return orientation if 1 <= orientation <= 8 else 1
    return 1


def read_resolution(block: bytes | None) -> Resolution | None:
    """Returns the resolution, if the block declares a valid one."""
    with contextlib.suppress(InputError, ValueError, ZeroDivisionError):
        reader, directory = parse_exif(block or b"")
        (a, b), (c, d), unit = (
            reader.layout.unpack_entry(directory.get(code))
            for code in (X_RESOLUTION, Y_RESOLUTION, RESOLUTION_UNIT)
        )
        is_valid = min(a, b, c, d) > 0 and max(a / b, c / d) < 2**31 and unit[:1] <= (3,)
        return Resolution(a / b, c / d, unit[0] if unit else 2) if is_valid else None
    return None


def pack_resolution(resolution: Resolution, layout: ifd.Layout) -> ifd.Directory:
    """Returns the three tags of `resolution`."""
    directory = {RESOLUTION_UNIT: layout.pack_entry(ifd.SHORT, resolution.unit)}
    for code, value in ((X_RESOLUTION, resolution.x), (Y_RESOLUTION, resolution.y)):
        ratio = fractions.Fraction(value).limit_denominator(max(int(2**31 / (value + 1)), 1))
        directory[code] = layout.pack_entry(ifd.RATIONAL, *ratio.as_integer_ratio())
    return directory


def remove_thumbnail(block: bytes) -> bytes:
    """Unlinks the second IFD, and zeroes its image."""
    (reader, _), result = parse_exif(block), bytearray(block)
    with contextlib.suppress(InputError):
        position, offset = reader.find_link(reader.first_offset)
        result[position : position + 4] = bytes(4)
        directory = reader.read_directory(offset) if offset else {}
        for codes in _THUMBNAIL_TAGS:
            starts, sizes = (reader.layout.unpack_entry(directory.get(code)) for code in codes)
            if starts and sizes:  # The strips of a thumbnail are contiguous.
                span = np.s_[max(min(starts), 0) : min(starts) + sum(sizes)]
                result[span] = bytes(len(result[span]))
    return bytes(result)


def select_image_free_tags(directory: ifd.Directory) -> tuple[ifd.Directory, list[str]]:
    """Returns the tags that are known to contain no image, and the names of the others."""
    kept, dropped = {}, []
    for code, entry in directory.items():
        if entry.children is not None:
            children, names = select_image_free_tags(entry.children)
            kept[code] = entry._replace(children=children)
            dropped += names
        elif code != ifd.MAKER_NOTE and is_image_free(entry.data):
            kept[code] = entry
        else:
            dropped.append("the maker note" if code == ifd.MAKER_NOTE else f"the EXIF tag {code}")
    return kept, dropped


def remove_maker_note(block: bytes) -> bytes:
    """Rebuilds the block from its first IFD, without the maker note and other large values."""
    reader, directory = parse_exif(block)
    return build_exif(select_image_free_tags(directory)[0], reader.layout.byte_order)


def swap_resolution_axes(block: bytes) -> bytes:
    """Exchanges the horizontal and the vertical resolution."""
    (_, directory), result = parse_exif(block), bytearray(block)
    x, y = directory.get(X_RESOLUTION), directory.get(Y_RESOLUTION)
    if x and y and (x.type, len(x.data)) == (y.type, len(y.data)):
        for entry, data in ((x, y.data), (y, x.data)):
            result[entry.offset : entry.offset + len(data)] = data
    return bytes(result)


def set_geometry(block: bytes, width: int, height: int) -> bytes:
    """Sets the orientation to 1 and the pixel dimensions, where the block has those tags."""
    (reader, directory), result = parse_exif(block), bytearray(block)
    children = (directory[ifd.EXIF_IFD].children if ifd.EXIF_IFD in directory else None) or {}
    entries = directory.get(ORIENTATION), *map(children.get, _PIXEL_DIMENSIONS)
    for entry, value in zip(entries, (1, width, height), strict=True):
        size = {ifd.SHORT: 2, ifd.LONG: 4}.get(entry.type) if entry else None
        if entry and size == len(entry.data) and value < 256 ** len(entry.data):
            data = reader.layout.pack_entry(entry.type, value).data
            result[entry.offset : entry.offset + len(data)] = data
    return bytes(result)
