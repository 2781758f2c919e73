"""Decoding of a camera raw file's samples, through LibRaw."""

import contextlib
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from pdjax.errors import InputError
from pdjax.image_io import ifd
from pdjax.image_io.image_page import check_image_size
from pdjax.image_io.raw import tags
from pdjax.image_io.raw.raw_image import RawImage

_FOVEON_SIGNATURE = b"FOVb"


@contextlib.contextmanager
def use_libraw() -> Iterator[Any]:
    """Yields rawpy, and converts its exceptions to InputError."""
    try:
        import rawpy
    except ImportError:
        raise InputError('reading camera raw files needs rawpy: pip install "pdjax[raw]"') from None
    try:
        yield rawpy
    except rawpy.LibRawError as error:
        cause = error.args[0].decode() if isinstance(error.args[0], bytes) else error
        raise InputError(f"LibRaw cannot decode this raw file ({cause})") from None


def _read_neutral(libraw: Any) -> np.ndarray:
    """Returns the response to white, as shot or else in daylight."""
    for multipliers in (libraw.camera_whitebalance[:3], libraw.daylight_whitebalance[:3]):
        if libraw.num_colors > 1 and min(multipliers) > 0:
            return multipliers[1] / np.array(multipliers)
    return np.ones(3)


def _read_pattern(libraw: Any) -> tuple[np.ndarray | None, np.ndarray]:
    """Returns `RawImage.pattern` and `RawImage.black_level`."""
    sizes, levels = libraw.sizes, np.array(libraw.black_level_per_channel)
    if libraw.raw_image.ndim == 3 or libraw.num_colors == 1:
        return None, levels[: min(libraw.num_colors, 3)].reshape(1, 1, -1)
    indices = np.roll(libraw.raw_pattern, (-sizes.top_margin, -sizes.left_margin), (0, 1))
    return np.where(indices == 3, 1, indices), levels[indices, None]


def _describe_proprietary_file(content: bytes, raw: RawImage) -> None:
    try:
        raw.directory, raw.layout = tags.read_exif_tags(content)
    except InputError:
        raw.dropped_features.append("EXIF")
    raw.directory |= tags.build_sensor_tags(raw.layout, raw.libraw, raw.pattern, raw.neutral)
    raw.directory |= tags.build_level_tags(raw.layout, raw.black_level, raw.white_level)
    # The margins stay: RawTherapee looks up a camera's crop and levels by the size of its frame.
    (top, bottom, _), (left, right, _) = (
        part.indices(size) for part, size in zip(raw.visible, raw.samples.shape, strict=False)
    )
    raw.directory[tags.ACTIVE_AREA] = raw.layout.pack_entry(ifd.LONG, top, left, bottom, right)
    names = (raw.directory.get(code) for code in (tags.MAKE, tags.MODEL))
    model = b" ".join(name.data.partition(b"\0")[0].strip() for name in names if name)
    raw.directory[50708] = ifd.Entry(ifd.ASCII, (model or b"unknown camera") + b"\0")
    raw.dropped_features.append("any lens correction and picture style of the camera's maker")


def read_raw(content: bytes, max_megapixels: float) -> RawImage:
    """Decodes the samples, without demosaicing or clipping them."""
    if content.startswith(_FOVEON_SIGNATURE):
        raise InputError(
            "LibRaw gets the colours of a Foveon sensor wrong; convert it to DNG first"
        )
    dng = tags.read_dng_tags(content)
    with use_libraw() as rawpy:
        libraw = rawpy.imread(types.SimpleNamespace(read=lambda: content))  # It is not copied.
        check_image_size(libraw.sizes.raw_width, libraw.sizes.raw_height, max_megapixels)
        samples = np.atleast_3d(libraw.raw_image)[..., : min(libraw.num_colors, 3)]
    sizes = libraw.sizes
    top, left = sizes.top_margin, sizes.left_margin
    visible = np.s_[top : top + sizes.height, left : left + sizes.width]
    # SuperCCD sensors are rotated, and a few early sensors have filters of other colours.
    is_regular = samples[visible].shape[:2] == (sizes.height, sizes.width) and (
        libraw.num_colors == 1 or (libraw.num_colors, libraw.color_desc) == (3, b"RGBG")
    )
    pattern, black_level = _read_pattern(libraw)
    raw = RawImage(
        libraw=libraw,
        content=content,
        samples=samples,
        visible=visible,
        pattern=pattern,
        black_level=black_level,
        white_level=libraw.white_level,
        neutral=_read_neutral(libraw),
        directory={},
        layout=ifd.Layout(),
        is_dng=bool(dng),
        is_regular=is_regular,
    )
    if not dng:
        _describe_proprietary_file(content, raw)
        return raw
    (raw.directory, raw.layout), keeps_levels = dng
    if not keeps_levels:  # LibRaw has linearised the samples, and converted them to integers.
        for code in (*tags.BLACK_LEVEL_DELTAS, *tags.OPCODE_LISTS[:2]):
            raw.directory.pop(code, None)
        raw.directory |= tags.build_level_tags(raw.layout, raw.black_level, raw.white_level)
    return raw
