"""The DNG tags that describe a raw image: copied from a DNG, or built from LibRaw's values."""

import contextlib
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from pdjax.errors import InputError
from pdjax.image_io import exif, ifd
from pdjax.image_io.tiff_tags import ENCODING_TAGS, SUB_IFDS

DNG_VERSION, BASELINE_EXPOSURE, ACTIVE_AREA, XMP = 50706, 50730, 50829, 700
CROP_ORIGIN, CROP_SIZE, USER_CROP, MASKED_AREAS = 50719, 50720, 51125, 50830
OPCODE_LISTS = (51008, 51009, 51022)
BLACK_LEVEL_DELTAS = (50715, 50716)
PRIVATE_DATA, LOOK_TABLE = 50740, 50982
MAKE, MODEL = 271, 272
# The camera's serial number, the maker note, the image's ID and the original file's name.
IDENTIFYING_TAGS = frozenset((50735, PRIVATE_DATA, 50781, 50827))
_CFA, _LINEAR_RAW, _LOSSY_JPEG, _JPEG_XL = 32803, 34892, 34892, 52546
# These describe or contain the old samples: the subfile type, the linearisation table, the
# original file, noise, previews, digests, the enhanced image, and Content Credentials.
_STALE_TAGS = frozenset(
    (254, 50712, 50731, 50828, 50935, *range(50966, 50976), 51041, 51111, 51182, 52545, 52547)
)
_MAX_HEADER_BYTES = 2**21
# Canon's CR3 stores each IFD as a TIFF structure in a box of its own.
_CR3_BOXES = {ifd.EXIF_IFD: b"CMT2", ifd.GPS_IFD: b"CMT4"}
_TIFF_HEADER_SIZE = 8
# Some cameras overwrite the first byte. The first segment is short, unless it is EXIF.
_JPEG_START = re.compile(rb".\xd8\xff(?:[\xc0\xc4\xdb\xdd\xe0-\xef][\0\1]|\xe1..Exif)", re.DOTALL)
# The type and the count of an IFD entry with one LONG.
_SINGLE_LONG_PREFIXES: dict[bytes, Any] = {b"\4\0\1\0\0\0": "little", b"\0\4\0\0\0\1": "big"}
_MAX_PREVIEW_PADDING, _MAX_NOTE_BYTES = 64, 2**17
_ORIENTATIONS_BY_FLIP = (1, 2, 4, 3, 5, 8, 6, 7)
_XYZ_TO_SRGB = np.array(
    [[3.2406, -1.5372, -0.4986], [-0.9689, 1.8758, 0.0415], [0.0557, -0.2040, 1.0570]]
)
_D65_ILLUMINANT = 21
_DENOMINATOR = 10**6
Tags = tuple[ifd.Directory, ifd.Layout]


def _erase_jpegs(data: bytes) -> bytes:
    """Zeroes the previews in a maker note, and the tags with their lengths. No offset changes."""
    result, position = bytearray(data), 0
    while (match := _JPEG_START.search(data, position)) and (
        position := data.find(b"\xff\xd9", match.end()) + 2
    ) > 1:
        size = position - match.start()
        result[match.start() : position] = bytes(size)
        for prefix, byte_order in _SINGLE_LONG_PREFIXES.items():
            for entry in re.finditer(prefix + b"(....)", data[:_MAX_NOTE_BYTES], re.DOTALL):
                if 0 <= int.from_bytes(entry[1], byte_order) - size < _MAX_PREVIEW_PADDING:
                    result[slice(*entry.span(1))] = bytes(4)
    return bytes(result)


def _erase_previews(directory: ifd.Directory) -> ifd.Directory:
    return {
        code: entry._replace(
            data=_erase_jpegs(entry.data) if code in (ifd.MAKER_NOTE, PRIVATE_DATA) else entry.data,
            children=entry.children and _erase_previews(entry.children),
        )
        for code, entry in directory.items()
    }


def _read_cr3_tags(header: bytes) -> Tags:
    def get_box(name: bytes) -> bytes:
        before, _, after = header.partition(name)
        return after[: max(int.from_bytes(before[-4:]) - 8, 0)]

    reader, directory = exif.parse_exif(get_box(b"CMT1"))
    for code, name in _CR3_BOXES.items():
        with contextlib.suppress(InputError):
            directory[code] = ifd.Entry(ifd.LONG, b"", children=exif.parse_exif(get_box(name))[1])
    children = directory[ifd.EXIF_IFD].children if ifd.EXIF_IFD in directory else None
    if children and (note := get_box(b"CMT3")[_TIFF_HEADER_SIZE:]):
        children[ifd.MAKER_NOTE] = ifd.Entry(ifd.UNDEFINED, note, _TIFF_HEADER_SIZE)
    return directory, reader.layout


