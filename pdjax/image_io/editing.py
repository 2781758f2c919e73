"""Changes of geometry, and the changes of metadata that they require."""

import dataclasses
import re
from collections.abc import Callable

import numpy as np

from pdjax.errors import InputError
from pdjax.image_io import exif, photoshop, xmp
from pdjax.image_io.image_page import ImagePage, Kind, MetadataBlock

# By EXIF orientation: whether to transpose, and then the axes to flip.
_ORIENTATIONS = {
    **{1: (False, ()), 2: (False, (1,)), 3: (False, (0, 1)), 4: (False, (0,))},
    **{5: (True, ()), 6: (True, (1,)), 7: (True, (0, 1)), 8: (True, (0,))},
}
_BASE64_IMAGE = re.compile(rb"/9j/[\w+/]{16}|iVBORw0KGgo")
_IMAGE_DESCRIPTION = 270
# OME and tifffile store the image size in the description.
_SIZE_DESCRIPTION = re.compile(rb'^\{"shape"|SizeX=')


def _edit_metadata(page: ImagePage, edits: dict[Kind, Callable[[bytes], bytes]]) -> ImagePage:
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


def apply_orientation(page: ImagePage) -> ImagePage:
    """Rotates the pixels as the EXIF orientation says, and resets that."""
    orientation = exif.read_orientation(page.get_metadata("exif"))
    if page.encoding.get("is_upright"):
        return _update_geometry(page)
    if orientation == 1:
        return page
    should_transpose, axes = _ORIENTATIONS[orientation]
    pixels = np.flip(page.pixels.swapaxes(0, 1) if should_transpose else page.pixels, axes)
    page = dataclasses.replace(page, pixels=np.ascontiguousarray(pixels))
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
    if block.kind not in ("text", "comment", "iptc") or not block.value:
        return block.kind == "private"
    return bool(exif.EMBEDDED_IMAGE.search(block.value) or _BASE64_IMAGE.search(block.value))


def crop_page(page: ImagePage, region: tuple[slice, slice]) -> ImagePage:
    """Crops an upright page, and removes all metadata that may show the rest of the image."""
    dropped = [*page.dropped_features, *(b.name for b in page.metadata if _may_contain_image(b))]
    metadata = []
    for block in page.metadata:
        # A JFIF segment may contain a thumbnail, and so may an orphaned XMP extension.
        if block.kind in ("resolution", "xmp"):
            block = block._replace(stored=None)
        if not _may_contain_image(block):
            metadata.append(block)
    page = dataclasses.replace(
        page, pixels=page.pixels[region], metadata=metadata, dropped_features=dropped
    )

    def clean_exif(block: bytes) -> bytes:
        reader, directory = exif.parse_exif(block)
        if _SIZE_DESCRIPTION.search(getattr(directory.get(_IMAGE_DESCRIPTION), "data", b"")):
            del directory[_IMAGE_DESCRIPTION]
            block = exif.build_exif(directory, reader.layout.byte_order)
        if exif.EMBEDDED_IMAGE.search(block):
            removed.append("the maker note and its preview")
            return exif.remove_maker_note(block)
        return block

    removed: list[str] = []
    page = _edit_metadata(
        remove_exif_thumbnail(page),
        {"exif": clean_exif, "xmp": xmp.remove_previews, "photoshop": photoshop.remove_previews},
    )
    page.dropped_features += removed
    return _update_geometry(page)
