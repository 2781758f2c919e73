"""WebP: pixels through libvips, and all other RIFF chunks copied."""

from collections.abc import Iterator
from typing import BinaryIO

from pdjax.image_io import exif, ifd, vips
from pdjax.image_io.image_page import CONTENT_CREDENTIALS, ImagePage, Kind, MetadataBlock

Chunk = tuple[bytes, bytes]
_HEADER_SIZE = 12
_PIXEL_CHUNKS = (b"VP8 ", b"VP8L", b"ALPH")
_LAYOUT_CHUNKS = (b"VP8X", b"ANIM", b"ANMF")
_KINDS: dict[bytes, Kind] = {b"ICCP": "icc", b"EXIF": "exif", b"XMP ": "xmp"}
_FLAGS = {b"ICCP": 0x20, b"EXIF": 0x08, b"XMP ": 0x04}
_ALPHA_FLAG = 0x10


def _iterate_chunks(content: bytes) -> Iterator[Chunk]:
    start, end = _HEADER_SIZE, min(8 + int.from_bytes(content[4:8], "little"), len(content))
    while start + 8 <= end:
        size = int.from_bytes(content[start + 4 : start + 8], "little")
        yield content[start : start + 4], content[start + 8 : start + 8 + size]
        start += 8 + size + size % 2


def read_webp(content: bytes, max_megapixels: float) -> ImagePage:
    """Decodes a single-frame WebP."""
    page = vips.decode_page(vips.open_buffer(content, max_megapixels), "webp")
    for name, data in _iterate_chunks(content):
        if name in _KINDS:
            value = data.removeprefix(exif.HEADER)
            page.metadata.append(MetadataBlock(_KINDS[name], value, [(name, data)]))
        elif name == b"C2PA":
            page.metadata.append(MetadataBlock("derived", data, None, CONTENT_CREDENTIALS))
        elif name not in _PIXEL_CHUNKS + _LAYOUT_CHUNKS:
            label = f"the {name.decode('latin-1')} chunk"
            page.metadata.append(MetadataBlock("private", data, [(name, data)], label))
    return page


def _encode_block(block: MetadataBlock, page: ImagePage) -> list[Chunk] | None:
    """Returns the chunks for `block`, or None if WebP cannot contain it."""
    if block.kind == "resolution":  # Only EXIF can store it.
        if not page.get_metadata("exif"):
            return [(b"EXIF", exif.build_exif(exif.pack_resolution(block.value, ifd.Layout())))]
        return [] if exif.read_resolution(page.get_metadata("exif")) else None
    return [(name, block.value) for name, kind in _KINDS.items() if kind == block.kind] or None


def write_webp(page: ImagePage, file: BinaryIO, quality: int | None) -> list[MetadataBlock]:
    """Writes 8-bit pixels, losslessly without a `quality`, and returns the dropped blocks."""
    options = (
        {"Q": quality, "smart_subsample": True} if quality else {"lossless": True, "effort": 2}
    )
    content = vips.encode_pixels(page, "webp", exact=True, **options)
    chunks = [chunk for chunk in _iterate_chunks(content) if chunk[0] in _PIXEL_CHUNKS]
    encoded = [block.stored or _encode_block(block, page) for block in page.metadata]
    chunks += [chunk for block in encoded for chunk in block or ()]
    flags = sum({_FLAGS.get(name, 0) for name, _ in chunks}) + _ALPHA_FLAG * len(page.extra_samples)
    size = b"".join((length - 1).to_bytes(3, "little") for length in page.pixels.shape[1::-1])
    chunks.sort(key=lambda chunk: chunk[0] != b"ICCP")  # The profile precedes the pixels.
    body = b"".join(
        name + len(data).to_bytes(4, "little") + data + bytes(len(data) % 2)
        for name, data in [(b"VP8X", flags.to_bytes(4, "little") + size), *chunks]
    )
    file.writelines((b"RIFF", (len(body) + 4).to_bytes(4, "little"), b"WEBP", body))
    return [block for block, result in zip(page.metadata, encoded, strict=True) if result is None]
