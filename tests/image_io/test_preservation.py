"""All tags before and after, with ExifTool as the independent reader."""

import base64
import io
import struct
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.PngImagePlugin
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from pdjax.errors import InputError
from pdjax.image_io import exif, photoshop
from tests.support import add_white_noise, load_photograph, quantize, read_exiftool_tags, to_vips

NOISY = quantize(add_white_noise(load_photograph(48, 64)))
THUMBNAIL = to_vips(NOISY[::2, ::2].copy()).jpegsave_buffer(keep="none")
RESOURCES = b"8BIM\x04\x0c\0\0" + (28 + len(THUMBNAIL)).to_bytes(4) + bytes(28) + THUMBNAIL
RESOURCES += bytes(len(THUMBNAIL) % 2) + photoshop.wrap_iptc(b"\x1c\x02\x78\x00\x07a title")
ENCODING_TAGS = ("Strip", "Compression", "Predictor", "YCbCrSub", "Planar", "ThumbnailOffset")


def build_xmp(description="short"):
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-'
        'syntax-ns#"><rdf:Description rdf:about="" xmlns:xmp="http://ns.adobe.com/xap/1.0/" '
        'xmlns:g="http://ns.adobe.com/xap/1.0/g/img/" xmp:Label="Approved" '
        f'xmp:Nickname="{description}">'
        '<xmp:Thumbnails><rdf:Alt><rdf:li rdf:parseType="Resource"><g:image>'
        f"{base64.b64encode(THUMBNAIL).decode()}</g:image></rdf:li></rdf:Alt></xmp:Thumbnails>"
        "</rdf:Description></rdf:RDF></x:xmpmeta>"
    ).encode()


def build_exif():
    """Returns big-endian EXIF with a thumbnail, and a Canon maker note with an absolute pointer."""

    def pack_directory(*entries, link=0):
        fields = b"".join(struct.pack(">HHII", *entry) for entry in entries)
        return (struct.pack(">H", len(entries)) + fields + struct.pack(">I", link)).ljust(
            100, b"\0"
        )

    parts = (
        pack_directory((271, 2, 6, 508), (18246, 3, 1, 4 << 16), (34665, 4, 1, 108), link=408),
        pack_directory((37500, 7, 100, 308), (40965, 4, 1, 208)),
        pack_directory((1, 2, 4, int.from_bytes(b"R03\0"))),
        pack_directory((9, 2, 10, 326))[:18] + b"The owner".ljust(82, b"\0"),
        pack_directory((513, 4, 1, 514), (514, 4, 1, len(THUMBNAIL))),
    )
    return b"MM\0*\0\0\0\x08" + b"".join(parts) + b"Canon\0" + THUMBNAIL


def write_source(suffix, xmp=None):
    path, image, xmp = Path(f"in{suffix}"), PIL.Image.fromarray(NOISY), xmp or build_xmp()
    if suffix == ".tif":
        tags = [(700, "B", len(xmp), xmp), (34377, "B", len(RESOURCES), RESOURCES)]
        tags += [(33550, "d", 3, (30, 30, 0)), (65000, "s", 0, b"caf\xe9"), (65001, 7, 9, bytes(9))]
        tifffile.imwrite(path, NOISY, extratags=tags, resolution=(2e7, 2e7), resolutionunit=3)
    elif suffix == ".png":
        info = PIL.PngImagePlugin.PngInfo()
        info.add_text("Creation Time", "café"), info.add_itxt("Title", "写真", zip=True)
        info.add_itxt("XML:com.adobe.xmp", xmp), info.add(b"prVt", THUMBNAIL)
        image.save(path, pnginfo=info, exif=build_exif(), dpi=(300, 300))
    else:
        file = io.BytesIO()
        options = {"exif": exif.HEADER + build_exif(), "xmp": xmp, "quality": 100, "lossless": True}
        image.save(file, "JPEG" if suffix == ".jpg" else "WEBP", comment="a comment", **options)
        content = file.getvalue()
        if suffix == ".jpg":
            for marker, payload in (
                (0xED, b"Photoshop 3.0\0" + RESOURCES),
                (0xE9, b"ACME\0" + THUMBNAIL),
            ):
                content = (
                    content[:20]
                    + struct.pack(">2BH", 255, marker, len(payload) + 2)
                    + payload
                    + content[20:]
                )
        path.write_bytes(content)
    return path


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
def test_same_format_keeps_every_tag(cli, suffix):
    source = write_source(suffix)
    assert cli("denoise", source, "-o", f"out{suffix}") == (0, "", "")
    assert Path(f"out{suffix}").read_bytes() != source.read_bytes()
    expected, actual = (
        {
            k: v
            for k, v in read_exiftool_tags(p).items()
            if not any(tag in k for tag in ("Source", *ENCODING_TAGS))
        }
        for p in (source, f"out{suffix}")
    )
    assert actual == expected


