"""HEIC and AVIF input."""

import io
import re
import struct

import numpy as np

from pdjax.errors import InputError
from pdjax.image_io import exif, vips
from pdjax.image_io.color_profiles import ColorDescription
from pdjax.image_io.image_page import (
    CONTENT_CREDENTIALS,
    ImagePage,
    Kind,
    MetadataBlock,
    check_image_size,
)
from pdjax.utils.text import summarize_error

_NCLX_BOX = re.compile(rb"\0\0\0\x13colrnclx(....)", re.DOTALL)
_TIFF_HEADER = re.compile(rb"II\*\0|MM\0\*")
# An item reference from one colour image to the alpha by which it is premultiplied.
_PREMULTIPLIED_BOX = re.compile(rb"\0\0\0(\x0eprem..|\x12prem....)\0\x01", re.DOTALL)
_C2PA_BOX = b"uuid" + bytes.fromhex("d8fec3d61b0e483c92975828877ec481")
_MAX_HEADER_BYTES = 2**18


def _attach_metadata(
    page: ImagePage, content: bytes, values: dict[Kind, bytes | None]
) -> ImagePage:
    block = values["exif"] or b""
    values["exif"] = block[match.start() :] if (match := _TIFF_HEADER.search(block)) else None
    page.metadata = [MetadataBlock(kind, value) for kind, value in values.items() if value]
    if not values["icc"] and (match := _NCLX_BOX.search(content, 0, _MAX_HEADER_BYTES)):
        description = ColorDescription.from_cicp(*struct.unpack(">2H", match[1]))
        if not description.is_srgb:
            page.metadata.append(MetadataBlock("color", description))
    if _C2PA_BOX in content:
        page.dropped_features.append(CONTENT_CREDENTIALS)
    if page.extra_samples and _PREMULTIPLIED_BOX.search(content, 0, _MAX_HEADER_BYTES):
        page.extra_samples = (1,)
    if (values["icc"] or b"")[16:20] == b"GRAY" and page.color_count == 3:  # The decoder gives RGB.
        page.pixels, page.color_count = np.delete(page.pixels, (1, 2), -1), 1
    page.encoding["is_upright"] = exif.read_orientation(values["exif"]) != 1  # The decoder rotates.
    return page


def read_avif(content: bytes, max_megapixels: float) -> ImagePage:
    """Decodes an AVIF through libvips."""
    image = vips.open_buffer(content, max_megapixels)
    fields: dict[Kind, str] = {"exif": "exif-data", "xmp": "xmp-data", "icc": "icc-profile-data"}
    values = {kind: vips.get_field(image, name) for kind, name in fields.items()}
    return _attach_metadata(vips.decode_page(image, "avif"), content, values)


def read_heic(content: bytes, max_megapixels: float) -> ImagePage:
    """Decodes a HEIC through pillow-heif, whose wheels are GPL and therefore an extra."""
    try:
        import pillow_heif
    except ImportError:
        raise InputError('reading HEIC needs an extra: pip install "pdjax[heic]"') from None
    try:
        file = pillow_heif.open_heif(io.BytesIO(content), convert_hdr_to_8bit=False)
        check_image_size(file.size[0], file.size[1], max_megapixels)
        if len(file) > 1:
            raise InputError(f"it has {len(file)} frames; split it into single images")
        pixels = np.atleast_3d(np.array(file))
    except InputError:
        raise
    except (ValueError, EOFError, RuntimeError) as error:
        raise InputError(f"corrupt or truncated ({summarize_error(error)})") from None
    color_count = 3 if pixels.shape[-1] > 2 else 1
    page = ImagePage(pixels, "heic", color_count, (2,) * (pixels.shape[-1] - color_count))
    if file.info.get("aux") or file.info.get("depth_images"):
        page.dropped_features.append("the gain, depth or matte layers")
    keys: dict[Kind, str] = {"exif": "exif", "xmp": "xmp", "icc": "icc_profile"}
    return _attach_metadata(page, content, {kind: file.info.get(key) for kind, key in keys.items()})
