"""Conversion of a page to what another file format can contain."""

import dataclasses

import numpy as np

from pdjax.errors import InputError
from pdjax.image_io import exif, vips
from pdjax.image_io.color_profiles import get_icc_profile
from pdjax.image_io.editing import apply_orientation, remove_exif_thumbnail
from pdjax.image_io.image_page import ImagePage, MetadataBlock
from pdjax.tiling.arrays import get_full_scale, is_on_display_scale

_DEEPEST_DTYPES: dict[str, np.dtype] = {
    "jpeg": np.dtype("uint8"),
    "webp": np.dtype("uint8"),
    "png": np.dtype("uint16"),
}
_MAX_JPEG_EXIF_BYTES = 65_527


def quantize_pixels(pixels: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Rescales to an unsigned `dtype`, row by row to bound memory."""
    result, white = np.empty(pixels.shape, dtype), get_full_scale(dtype)
    for row, source in zip(result, pixels, strict=True):
        row[:] = np.rint(source * np.float64(white / get_full_scale(pixels.dtype))).clip(0, white)
    return result


def expand_palette(page: ImagePage) -> ImagePage:
    """Replaces the indices of a TIFF page that has a "palette" by their RGB colours."""
    if (palette := page.encoding.get("palette")) is None:
        return page
    if palette.max() < 256 or not (palette % 257).any() or not (palette % 256).any():
        palette = (palette >> (8 if palette.max() > 255 else 0)).astype(np.uint8)
    pixels = np.dstack([palette[page.pixels[..., 0]], page.pixels[..., 1:].astype(palette.dtype)])
    encoding = {name: value for name, value in page.encoding.items() if name != "palette"}
    return dataclasses.replace(page, pixels=pixels, color_count=3, encoding=encoding)


def _convert_channels(page: ImagePage, format: str) -> None:
    """Leaves at most straight alpha, in place. JPEG is composited onto white."""
    alpha, white = page.alpha, get_full_scale(page.pixels.dtype)
    if len(page.extra_samples) > (alpha is not None):
        page.dropped_features.append("the extra channels")
    colors, is_premultiplied = page.colors, 1 in page.extra_samples
    if alpha is not None and (is_premultiplied or format == "jpeg"):
        colors, paper = colors.copy(), 0 if page.color_count == 4 else white
        for row, opacity in zip(colors, alpha[..., None] / white, strict=True):
            straight = row / np.maximum(opacity, 1e-9) if is_premultiplied else row
            value = straight * opacity + paper * (1 - opacity) if format == "jpeg" else straight
            row[:] = np.rint(value).clip(0, white)
    if alpha is not None and format == "jpeg":
        page.dropped_features.append("alpha")
    keeps_alpha = alpha is not None and format != "jpeg"
    page.pixels = np.dstack([colors, alpha]) if keeps_alpha else colors  # type: ignore[list-item]
    page.extra_samples = (2,) * keeps_alpha


def _convert_pixels(page: ImagePage, format: str) -> None:
    """Converts the pixels in place, for any format but TIFF."""
    dtype, deepest = page.pixels.dtype, _DEEPEST_DTYPES[format]
    if not is_on_display_scale(page.pixels):
        raise InputError(
            f"the input's samples are {dtype} in their own units, which {format.upper()} cannot "
            "contain; the output must be a TIFF"
        )
    if dtype.kind == "f" or dtype.itemsize > deepest.itemsize:
        page.dropped_features.append(f"the depth of {8 * dtype.itemsize} bits")
        page.pixels = quantize_pixels(page.pixels, deepest)
    if page.extra_samples:
        _convert_channels(page, format)
    # WebP has no gray mode, so a gray profile would not match its pixels.
    has_gray_profile = page.color_count == 1 and format == "webp" and page.get_metadata("icc")
    if (page.color_count == 4 and format != "jpeg") or has_gray_profile:
        page.dropped_features.append("the gray profile" if has_gray_profile else "CMYK")
        image = vips.convert_to_srgb(page, page.get_metadata("icc"), 8 * page.pixels.itemsize)
        page.pixels, page.color_count = vips.to_array(image), 3
        page.metadata = [block for block in page.metadata if block.kind != "icc"]


def _convert_metadata(page: ImagePage, format: str) -> list[MetadataBlock]:
    blocks = [block._replace(stored=None) for block in page.metadata if block.value is not None]
    resolution = exif.read_resolution(page.get_metadata("exif"))
    if resolution and format != "tiff" and resolution.unit != 1:
        blocks = [
            MetadataBlock("resolution", resolution),
            *(b for b in blocks if b.kind != "resolution"),
        ]
    elif resolution:
        blocks = [block for block in blocks if block.kind != "resolution"]
    if (description := page.get_metadata("color")) and format != "png":
        blocks = [block for block in blocks if block.kind not in ("color", "icc")]
        if profile := get_icc_profile(page):
            blocks.append(MetadataBlock("icc", profile))
        if description.is_hdr:
            page.dropped_features.append(
                "the HDR transfer function (the ICC profile clips highlights)"
            )
    for index, block in enumerate(blocks):
        if format == "jpeg" and block.kind == "exif" and len(block.value) > _MAX_JPEG_EXIF_BYTES:
            try:
                blocks[index] = block._replace(value=exif.remove_maker_note(block.value))
            except InputError:
                continue  # The writer reports the block as dropped.
            page.dropped_features.append("the maker note")
    return blocks


def convert_page(page: ImagePage, format: str) -> ImagePage:
    """Returns `page` as the writer of `format` takes it, with each loss in `dropped_features`."""
    derived = [block.name for block in page.metadata if block.kind == "derived"]
    metadata = [block for block in page.metadata if block.kind != "derived"]
    page = dataclasses.replace(
        page, metadata=metadata, dropped_features=page.dropped_features + derived
    )
    if format == page.format:
        return page
    page = apply_orientation(
        expand_palette(page)
    )  # Viewers respect an orientation tag in some formats only.
    if format == "tiff":
        page = remove_exif_thumbnail(page)
    page = dataclasses.replace(page, encoding={}, dropped_features=[*page.dropped_features])
    page.metadata = _convert_metadata(page, format)
    if format != "tiff":
        _convert_pixels(page, format)
    return page
