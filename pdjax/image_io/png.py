"""PNG: pixels through libvips, and all other chunks copied."""

import dataclasses
import io
import struct
import zlib
from typing import BinaryIO

import numpy as np
import png

from pdjax.errors import InputError
from pdjax.image_io import exif, vips
from pdjax.image_io.color_profiles import ColorDescription
from pdjax.image_io.image_page import (
    CONTENT_CREDENTIALS,
    ImagePage,
    Kind,
    MetadataBlock,
    Resolution,
)

Chunk = tuple[bytes, bytes]
_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"IDAT", b"IEND", b"tRNS", b"sBIT", b"hIST", b"iDOT")
_COLOR_CHUNKS = (b"cICP", b"sRGB", b"gAMA", b"cHRM")
_TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
_DESCRIPTIVE_CHUNKS = (b"tIME", b"bKGD", b"cLLI", b"mDCV", b"sCAL", b"pCAL", b"sTER")
_XMP_KEY, _COMMENT_KEY = b"XML:com.adobe.xmp", b"Comment"
# ImageMagick stores binary metadata as hexadecimal text under this prefix.
_RAW_PROFILE_PREFIX = b"Raw profile type "
_MAX_DECOMPRESSED_BYTES = 2**26
_FIXED_POINT_SCALE = 100_000
_METRES_PER_UNIT = {1: 1, 2: 0.0254, 3: 0.01}


class _Decompressor:
    """Inflates the metadata of one file, up to a total size."""

    def __init__(self) -> None:
        self._remaining_bytes = _MAX_DECOMPRESSED_BYTES

    def __call__(self, data: bytes) -> bytes:
        result = zlib.decompressobj().decompress(data, self._remaining_bytes + 1)
        self._remaining_bytes -= len(result)
        if self._remaining_bytes < 0:
            raise InputError(
                f"its compressed metadata exceeds the limit of {_MAX_DECOMPRESSED_BYTES >> 20} MiB"
            )
        return result


def _parse_text(chunk: Chunk, decompress: _Decompressor) -> MetadataBlock:
    name, (key, _, text) = chunk[0], chunk[1].partition(b"\0")
    if name == b"zTXt":
        text = decompress(text[1:])
    elif name == b"iTXt":  # A compression flag and method, a language and a translated key.
        is_compressed, text = text[0], text[2:].split(b"\0", 2)[2]
        text = decompress(text) if is_compressed else text
    label = f"the PNG text {key.decode('latin-1')!r}"
    if key == _XMP_KEY:
        return MetadataBlock("xmp", text, [chunk])
    if key == _COMMENT_KEY:
        return MetadataBlock(
            "comment", text if name == b"iTXt" else text.decode("latin-1").encode(), [chunk]
        )
    if key == _RAW_PROFILE_PREFIX + b"exif":
        block = bytes.fromhex(b"".join(text.split()[2:]).decode())
        return MetadataBlock("exif", block.removeprefix(exif.HEADER), [chunk])
    return MetadataBlock(
        "private" if key.startswith(_RAW_PROFILE_PREFIX) else "text", text, [chunk], label
    )


def _parse_known_chunk(chunk: Chunk, decompress: _Decompressor) -> MetadataBlock | None:
    name, data = chunk
    if name in _TEXT_CHUNKS:
        return _parse_text(chunk, decompress)
    if name == b"eXIf":
        return MetadataBlock("exif", data.removeprefix(exif.HEADER), [chunk])
    if name == b"iCCP":
        return MetadataBlock("icc", decompress(data.partition(b"\0")[2][1:]), [chunk])
    if name == b"pHYs":
        x, y, is_metric = struct.unpack(">2IB", data)
        resolution = Resolution(x / 100, y / 100, 3) if is_metric else Resolution(x, y, 1)
        return MetadataBlock("resolution", resolution, [chunk])
    return None


def _parse_chunk(chunk: Chunk, decompress: _Decompressor) -> MetadataBlock:
    name, data = chunk
    try:
        if block := _parse_known_chunk(chunk, decompress):
            return block
    except InputError:
        raise
    except (ValueError, IndexError, zlib.error, struct.error):
        pass  # A corrupt chunk is treated as an unknown one.
    label = CONTENT_CREDENTIALS if name == b"caBX" else f"the {name.decode('latin-1')} chunk"
    # An upper-case fourth letter marks a chunk that depends on the pixels.
    kind: Kind = "derived" if name[3:].isupper() else "private"
    return MetadataBlock("text" if name in _DESCRIPTIVE_CHUNKS else kind, data, [chunk], label)


