"""JPEG: pixels through libvips, and all other segments copied."""

import contextlib
import hashlib
import io
import re
import struct
from typing import BinaryIO

from pdjax.errors import InputError
from pdjax.image_io import exif, ifd, photoshop, vips, xmp
from pdjax.image_io.image_page import (
    CONTENT_CREDENTIALS,
    ImagePage,
    Kind,
    MetadataBlock,
    Resolution,
)

DEFAULT_QUALITY = 96
Segment = tuple[int, bytes]
_APP0, _APP1, _APP2, _APP11, _APP13, _APP14 = 0xE0, 0xE1, 0xE2, 0xEB, 0xED, 0xEE
_COMMENT = 0xFE
_END_OF_IMAGE = 0xD9
_TRAILER = 0  # Not a marker: the bytes after the end of the image.
_MARKER = re.compile(rb"\xff([\xc0-\xcf\xd9-\xfe])")
_MAX_PAYLOAD = 65_533
_JFIF, _ICC, _MPF, _PHOTOSHOP = b"JFIF\0", b"ICC_PROFILE\0", b"MPF\0", b"Photoshop 3.0\0"
_XMP, _EXTENDED_XMP = b"http://ns.adobe.com/xap/1.0/\0", b"http://ns.adobe.com/xmp/extension/\0"
_KINDS: dict[Segment, Kind] = {
    (_APP0, _JFIF): "resolution",
    (_APP1, exif.HEADER[:5]): "exif",
    (_APP1, _XMP): "xmp",
    (_APP1, _EXTENDED_XMP): "xmp",
    (_APP2, _ICC): "icc",
    (_APP13, _PHOTOSHOP): "photoshop",
}
_MP_ENTRY_TAG, _MP_ENTRY_SIZE = 0xB002, 16
_TRAILER_CONTENTS = {
    "the HDR gain map": rb"hdrgm:|HDRGainMap|hdrgainmap|urn:iso:std:iso:ts:21496",
    "the motion clip": rb"ftyp(mp4|isom|qt)",
    "the depth map": rb"depthmap",
    "the additional images": rb"\xff\xd8\xff",
}


def _split_file(content: bytes) -> tuple[list[Segment], bytes, bytes]:
    """Returns the metadata segments, the encoded pixels without a start marker, and the trailer."""
    segments, parts, start, position = [], [], 2, 2
    while (match := _MARKER.search(content, position)) and match[1][0] != _END_OF_IMAGE:
        marker, payload_start = match[1][0], match.end() + 2
        position = match.end() + max(int.from_bytes(content[match.end() : payload_start]), 2)
        payload = content[payload_start:position]
        # Adobe's segment describes the pixel encoding.
        if marker >= _APP0 and not (marker == _APP14 and payload.startswith(b"Adobe")):
            segments.append((marker, payload))
            parts.append(content[start : match.start()])
            start = position
    end = match.end() if match else len(content)
    return segments, b"".join([*parts, content[start:end]]), content[end:]


def _decode_segments(kind: Kind, payloads: list[bytes]) -> object:
    if kind == "resolution":
        unit, x, y = struct.unpack(">BHH", payloads[0][7:12].ljust(5, b"\0"))
        return Resolution(x, y, unit + 1) if x and y and unit < 3 and (unit or x != y) else None
    if kind == "exif":
        return b"".join(payload[len(exif.HEADER) :] for payload in payloads)
    if kind == "icc":
        return b"".join(payload[len(_ICC) + 2 :] for payload in sorted(payloads))
    if kind == "photoshop":
        return b"".join(payload.removeprefix(_PHOTOSHOP) for payload in payloads)
    packet = next((p.removeprefix(_XMP) for p in payloads if p.startswith(_XMP)), b"")
    # An extension chunk has a 32-byte GUID, a total length and an offset before its data.
    chunks = sorted(p.removeprefix(_EXTENDED_XMP) for p in payloads if p.startswith(_EXTENDED_XMP))
    guids = {guid for guid in {chunk[:32] for chunk in chunks} if guid in packet}
    extension = b"".join(chunk[40:] for chunk in chunks if chunk[:32] in guids)
    return xmp.merge_extension(packet, extension) if extension else packet


def _parse_metadata(segments: list[Segment], trailer: bytes) -> list[MetadataBlock]:
    blocks: list[MetadataBlock] = []
    groups: dict[Kind, list[Segment]] = {}
    index: list[Segment] = []
    # The segments of one JUMBF box share a prefix with its instance number.
    manifests = {p[:4] for marker, p in segments if marker == _APP11 and b"c2pa" in p[:64]}
    for segment in segments:
        marker, payload = segment
        kind = next(
            (k for (m, s), k in _KINDS.items() if m == marker and payload.startswith(s)), None
        )
        if kind:
            if kind not in groups:
                blocks.append(MetadataBlock(kind, None, groups.setdefault(kind, [])))
            groups[kind].append(segment)
        elif marker == _APP11 and payload[:4] in manifests:
            blocks.append(MetadataBlock("derived", payload, [segment], CONTENT_CREDENTIALS))
        elif marker == _COMMENT:
            blocks.append(MetadataBlock("comment", payload, [segment]))
        elif marker == _APP2 and payload.startswith(_MPF):
            index = [segment]
        else:
            name = re.split(rb"[^ -~]", payload[:20])[0].decode()
            label = f"the APP{marker - _APP0} segment {name}".strip()
            blocks.append(MetadataBlock("private", payload, [segment], label))
    if trailer.strip(b"\0\xff"):
        names = [name for name, pattern in _TRAILER_CONTENTS.items() if re.search(pattern, trailer)]
        label = ", ".join(names) or "the data after the image"
        blocks.append(MetadataBlock("private", trailer, [*index, (_TRAILER, trailer)], label))
    return [
        block._replace(value=_decode_segments(block.kind, [payload for _, payload in block.stored]))
        if block.kind in groups
        else block
        for block in blocks
    ]


