"""No plane, pixel or preview is lost or leaked silently, and one bad file is one line."""

import base64
import struct
import tracemalloc
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import PIL.Image
import pytest
import tifffile

from pdjax.image_io.reading import read_pages
from tests.image_io.builders import (
    add_chunk,
    add_segment,
    build_tiff,
    encode_image,
    encode_tiff,
    make_pixels,
    pack_directory,
)

RGB, STACK = make_pixels(64, 64, 3), make_pixels(10, 64, 64)
JPEG, PNG = encode_image(RGB, "JPEG", quality=95), encode_image(RGB, "PNG")
XMP = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="r"><rdf:Description xmlns:a="a" '
    b'a:Label="Retained" %s</rdf:RDF></x:xmpmeta>'
)
OME = (
    '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:1"><Image>'
    '<Pixels DimensionOrder="XYZCT" Type="uint8" SizeX="64" SizeY="64" SizeZ="%d" SizeC="1" '
    'SizeT="1" PhysicalSizeX="0.25">%s</Pixels></Image></OME>'
)
TIFF_DATA = '<TiffData FirstZ="%d" PlaneCount="1"><UUID FileName="%s">urn:uuid:%d</UUID></TiffData>'


def cut(content, fraction=0.55):
    return content[: int(len(content) * fraction)]


def convert(cli, name, content, target, *options):
    Path(name).write_bytes(content)
    return cli("denoise", name, "-o", target, "--strength=0", *options)


def build_jpeg_tiff_with_short_segment():
    data = cut(encode_image(STACK[0], "JPEG", quality=95)) + b"\xff\xd9"
    return build_tiff(data, {256: 64, 257: 64, 259: 7})


REJECTED = {
    "plain.tif": (lambda: cut(encode_tiff(STACK, metadata=None)), "truncated"),
    "imagej.tif": (lambda: cut(encode_tiff(STACK, imagej=True, truncate=True)), "declares 10"),
    "a.ome.tif": (lambda: cut(encode_tiff(STACK, ome=True)), "truncated"),
    "few.ome.tif": (
        lambda: encode_tiff(STACK[0], description=OME % (5, "<TiffData/>"), metadata=None),
        "declares at least 5",
    ),
    "jpeg.tif": (lambda: cut(encode_tiff(RGB, compression="jpeg")), "lacks some of its data"),
    "segment.tif": (build_jpeg_tiff_with_short_segment, "premature end"),
    "end_marker.jpg": (lambda: cut(JPEG) + b"\xff\xd9", "premature end"),
    "cycle.tif": (lambda: build_tiff(bytes(256), {}, is_cycle=True), "cycle"),
    "no_width.tif": (lambda: build_tiff(bytes(256), {256: None}), "corrupt"),
    "no_colormap.tif": (lambda: build_tiff(bytes(256), {262: 3}), "colour map"),
    "channels.tif": (lambda: build_tiff(b"00", {277: 2000}), "2000 channels"),
    "tile.tif": (lambda: build_tiff(b"00", {322: 2**15, 323: 2**15, 324: 8, 325: 2}), "tiles"),
    "text.png": (lambda: add_chunk(PNG, b"zTXt", b"a\0\0" + zlib.compress(bytes(2**26 + 1))), "64"),
}


@pytest.mark.parametrize("name", REJECTED)
def test_incomplete_or_oversized_file_is_rejected(cli, name):
    build_content, cause = REJECTED[name]
    assert convert(cli, name, build_content(), "out.tif").is_rejection(name, cause)
    assert not Path("out.tif").exists()


def test_harmless_jpeg_warning_is_tolerated(cli):
    content = JPEG.replace(b"\xff\xda", b"\0\0\xff\xda", 1)  # Extraneous bytes.
    assert convert(cli, "a.jpg", content, "out.png") == (0, "", "")


def test_batch_continues_after_corrupt_files_and_symlink_loop(cli):
    Path("in").mkdir(), Path("in/loop.png").symlink_to("loop.png")
    for name, content in {
        "a.png": PNG,
        "b.tif": build_tiff(b"00", {322: 16}),
        "z.png": PNG,
    }.items():
        Path("in", name).write_bytes(content)
    result = cli("denoise", "in", "-o", "out", "--strength=0")
    assert (result.status, result.err.count("error: ")) == (1, 2)
    assert {path.name for path in Path("out").iterdir()} == {"a.png", "z.png"}


