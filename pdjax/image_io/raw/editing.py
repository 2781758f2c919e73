"""Cropping of a raw image, and removal of its metadata."""

import dataclasses

import numpy as np

from pdjax.image_io import exif, ifd
from pdjax.image_io.editing import ORIENTATIONS
from pdjax.image_io.raw import opcodes, tags
from pdjax.image_io.raw.raw_image import RawImage, Region

_CFA_TAGS = (33421, 33422)
# An editor demosaics a border of this many photosites around the crop, and does not show it.
_CROP_MARGIN = 8
# Tags that depend on the position in the image, or that may contain an image.
_UNCROPPABLE_TAGS = frozenset(
    (tags.ACTIVE_AREA, tags.MASKED_AREAS, tags.USER_CROP, tags.PRIVATE_DATA, 52525, 52544)
) | {*tags.OPCODE_LISTS, *tags.BLACK_LEVEL_DELTAS}
# The colour description: matrices, balances, illuminants, and the tables of the profile.
_COLOR_TAGS = frozenset(
    (*range(50706, 50740), 50778, 50779, 50780, *range(50931, 50943), 50964, 50965, 50981, 50982)
) | {*range(51107, 51111), *range(52529, 52539), *_CFA_TAGS}


def _get_orientation(raw: RawImage) -> tuple[bool, tuple[int, ...]]:
    orientation = int((*raw.get_numbers(exif.ORIENTATION), 1)[0])
    return ORIENTATIONS.get(orientation, ORIENTATIONS[1])


def get_upright_shape(raw: RawImage) -> tuple[int, ...]:
    """Returns the height and the width that an editor shows."""
    return raw.samples[raw.default_crop].shape[:2][:: -1 if _get_orientation(raw)[0] else 1]


def locate_upright_region(raw: RawImage, region: Region) -> Region:
    """Converts a region of the upright, developed image to one of `raw.samples`."""
    is_transposed, flipped_axes = _get_orientation(raw)
    step = -1 if is_transposed else 1
    ranges = [
        range(crop.start, crop.stop)[:: -1 if axis in flipped_axes else 1][region[axis]]
        for axis, crop in enumerate(raw.default_crop[::step])
    ]
    rows, columns = (slice(min(indices), max(indices) + 1) for indices in ranges[::step])
    return rows, columns


def crop_raw(raw: RawImage, region: Region) -> RawImage:
    """Keeps the samples in `region`, a small border, and only the tags known to hold no image."""
    opcodes.apply_gain_maps(raw)
    rows, columns = (
        slice(
            visible.start + max(part.start - visible.start - _CROP_MARGIN, 0) // period * period,
            min(part.stop + _CROP_MARGIN, visible.stop),
        )
        for part, visible, period in zip(
            region, raw.visible, raw.black_level.shape[:2], strict=True
        )
    )
    samples, layout = raw.samples[rows, columns], raw.layout
    directory, dropped = exif.select_image_free_tags(
        {code: entry for code, entry in raw.directory.items() if code in exif.DESCRIPTIVE_TAGS}
    )
    directory |= {code: raw.directory[code] for code in _COLOR_TAGS & raw.directory.keys()}
    directory = {code: entry for code, entry in directory.items() if code not in _UNCROPPABLE_TAGS}
    directory |= tags.build_level_tags(layout, raw.black_level, raw.white_level)
    origin = region[1].start - columns.start, region[0].start - rows.start
    directory[tags.CROP_ORIGIN] = layout.pack_entry(ifd.LONG, *origin)
    directory[tags.CROP_SIZE] = layout.pack_entry(ifd.LONG, *raw.samples[region].shape[1::-1])
    if raw.pattern is not None:
        directory[_CFA_TAGS[1]] = layout.pack_entry(ifd.BYTE, *raw.pattern.ravel().tolist())
    dropped += opcodes.list_unapplied_opcodes(raw)
    dropped += ["XMP"] * (tags.XMP in raw.directory)
    dropped += ["the maker's private data"] * (tags.PRIVATE_DATA in raw.directory)
    return dataclasses.replace(
        raw,
        samples=samples,
        visible=np.s_[0 : samples.shape[0], 0 : samples.shape[1]],
        directory=directory,
        dropped_features=raw.dropped_features + dropped,
    )


def strip_raw_metadata(raw: RawImage) -> RawImage:
    """Keeps only what an editor needs to render the samples, which includes the camera's model."""
    required = _COLOR_TAGS | _UNCROPPABLE_TAGS | {tags.MAKE, tags.MODEL, exif.ORIENTATION}
    codes = (required - tags.IDENTIFYING_TAGS) & raw.directory.keys()
    return dataclasses.replace(raw, directory={code: raw.directory[code] for code in codes})