def read_jpeg(content: bytes, max_megapixels: float) -> ImagePage:
    """Decodes the primary image. Further images stay in the metadata, as the file's trailer."""
    segments, encoded, trailer = _split_file(content)
    page = vips.decode_jpeg(content[:2] + encoded, max_megapixels)
    page.metadata = _parse_metadata(segments, trailer)
    # The offsets in a multi-picture index are relative to the index.
    if index := re.search(_MPF + rb"(II\*\0|MM\0\*)", content):
        page.encoding["trailer_offset"] = len(content) - len(trailer) - index.start(1)
    return page


def _split_payload(payload: bytes, header_size: int) -> list[tuple[int, bytes]]:
    size = _MAX_PAYLOAD - header_size
    return [(offset, payload[offset : offset + size]) for offset in range(0, len(payload), size)]


def _encode_block(block: MetadataBlock, page: ImagePage) -> list[Segment] | None:
    """Returns the segments for `block`, or None if JPEG cannot contain it."""
    kind, value = block.kind, block.value
    if kind == "resolution":
        x, y, unit = value or (1, 1, 1)
        if (
            page.color_count == 4
            or not all(0.5 < v < 65535 for v in (x, y))
            or unit not in (1, 2, 3)
        ):
            return [] if exif.read_resolution(page.get_metadata("exif")) else None
        return [(_APP0, _JFIF + struct.pack(">3B2H2x", 1, 2, unit - 1, round(x), round(y)))]
    if kind == "exif":
        return [(_APP1, exif.HEADER + value)] if len(exif.HEADER + value) <= _MAX_PAYLOAD else None
    if kind == "icc":
        parts = [part for _, part in _split_payload(value, len(_ICC) + 2)]
        numbered = (
            (_APP2, _ICC + bytes([i, len(parts)]) + part) for i, part in enumerate(parts, 1)
        )
        return list(numbered) if len(parts) < 256 else None
    if kind == "xmp" and len(_XMP + value) <= _MAX_PAYLOAD:
        return [(_APP1, _XMP + value)]
    if kind == "xmp":
        guid = hashlib.md5(value, usedforsecurity=False).hexdigest().upper().encode()
        header = _EXTENDED_XMP + guid + len(value).to_bytes(4)
        parts_by_offset = _split_payload(value, len(header) + 4)
        extension = [
            (_APP1, header + offset.to_bytes(4) + part) for offset, part in parts_by_offset
        ]
        return [(_APP1, _XMP + xmp.build_pointer_packet(guid)), *extension]
    if kind == "iptc":
        if photoshop.extract_iptc(page.get_metadata("photoshop") or b""):
            return []
        kind, value = "photoshop", photoshop.wrap_iptc(value)
    if kind == "photoshop":
        return [(_APP13, _PHOTOSHOP + part) for _, part in _split_payload(value, len(_PHOTOSHOP))]
    return [(_COMMENT, part) for _, part in _split_payload(value, 0)] if kind == "comment" else None


def _relocate_images(payload: bytes, primary_size: int, shift: int) -> bytes:
    """Updates a multi-picture index for the new size of the primary image."""
    index = bytearray(payload.removeprefix(_MPF))
    with contextlib.suppress(InputError, KeyError, struct.error):
        reader = ifd.DirectoryReader(io.BytesIO(index))
        entries, format = (
            reader.read_directory(reader.first_offset)[_MP_ENTRY_TAG],
            reader.layout.offset_format,
        )
        for start in range(entries.offset, entries.offset + len(entries.data), _MP_ENTRY_SIZE):
            (offset,) = struct.unpack_from(format, index, start + 8)
            position, value = (start + 8, offset + shift) if offset else (start + 4, primary_size)
            struct.pack_into(format, index, position, value)
    return _MPF + bytes(index)


def write_jpeg(page: ImagePage, file: BinaryIO, quality: int | None) -> list[MetadataBlock]:
    """Writes 8-bit pixels at 4:4:4, and returns the blocks that JPEG cannot contain."""
    segments: list[Segment] = []
    dropped = []
    for block in page.metadata:
        if (encoded := block.stored or _encode_block(block, page)) is None:
            dropped.append(block)
        segments += encoded or []
    trailer = b"".join(payload for marker, payload in segments if marker == _TRAILER)
    # Readers expect JFIF and EXIF first.
    segments = sorted((s for s in segments if s[0] != _TRAILER), key=lambda s: min(s[0], _APP2))
    options = {"Q": quality or DEFAULT_QUALITY, "subsample_mode": "off"}
    _, pixels, _ = _split_file(vips.encode_pixels(page, "jpeg", **options))
    size = 2 + sum(4 + len(payload) for _, payload in segments) + len(pixels)
    file.write(b"\xff\xd8")
    for marker, payload in segments:
        if marker == _APP2 and payload.startswith(_MPF):
            trailer_offset = size - (file.tell() + 4 + len(_MPF))
            payload = _relocate_images(
                payload, size, trailer_offset - page.encoding.get("trailer_offset", 0)
            )
        file.write(bytes([0xFF, marker]) + (len(payload) + 2).to_bytes(2) + payload)
    file.writelines((pixels, trailer))
    return dropped
