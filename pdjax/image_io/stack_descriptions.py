"""What the description of a TIFF declares about its planes: ImageJ's, OME's or tifffile's."""

import contextlib
import json
import math
import re
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from pdjax.image_io import ome

_IMAGEJ_FIELD = re.compile(rb"^(images|channels|slices|frames)=(\d+)", re.MULTILINE)


class StackDescription(NamedTuple):
    """The declared structure of a TIFF.

    Attributes:
        plane_count: the least number of planes that the file must have.
        get_channel: maps a page's index to a key that is equal for pages of one channel.
        content: the description for a file with other pixels, or None if it cannot be kept.
        is_measurement: whether it describes scientific data, whose samples are no colours.
    """

    plane_count: int = 1
    get_channel: Callable[[int], Hashable] = lambda index: 0
    content: bytes | None = b""
    is_measurement: bool = False


def _parse_json(description: bytes) -> dict[str, Any] | None:
    """Returns tifffile's description, if it has a valid shape."""
    with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
        fields = json.loads(description.rstrip(b"\0"))
        if fields["shape"] and all(type(size) is int and size > 0 for size in fields["shape"]):
            return fields
    return None


def parse_description(
    description: bytes, page_count: int, page_size: int, file_name: str
) -> StackDescription:
    """Interprets the description of the first of `page_count` pages, of `page_size` samples."""
    if description.startswith(b"ImageJ="):
        sizes = {name: int(value) for name, value in _IMAGEJ_FIELD.findall(description)}
        channel_count = max(sizes.get(b"channels", 1), 1)
        count = sizes.get(b"images", 1)
        return StackDescription(count, lambda index: index % channel_count, description, True)
    if ome.is_ome(description):
        channels, content = ome.parse_ome(description, page_count, file_name)
        return StackDescription(1, channels.get, content, True)
    if (fields := _parse_json(description)) is None:
        return StackDescription(content=description)
    shape, axis = fields["shape"], str(fields.get("axes")).find("C")
    step = math.prod(shape[axis + 1 :]) // page_size if 0 <= axis < len(shape) else 0
    return StackDescription(
        math.prod(shape) // page_size,
        lambda index: step and index // step % shape[axis],
        description,
    )


def resize_description(
    description: bytes, old_size: tuple[int, ...], new_size: tuple[int, ...]
) -> bytes | None:
    """Returns the description of a crop, or None if `description` does not state the size."""
    if ome.is_ome(description):
        return ome.resize_ome(description, *new_size)
    if (fields := _parse_json(description)) is None:
        return None
    shape = fields["shape"]
    starts = [i for i in range(len(shape)) if tuple(shape[i : i + 2]) == old_size]
    if not starts:
        return b"\0"
    shape[starts[-1] : starts[-1] + 2] = new_size
    axes = {"axes": fields["axes"][: len(shape)]} if isinstance(fields.get("axes"), str) else {}
    return json.dumps({"shape": shape, **axes}).encode() + b"\0"
