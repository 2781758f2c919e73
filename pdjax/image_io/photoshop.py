"""Photoshop's image resources, one of which contains a JPEG's IPTC records."""

import struct
from collections.abc import Iterator

from pdjax.image_io.plain_text import is_image_free

_IPTC_ID = 0x0404
# The resolution, the caption, the copyright flag, the URL, and the digest of the IPTC records.
_DESCRIPTIVE_IDS = (0x03ED, 0x03F0, 0x040A, 0x040B, 0x0425)
_IPTC_MARKER, _IPTC_HEADER_SIZE = 0x1C, 5
# The envelope, and the descriptions up to the preview's data sets.
_MAX_TEXT_DATA_SET = (2, 199)


def _iterate_resources(block: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Yields the ID, the data and the stored bytes of each resource."""
    start = 0
    while start + 12 <= len(block):
        data_start = start + 6 + (block[start + 6] // 2 * 2 + 2) + 4  # After a padded name.
        size = int.from_bytes(block[data_start - 4 : data_start])
        end = data_start + size + size % 2
        yield (
            int.from_bytes(block[start + 4 : start + 6]),
            block[data_start:end][:size],
            block[start:end],
        )
        start = end


def extract_iptc(block: bytes) -> bytes | None:
    """Returns the IPTC records in `block`."""
    return next((data for code, data, _ in _iterate_resources(block) if code == _IPTC_ID), None)


def wrap_iptc(records: bytes) -> bytes:
    """Returns the resource that contains `records`."""
    header = b"8BIM" + _IPTC_ID.to_bytes(2) + bytes(2) + len(records).to_bytes(4)
    return header + records + bytes(len(records) % 2)


def remove_iptc_previews(records: bytes) -> bytes:
    """Keeps only the textual data sets. Only binary ones need an extended length."""
    kept, start = [], 0
    while start + _IPTC_HEADER_SIZE <= len(records):
        marker, record, data_set, size = struct.unpack_from(">3BH", records, start)
        if marker != _IPTC_MARKER or size >= 2**15:
            break
        stored = records[start : (start := start + _IPTC_HEADER_SIZE + size)]
        if (record, data_set) <= _MAX_TEXT_DATA_SET and is_image_free(stored[_IPTC_HEADER_SIZE:]):
            kept.append(stored)
    return b"".join(kept)


def remove_previews(block: bytes) -> bytes:
    """Keeps only the resources that are known to contain no image."""
    return b"".join(
        wrap_iptc(remove_iptc_previews(data)) if code == _IPTC_ID else stored
        for code, data, stored in _iterate_resources(block)
        if code == _IPTC_ID or (code in _DESCRIPTIVE_IDS and is_image_free(stored[12:]))
    )
