"""OME-XML: the planes that it declares, and its references to files."""

import math
import uuid
from typing import Any, NamedTuple

import numpy as np

from pdjax.errors import InputError
from pdjax.image_io.xml_documents import iterate_children, parse_document, remove_images

_IMAGE_ELEMENTS = ("BinData", "Thumbnail", "BinaryFile", "Mask")
_DECLARATION = b'<?xml version="1.0" encoding="UTF-8"?>'


class OmeDescription(NamedTuple):
    """`channels` maps a page to its image and channel. `content` is None if it cannot be kept."""

    channels: dict[int, tuple[int, int]]
    content: bytes | None


def is_ome(description: bytes) -> bool:
    """Returns whether a TIFF's description is OME-XML."""
    return description.rstrip(b"\0 \t\r\n").endswith(b"OME>")


def _get_integer(element: Any, name: str, default: int) -> int:
    return int(element.getAttribute(name) or default)


def _serialize(root: Any) -> bytes:
    return _DECLARATION + root.toxml().encode() + b"\0"


def _map_planes(pixels: Any, entries: list[Any], page_count: int) -> dict[int, int]:
    """Returns the channel of each page that the TiffData `entries` list."""
    sizes = {axis: _get_integer(pixels, f"Size{axis}", 1) for axis in "CZT"}
    channels = iterate_children(pixels, "Channel")
    sample_counts = [_get_integer(channel, "SamplesPerPixel", 1) for channel in channels]
    sizes["C"] = max(sizes["C"] // max([*sample_counts, 1]), 1)
    axes = (pixels.getAttribute("DimensionOrder") or "XYZCT")[:1:-1]
    shape = [sizes[axis] for axis in axes]
    result: dict[int, int] = {}
    for entry in entries:
        first = np.ravel_multi_index([_get_integer(entry, f"First{a}", 0) for a in axes], shape)
        start = _get_integer(entry, "IFD", 0)
        default_count = 1 if entry.hasAttribute("IFD") else math.prod(shape) - int(first)
        count = _get_integer(entry, "PlaneCount", default_count)
        if start + count > page_count or len(result) + count > page_count:
            raise InputError(
                f"truncated: its OME-XML declares at least {max(start, len(result)) + count} "
                f"planes, and it has {page_count}"
            )
        indices = np.unravel_index(first + np.arange(count), shape)[axes.index("C")]
        result.update(zip(range(start, start + count), indices.tolist(), strict=True))
    return result


def parse_ome(description: bytes, page_count: int, file_name: str) -> OmeDescription:
    """Checks the planes of this file, and rewrites the XML so that it refers to no other file."""
    root = parse_document(description)
    own_uuid, is_complete = root.getAttribute("UUID"), not any(iterate_children(root, "BinaryOnly"))
    references = root.getElementsByTagNameNS("*", "UUID")
    names = {reference.getAttribute("FileName") for reference in references}

    def is_local(entry: Any) -> bool:
        return all(
            "".join(node.data for node in reference.childNodes).strip() == own_uuid
            if own_uuid
            else len(names) == 1 or reference.getAttribute("FileName") == file_name
            for reference in iterate_children(entry, "UUID")
        )

    channels: dict[int, tuple[int, int]] = {}
    for index, image in enumerate(list(iterate_children(root, "Image"))):
        for pixels in iterate_children(image, "Pixels"):
            entries = list(iterate_children(pixels, "TiffData"))
            local_entries = list(filter(is_local, entries))
            planes = _map_planes(pixels, local_entries, page_count)
            channels.update((page, (index, channel)) for page, channel in planes.items())
            if entries and not local_entries:  # An image of the same set, in another file.
                root.removeChild(image)
            is_complete &= len(local_entries) in (0, len(entries))
    if not is_complete or (references and not channels):
        return OmeDescription(channels, None)
    if not references and not own_uuid:
        return OmeDescription(channels, description)
    for reference in references:
        reference.parentNode.removeChild(reference)
    root.setAttribute("UUID", uuid.uuid4().urn)
    return OmeDescription(channels, _serialize(root))


def resize_ome(description: bytes, height: int, width: int) -> bytes:
    """Describes a crop. Regions of interest, and all that may contain an image, are removed."""
    root = parse_document(description)
    remove_images(root, (*_IMAGE_ELEMENTS, "ROI", "ROIRef"))
    for pixels in root.getElementsByTagNameNS("*", "Pixels"):
        pixels.setAttribute("SizeX", str(width))
        pixels.setAttribute("SizeY", str(height))
    return _serialize(root)
