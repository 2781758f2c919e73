"""EXIF blocks. Edits overwrite bytes in place, so that offsets in maker notes stay valid."""

import contextlib
import fractions
import io
import re

from pdjax.errors import InputError
from pdjax.image_io import ifd
from pdjax.image_io.image_page import Resolution

HEADER = b"Exif\0\0"
ORIENTATION = 274
X_RESOLUTION, Y_RESOLUTION, RESOLUTION_UNIT = 282, 283, 296
_PIXEL_DIMENSIONS = (40962, 40963)
# The offsets and byte counts of a JPEG thumbnail, and of an uncompressed one.
_THUMBNAIL_TAGS = ((513, 514), (273, 279))
# The TIFF tags that describe the photograph and that EXIF also defines.
DESCRIPTIVE_TAGS = frozenset(
    (
        269,
        270,
        271,
        272,
        ORIENTATION,
        X_RESOLUTION,
        Y_RESOLUTION,
        RESOLUTION_UNIT,
        305,
        306,
        315,
        316,
    )
) | {18246, 18249, 33432, ifd.EXIF_IFD, ifd.GPS_IFD, *range(40091, 40096)}
EMBEDDED_IMAGE = re.compile(rb"\xff\xd8\xff[\xc0\xc4\xdb\xdd\xe0-\xef\xfe]|\x89PNG\r\n")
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
        return Resolution(a / b, c / d, unit[0] if unit else 2) if a and c else None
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
            for start, size in zip(starts, sizes, strict=False):
                result[start : start + size] = bytes(len(result[start : start + size]))
    return bytes(result)


def remove_maker_note(block: bytes) -> bytes:
    """Rebuilds the block from its first IFD, without the maker note and any embedded image."""

    def filter_directory(directory: ifd.Directory) -> ifd.Directory:
        return {
            code: entry._replace(children=entry.children and filter_directory(entry.children))
            for code, entry in directory.items()
            if code != ifd.MAKER_NOTE and not EMBEDDED_IMAGE.search(entry.data)
        }

    reader, directory = parse_exif(block)
    return build_exif(filter_directory(directory), reader.layout.byte_order)


def set_geometry(block: bytes, width: int, height: int) -> bytes:
    """Sets the orientation to 1 and the pixel dimensions, where the block has those tags."""
    (reader, directory), result = parse_exif(block), bytearray(block)
    children = (directory[ifd.EXIF_IFD].children if ifd.EXIF_IFD in directory else None) or {}
    entries = directory.get(ORIENTATION), *map(children.get, _PIXEL_DIMENSIONS)
    for entry, value in zip(entries, (1, width, height), strict=True):
        if entry and entry.type in (ifd.SHORT, ifd.LONG) and value < 256 ** len(entry.data):
            data = reader.layout.pack_entry(entry.type, value).data
            result[entry.offset : entry.offset + len(data)] = data
    return bytes(result)