def test_metamorph_stack_keeps_all_planes(cli):
    data = STACK.tobytes() + struct.pack("<6I", 1, 1, 2451545, 0, 2451545, 0) * 10 + bytes(16)
    tags = {
        256: 64,
        257: 64,
        279: 4096,
        33628: (4, 2, len(data) - 8),
        33629: (5, 10, 8 + STACK.size),
    }
    assert "MetaMorph" in convert(cli, "a.stk", build_tiff(data, tags), "out.tif").err
    np.testing.assert_array_equal(tifffile.imread("out.tif"), STACK)


def test_exif_cycle_and_unclosed_xmp_end_at_once(cli):
    exif = b"Exif\0\0II*\0\x08\0\0\0" + pack_directory([(34665, 4, 1, 8)] * 1000)
    assert convert(cli, "a.jpg", add_segment(JPEG, 0xE1, exif), "a.tif").status == 0
    packet = b"XML:com.adobe.xmp\0\0" + zlib.compress(b'<a:Thumbnails xmlns:a="a">' * 100_000)
    result = convert(cli, "b.png", add_chunk(PNG, b"zTXt", packet), "b.tif", "--crop=0,0,8,8")
    assert result.status == 0 and "unreadable XMP" in result.err


def test_memory_of_labelled_stack_does_not_grow_with_pages_read(tmp_path):
    metadata = {"axes": "TYX", "Labels": ["x" * 64] * 500}
    tifffile.imwrite(
        path := tmp_path / "a.tif", make_pixels(500, 4, 4), imagej=True, metadata=metadata
    )
    pages = read_pages(path)
    tracemalloc.start()
    assert sum(page.pixels.size for page in pages) == 500 * 16
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3e6


def test_ome_refers_only_to_the_new_file(cli):
    own, other = TIFF_DATA % (0, "a.ome.tif", 1), TIFF_DATA % (1, "b.ome.tif", 2)
    single, split = (
        encode_tiff(STACK[0], description=OME % pair, metadata=None)
        for pair in ((1, own), (2, own + other))
    )
    assert convert(cli, "a.ome.tif", single, "out.ome.tif") == (0, "", "")
    description = tifffile.tiffcomment("out.ome.tif")
    assert 'PhysicalSizeX="0.25"' in description
    assert "a.ome.tif" not in description and '"urn:uuid:1"' not in description
    assert "OME-XML" in convert(cli, "a.ome.tif", split, "split.tif").err
    assert b"b.ome.tif" not in Path("split.tif").read_bytes()


@pytest.mark.parametrize("options", [{"ome": True}, {"imagej": True}, {}])
def test_crop_keeps_axes_of_stack(cli, options):
    stack = STACK.reshape(5, 2, 64, 64)
    content = encode_tiff(stack, metadata={"axes": "ZCYX"}, **options)
    assert convert(cli, "a.tif", content, "out.tif", "--crop=0,0,32,24") == (0, "", "")
    with tifffile.TiffFile("out.tif") as file:
        assert file.series[0].axes == "ZCYX"
        np.testing.assert_array_equal(file.asarray(), stack[..., :24, :32])


def test_palette_of_measurement_is_kept(cli):
    colormap = np.outer([0, 257, 0], np.arange(256)).astype(np.uint16)
    content = encode_tiff(STACK, ome=True, photometric="palette", colormap=colormap)
    assert convert(cli, "a.tif", content, "out.tif").status == 0
    with tifffile.TiffFile("out.tif") as file:
        np.testing.assert_array_equal(file.asarray(), STACK)
        np.testing.assert_array_equal(file.pages[0].colormap, colormap)


SECRET = encode_image(make_pixels(24, 24), "WEBP")
ENCODED = base64.b64encode(SECRET)
WRAPPED = b"&#xA;".join(ENCODED[i : i + 60] for i in range(0, len(ENCODED), 60))


