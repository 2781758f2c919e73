"""Photoshop's image resources, one of which contains a JPEG's IPTC records."""

from collections.abc import Iterator

from pdjax.image_io.exif import EMBEDDED_IMAGE

_IPTC_ID = 0x0404
# Two thumbnails, and copies of EXIF and XMP, which may contain further ones.
_PREVIEW_IDS = (0x0409, 0x040C, 0x0422, 0x0423, 0x0424)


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


def remove_previews(block: bytes) -> bytes:
    """Removes the resources that contain an image."""
    return b"".join(
        stored
        for code, data, stored in _iterate_resources(block)
        if code not in _PREVIEW_IDS and not EMBEDDED_IMAGE.search(data)
    )