def _parse_color(chunks: dict[bytes, bytes]) -> ColorDescription:
    if len(chunks.get(b"cICP", b"")) == 4:
        return ColorDescription.from_cicp(*chunks[b"cICP"][:2])
    description = ColorDescription()
    if b"sRGB" not in chunks:
        if gamma := int.from_bytes(chunks.get(b"gAMA", b"")):
            description = description._replace(gamma=_FIXED_POINT_SCALE / gamma)
        if len(chunks.get(b"cHRM", b"")) == 32 and all(xy := struct.unpack(">8I", chunks[b"cHRM"])):
            description = description._replace(
                chromaticities=tuple(np.divide(xy, _FIXED_POINT_SCALE))
            )
    return description


def read_png(content: bytes, max_megapixels: float) -> ImagePage:
    """Decodes a PNG. A palette becomes RGB."""
    try:
        chunks = list(png.Reader(bytes=content).chunks())
    except png.Error as error:
        raise InputError(f"corrupt or truncated ({error})") from None
    by_name = dict(chunks)
    # libvips would inflate all text chunks, so it is given none.
    png.write_chunks(buffer := io.BytesIO(), (c for c in chunks if c[0] in _PIXEL_CHUNKS))
    image = vips.open_buffer(buffer.getvalue(), max_megapixels)
    if (frame_count := int.from_bytes(by_name.get(b"acTL", b"")[:4])) > 1:
        raise InputError(
            f"it has {frame_count} frames; split it, or convert it to a multi-page TIFF"
        )
    page = vips.decode_page(image, "png")
    bit_depth, color_type = by_name[b"IHDR"][8:10]
    if color_type == 0 and bit_depth < 8 and not page.extra_samples:
        page.encoding["bit_depth"] = bit_depth
    if color_chunks := [chunk for chunk in chunks if chunk[0] in _COLOR_CHUNKS]:
        page.metadata.append(MetadataBlock("color", _parse_color(by_name), color_chunks))
    skipped: tuple[bytes, ...] = _PIXEL_CHUNKS + _COLOR_CHUNKS + (b"acTL", b"fcTL", b"fdAT")
    if color_type == 3 or (bit_depth < 8 and page.extra_samples):
        skipped += (b"bKGD",)  # Its value refers to the old encoding.
    decompress = _Decompressor()
    page.metadata += [
        _parse_chunk(chunk, decompress) for chunk in chunks if chunk[0] not in skipped
    ]
    first_pixels = [name for name, _ in chunks].index(b"IDAT")
    page.encoding["late_chunks"] = {c for c in chunks[first_pixels:] if c[0] not in skipped}
    return page


def _encode_block(block: MetadataBlock) -> list[Chunk] | None:
    """Returns the chunks for `block`, or None if PNG cannot contain it."""
    kind, value = block.kind, block.value
    if kind == "exif":
        return [(b"eXIf", value)]
    if kind == "icc":
        return [(b"iCCP", b"ICC profile\0\0" + zlib.compress(value))]
    if kind == "color":
        return [(b"cICP", bytes([*value.cicp, 0, 1]))] if value.cicp else []
    if kind == "xmp":
        return [(b"iTXt", _XMP_KEY + bytes(5) + value)]
    if kind == "comment":
        text = value.rstrip(b"\0").decode(errors="backslashreplace").encode()
        return [(b"iTXt", _COMMENT_KEY + bytes(5) + text)]
    if kind == "resolution" and value.unit in _METRES_PER_UNIT:
        x, y = (round(density / _METRES_PER_UNIT[value.unit]) for density in value[:2])
        if all(0 < density < 2**31 for density in (x, y)):
            return [(b"pHYs", struct.pack(">2IB", x, y, value.unit != 1))]
    return None


def write_png(page: ImagePage, file: BinaryIO, quality: int | None) -> list[MetadataBlock]:
    """Writes 8-bit or 16-bit pixels, and returns the blocks that PNG cannot contain."""
    options: dict[str, object] = {"filter": "up", "compression": 3}
    if bit_depth := page.encoding.get("bit_depth"):
        step, options["bitdepth"] = 255 // (2**bit_depth - 1), bit_depth
        page = dataclasses.replace(page, pixels=np.uint8(np.rint(page.pixels / step) * step))  # type: ignore[arg-type]
    encoded = [block.stored or _encode_block(block) for block in page.metadata]
    chunks = png.Reader(bytes=vips.encode_pixels(page, "png", **options)).chunks()
    header, *pixel_chunks, end = (chunk for chunk in chunks if chunk[0] in _PIXEL_CHUNKS)
    ancillary = [chunk for block in encoded for chunk in block or ()]
    late_chunks = page.encoding.get("late_chunks", ())
    early, late = ([c for c in ancillary if (c in late_chunks) == is_late] for is_late in (0, 1))
    png.write_chunks(file, [header, *early, *pixel_chunks, *late, end])
    return [block for block, result in zip(page.metadata, encoded, strict=True) if result is None]