@pytest.mark.parametrize(
    ("marker", "payload"),
    [
        (0xE1, b"http://ns.adobe.com/xap/1.0/\0" + XMP % (b'a:Data="%s"/>' % WRAPPED)),
        (0xE1, b"http://ns.adobe.com/xap/1.0/\0" + XMP % (b"/><!--%s-->" % ENCODED)),
        (0xE1, b"http://ns.adobe.com/xap/1.0/\0" + XMP % (b"/><b>%s</b>" % SECRET.hex().encode())),
        (0xE1, b"Exif\0\0II*\0\x08\0\0\0" + pack_directory([(999, 7, len(SECRET), 26)]) + SECRET),
        (0xE1, b"Exif\0\0II*\0\x08\0\0\0" + pack_directory([]) + SECRET),
        (0xED, b"Photoshop 3.0\x008BIM\x0f\xa0\0\0" + len(SECRET).to_bytes(4) + SECRET),
        (0xFE, ENCODED),
    ],
    ids=["attribute", "comment", "hexadecimal", "tag", "unreferenced", "resource", "text"],
)
def test_crop_removes_unknown_embedded_image(cli, marker, payload):
    content = add_segment(JPEG, marker, payload)
    assert convert(cli, "a.jpg", content, "out.jpg", "--crop=0,0,8,8").status == 0
    output = Path("out.jpg").read_bytes()
    assert not any(x[60:100] in output for x in (SECRET, ENCODED, SECRET.hex().encode()))
    assert (b"Retained" in output) == (b"Retained" in payload)


@pytest.mark.parametrize(
    ("name", "content", "label"),
    [
        ("a.jpg", add_segment(JPEG, 0xEB, b"JP\0\1jumbc2pa Stale"), "Content Credentials"),
        ("a.png", add_chunk(PNG, b"caBX", b"Stale"), "Content Credentials"),
        ("b.png", add_chunk(PNG, b"prVT", b"Stale"), "prVT"),
        ("a.tif", encode_tiff(RGB, extratags=[(37724, 7, 5, b"Stale")]), "layers"),
    ],
    ids=["jpeg", "caBX", "unsafe", "layers"],
)
def test_metadata_of_old_pixels_is_dropped_and_named(cli, name, content, label):
    Path(name).write_bytes(content)
    assert label in cli("denoise", name, "-o", f"out_{name}", "--sigma=10").err
    assert b"Stale" not in Path(f"out_{name}").read_bytes()


def test_png_chunk_stays_on_its_side_of_the_pixels(cli):
    Path("a.png").write_bytes(add_chunk(add_chunk(PNG, b"laTe", b"1", -12), b"eaRy", b"2"))
    assert cli("denoise", "a.png", "-o", "out.png", "--sigma=10") == (0, "", "")
    positions = [*map(Path("out.png").read_bytes().index, (b"eaRy", b"IDAT", b"laTe"))]
    assert positions == sorted(positions)


def test_premultiplied_and_gray_avif_keep_their_colors(cli):
    pixels = np.full((32, 32, 4), (200, 200, 200, 128), np.uint8)
    content = encode_image(pixels, "AVIF", alpha_premultiplied=True, quality=100)
    assert convert(cli, "a.avif", content, "a.png").status == 0
    np.testing.assert_allclose(PIL.Image.open("a.png"), pixels, atol=4)
    profile = bytes(imagecodecs.cms_profile("gray", gamma=1.8))
    content = encode_image(pixels[..., 0], "AVIF", icc_profile=profile, subsampling="4:0:0")
    assert convert(cli, "b.avif", content, "b.png").status == 0
    assert (PIL.Image.open("b.png").mode, PIL.Image.open("b.png").info["icc_profile"]) == (
        "L",
        profile,
    )


def test_planar_jpeg_ycbcr_becomes_rgb(cli):
    planes = np.full((32, 32, 3), (76, 85, 255), np.uint8).transpose(2, 0, 1)
    options = {"photometric": "ycbcr", "planarconfig": "separate", "subsampling": (1, 1)}
    assert (
        convert(cli, "a.tif", encode_tiff(planes, compression="jpeg", **options), "a.png").status
        == 0
    )
    np.testing.assert_allclose(PIL.Image.open("a.png").getpixel((9, 9)), (254, 0, 0), atol=3)


@pytest.mark.parametrize("target", ["out.png", "out.tif"])
def test_rotation_swaps_resolution(cli, target):
    (exif := PIL.Image.Exif()).update({274: 6, 282: 300.0, 283: 100.0, 296: 2})
    content = encode_image(RGB, "JPEG", exif=exif, dpi=(300, 100))
    assert convert(cli, "a.jpg", content, target).status == 0
    assert PIL.Image.open(target).info["dpi"] == pytest.approx((100, 300), abs=0.1)