def read_exif_tags(content: bytes) -> Tags:
    """Reads EXIF and XMP from a CR3, a TIFF-based file, or the header of an embedded JPEG."""
    header, candidates = content[:_MAX_HEADER_BYTES], []
    if content[4:11] == b"ftypcrx":
        candidates.append(_read_cr3_tags(header))
    for block in (content, header.partition(b"\xff\xd8\xff\xe1")[2].partition(exif.HEADER)[2]):
        with contextlib.suppress(InputError):
            reader, directory = exif.parse_exif(block)
            candidates.append((directory, reader.layout))
    if not candidates:
        raise InputError("it has no readable EXIF")
    directory, layout = max(candidates, key=lambda tags: bool(ifd.find_maker_note(tags[0])))
    codes = (exif.DESCRIPTIVE_TAGS | {XMP}) & directory.keys()
    return _erase_previews({code: directory[code] for code in codes}), layout


def read_dng_tags(content: bytes) -> tuple[Tags, bool] | None:
    """Returns the tags of a DNG that stay valid, and whether LibRaw keeps its levels.

    Returns None for any other file, and raises InputError for a DNG that LibRaw cannot decode.
    """
    try:
        reader, first = exif.parse_exif(content)
    except InputError:
        return None
    if DNG_VERSION not in first:
        return None

    def get_value(directory: ifd.Directory, code: int) -> int:
        return (*reader.layout.unpack_entry(directory.get(code)), 0)[0]

    offsets = reader.layout.unpack_entry(first.get(SUB_IFDS))
    directories = (first, *map(reader.read_directory, offsets[:16]))
    is_raw = (d for d in directories if get_value(d, 262) in (_CFA, _LINEAR_RAW))
    main = next((directory for directory in is_raw if not get_value(directory, 254)), first)
    if get_value(main, 259) == _JPEG_XL:
        raise InputError("it is compressed with JPEG XL, which LibRaw cannot decode; use DNG 1.4")
    merged = {
        code: entry
        for code, entry in (first | main).items()
        if code not in ENCODING_TAGS | _STALE_TAGS | {318, 319}
    }
    keeps_levels = get_value(main, 259) != _LOSSY_JPEG and get_value(main, 339) != 3
    return (_erase_previews(merged), reader.layout._replace(is_big=False)), keeps_levels


def pack_rationals(
    layout: ifd.Layout, values: Iterable[float], *, signed: bool = False
) -> ifd.Entry:
    """Builds a RATIONAL or SRATIONAL entry."""
    pairs = [number for value in values for number in (round(value * _DENOMINATOR), _DENOMINATOR)]
    return layout.pack_entry(ifd.SRATIONAL if signed else ifd.RATIONAL, *pairs)


def build_level_tags(
    layout: ifd.Layout, black_level: np.ndarray, white_level: int
) -> ifd.Directory:
    """`black_level` has the shape (rows, columns, samples) of one period."""
    return {
        50713: layout.pack_entry(ifd.SHORT, *black_level.shape[:2]),
        50714: layout.pack_entry(ifd.LONG, *black_level.ravel().tolist()),
        50717: layout.pack_entry(ifd.LONG, *[white_level] * black_level.shape[2]),
    }


def build_sensor_tags(
    layout: ifd.Layout, libraw: Any, pattern: np.ndarray | None, neutral: np.ndarray
) -> ifd.Directory:
    """Describes the visible area of a file that is no DNG, except for its levels."""
    sizes = libraw.sizes
    directory = {
        exif.ORIENTATION: layout.pack_entry(ifd.SHORT, _ORIENTATIONS_BY_FLIP[sizes.flip % 8]),
        DNG_VERSION: layout.pack_entry(ifd.BYTE, 1, 4, 0, 0),
        50707: layout.pack_entry(ifd.BYTE, 1, 1, 0, 0),
    }
    if sizes.pixel_aspect != 1:
        directory[50718] = pack_rationals(layout, (sizes.pixel_aspect, 1))
    if pattern is not None:
        directory[33421] = layout.pack_entry(ifd.SHORT, *pattern.shape)
        directory[33422] = layout.pack_entry(ifd.BYTE, *pattern.ravel().tolist())
    if libraw.num_colors == 3:
        matrix = libraw.rgb_xyz_matrix[:3]
        if not matrix.any() and libraw.color_matrix.any():
            matrix = np.linalg.solve(libraw.color_matrix[:, :3], _XYZ_TO_SRGB)
        if not matrix.any():
            raise InputError("LibRaw has no colour matrix for this camera; convert it to DNG first")
        directory[50721] = pack_rationals(layout, matrix.flat, signed=True)
        directory[50728] = pack_rationals(layout, neutral)
        directory[50778] = layout.pack_entry(ifd.SHORT, _D65_ILLUMINANT)
    left, top = sizes.crop_left_margin - sizes.left_margin, sizes.crop_top_margin - sizes.top_margin
    extents = (left, sizes.crop_width, sizes.width), (top, sizes.crop_height, sizes.height)
    if all(0 <= start < start + size <= length for start, size, length in extents):
        directory[CROP_ORIGIN] = layout.pack_entry(ifd.LONG, left, top)
        directory[CROP_SIZE] = layout.pack_entry(ifd.LONG, sizes.crop_width, sizes.crop_height)
    return directory
