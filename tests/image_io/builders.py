"""Builders of file structures, also of corrupt ones."""

import io
import struct
import zlib

import numpy as np
import PIL.Image
import tifffile


def make_pixels(*shape):
    return np.random.default_rng(0).normal(100, 10, shape).round().astype(np.uint8)


def encode_image(pixels, format, **options):
    PIL.Image.fromarray(pixels).save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()


def encode_tiff(pixels, **options):
    tifffile.imwrite(buffer := io.BytesIO(), pixels, **options)
    return buffer.getvalue()


def add_segment(jpeg, marker, payload):
    return jpeg[:2] + bytes([255, marker]) + (len(payload) + 2).to_bytes(2) + payload + jpeg[2:]


def add_chunk(png, name, data, position=33):
    chunk = len(data).to_bytes(4) + name + data + zlib.crc32(name + data).to_bytes(4)
    return png[:position] + chunk + png[position:]


def pack_directory(entries, link=0):
    """Packs little-endian (code, type, count, value) entries."""
    fields = b"".join(struct.pack("<HHII", *entry) for entry in entries)
    return struct.pack("<H", len(entries)) + fields + struct.pack("<I", link)


def build_tiff(data, tags, is_cycle=False):
    """Returns one page with `data` at offset 8. A tag is a LONG, (type, count, value) or None."""
    defaults = {256: 16, 257: 16, 258: 8, 259: 1, 262: 1, 273: 8, 277: 1, 279: len(data)}
    entries = [
        (code, *(value if isinstance(value, tuple) else (4, 1, value)))
        for code, value in sorted((defaults | tags).items())
        if value is not None
    ]
    offset = 8 + len(data)
    return b"II*\0" + struct.pack("<I", offset) + data + pack_directory(entries, offset * is_cycle)
