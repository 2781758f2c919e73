"""Changes of geometry, and the changes of metadata that they require."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from pdjax.errors import InputError
from pdjax.image_io import exif, photoshop, stack_descriptions, xmp
from pdjax.image_io.image_page import ImagePage, Kind, MetadataBlock, Resolution
from pdjax.image_io.plain_text import is_image_free

# By EXIF orientation: whether to transpose, and then the axes to flip.
ORIENTATIONS = {
    **{1: (False, ()), 2: (False, (1,)), 3: (False, (0, 1)), 4: (False, (0,))},
    **{5: (True, ()), 6: (True, (1,)), 7: (True, (0, 1)), 8: (True, (0,))},
}


def _edit_metadata(page: ImagePage, edits: dict[Kind, Callable[[Any], Any]]) -> ImagePage:
    """Applies `edits` by kind. A block that cannot be parsed is dropped."""
    metadata, dropped = [], [*page.dropped_features]
    for block in page.metadata:
        try:
            value = edits[block.kind](block.value) if block.kind in edits else block.value
            metadata.append(block if value == block.value else MetadataBlock(block.kind, value))
        except InputError:
            dropped.append(f"the unreadable {block.name}")
    return dataclasses.replace(page, metadata=metadata, dropped_features=dropped)


def remove_exif_thumbnail(page: ImagePage) -> ImagePage:
    """Removes the EXIF thumbnail, and reports it."""
    edited = _edit_metadata(page, {"exif": exif.remove_thumbnail})
    if edited.get_metadata("exif") not in (None, page.get_metadata("exif")):
        edited.dropped_features.append("the EXIF thumbnail")
    return edited


def _update_geometry(page: ImagePage) -> ImagePage:
    height, width, _ = page.pixels.shape
    return _edit_metadata(
        page,
        {
            "exif": lambda block: exif.set_geometry(block, width, height),
            "xmp": xmp.reset_orientation,
        },
    )


def _transpose(resolution: Resolution | None) -> Resolution | None:
    return resolution and resolution._replace(x=resolution.y, y=resolution.x)


def apply_orientation(page: ImagePage) -> ImagePage:
    """Rotates the pixels as the EXIF orientation says, and resets that."""
    orientation = exif.read_orientation(page.get_metadata("exif"))
    if page.encoding.get("is_upright"):
        return _update_geometry(page)
    if orientation == 1:
        return page
    should_transpose, axes = ORIENTATIONS[orientation]
    pixels = np.flip(page.pixels.swapaxes(0, 1) if should_transpose else page.pixels, axes)
    page = dataclasses.replace(page, pixels=np.ascontiguousarray(pixels))
    if should_transpose:
        page = _edit_metadata(page, {"exif": exif.swap_resolution_axes, "resolution": _transpose})
    return _update_geometry(remove_exif_thumbnail(page))


def strip_metadata(page: ImagePage) -> ImagePage:
    """Returns the upright page with only its colour description and its resolution."""
    upright = apply_orientation(page)
    metadata = [block for block in upright.metadata if block.kind in ("icc", "color")]
    resolution = exif.read_resolution(page.get_metadata("exif")) or page.get_metadata("resolution")
    if resolution and page.format != "webp":  # WebP would need an EXIF block for it.
        metadata.append(MetadataBlock("resolution", resolution))
    return dataclasses.replace(upright, metadata=metadata, dropped_features=page.dropped_features)


def _may_contain_image(block: MetadataBlock) -> bool:
    if block.kind in ("text", "comment"):
        return not is_image_free(block.value or b"")
    return block.kind in ("private", "derived")


def crop_page(page: ImagePage, region: tuple[slice, slice]) -> ImagePage:
    """Crops an upright page, and keeps only the metadata that is known to contain no image."""
    pixels, removed = page.pixels[region], []

    def filter_exif(block: bytes) -> bytes:
        reader, directory = exif.parse_exif(block)
        description = directory.get(exif.IMAGE_DESCRIPTION)
        resized = description and stack_descriptions.resize_description(
            description.data, page.pixels.shape[:2], pixels.shape[:2]
        )
        if description and resized:
            del directory[exif.IMAGE_DESCRIPTION]
        directory, names = exif.select_image_free_tags(directory)
        if description and resized:
            directory[exif.IMAGE_DESCRIPTION] = description._replace(data=resized)
        removed.extend(names)
        return exif.build_exif(directory, reader.layout.byte_order)

    # A stored segment can contain more than its value, such as a JFIF thumbnail.
    metadata = [
        block if block.kind in ("icc", "color", "text") else block._replace(stored=None)
        for block in page.metadata
        if not _may_contain_image(block)
    ]
    dropped = [*page.dropped_features, *(b.name for b in page.metadata if _may_contain_image(b))]
    cropped = _edit_metadata(
        remove_exif_thumbnail(
            dataclasses.replace(page, pixels=pixels, metadata=metadata, dropped_features=dropped)
        ),
        {
            "exif": filter_exif,
            "xmp": xmp.remove_previews,
            "photoshop": photoshop.remove_previews,
            "iptc": photoshop.remove_iptc_previews,
        },
    )
    cropped.dropped_features += removed
    return _update_geometry(cropped)