@pytest.mark.parametrize("suffixes", [(".tif", ".jpg"), (".tif", ".tif"), (".png", ".webp")])
def test_conversion_keeps_maker_note_and_interop_ifd(cli, suffixes):
    source = write_source(".jpg")
    for index, suffix in enumerate(suffixes):
        result = cli("denoise", source, "-o", source := f"{index}{suffix}", "--sigma=5")
        assert ("APP9" in result.err) == (index == 0)
        tags = read_exiftool_tags(source)
        assert (tags["Canon:OwnerName"], tags["InteropIFD:InteropIndex"]) == ("The owner", "R03")
        assert (tags["IFD0:Rating"], tags["XMP-xmp:Label"]) == (4, "Approved")
        assert "ExifTool:Warning" not in tags


def test_large_xmp_and_resolution_survive_jpeg(cli):
    source = write_source(".tif", build_xmp("x" * 150_000))
    assert "TIFF tag 65000" in cli("denoise", source, "-o", "a.jpg").err
    assert cli("denoise", "a.jpg", "-o", "b.png").status == 0
    assert read_exiftool_tags("b.png")["PNG-pHYs:PixelsPerUnitX"] == 2 * 10**9
    assert all(
        len(read_exiftool_tags(p)["XMP-xmp:Nickname"]) == 150_000 for p in ("a.jpg", "b.png")
    )


@pytest.mark.parametrize("option", ["--crop=0,0,40,40", "--strip-metadata"])
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
def test_crop_and_strip_remove_every_thumbnail(cli, suffix, option):
    assert cli("denoise", write_source(suffix), "-o", f"out{suffix}", option).status == 0
    content = Path(f"out{suffix}").read_bytes()
    assert THUMBNAIL[-66:-2] not in content and base64.b64encode(THUMBNAIL)[-72:-8] not in content
    is_crop = option.startswith("--crop")
    assert (b"Approved" in content) == is_crop
    assert b"The owner" not in content  # A maker note may contain anything.
    assert (b"Canon" in content) == (is_crop and suffix != ".tif")
    assert (b"a title" in content) == (is_crop and suffix in (".jpg", ".tif"))


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
def test_absent_resolution_is_not_added(cli, suffix):
    PIL.Image.fromarray(NOISY).save("in.png")
    assert cli("denoise", "in.png", "-o", f"out{suffix}").status == 0
    assert not [key for key in read_exiftool_tags(f"out{suffix}") if "Unit" in key]


@given(st.integers(0, 2**32))
def test_corrupt_exif_is_edited_or_rejected(seed):
    rng = np.random.default_rng(seed)
    for _ in range(50):
        block = np.frombuffer(build_exif(), np.uint8)[: rng.integers(1, 900)].copy()
        block[rng.integers(len(block), size=30)] = rng.integers(256, size=30)
        assert 1 <= exif.read_orientation(block.tobytes()) <= 8
        try:
            edited = exif.set_geometry(exif.remove_thumbnail(block.tobytes()), 4, 4)
        except InputError:
            continue
        assert len(edited) == len(block)
        assert exif.read_orientation(exif.remove_maker_note(edited)) == 1


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_strip_metadata_keeps_resolution(cli, suffix):
    PIL.Image.fromarray(NOISY).save(f"in{suffix}", dpi=(300, 300))
    assert cli("denoise", f"in{suffix}", "-o", f"out{suffix}", "--strip-metadata").status == 0
    assert PIL.Image.open(f"out{suffix}").info["dpi"] == pytest.approx((300, 300), abs=0.01)
