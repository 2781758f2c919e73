"""Bayer DNGs, written from a clean image plus sensor noise."""

import struct
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.ndimage
import tifffile

from pdjax.ops.working_space import decode_srgb
from tests.support import (
    compute_psnr,
    load_photograph,
    quantize,
    read_exiftool_tags,
    to_vips,
    write_image,
)

rawpy = pytest.importorskip("rawpy")
SIZE, BLACK, WHITE, NEUTRAL = 128, 1024, 16383, (0.5, 1, 0.625)
XYZ_TO_SRGB = (32406, -15372, -4986, -9689, 18758, 415, 557, -2040, 10570)


def write_dng(path, shot, orientation=1, linear=None, extra_tags=(), shading=1, read=None):
    if linear is None:
        linear = 0.02 + 0.9 * decode_srgb(load_photograph(SIZE, SIZE), np)
    rows, columns = np.indices(linear.shape[:2])
    light = (linear * NEUTRAL)[rows, columns, rows % 2 + columns % 2] / shading
    sigma = np.sqrt(shot * light + (read or shot) ** 2)
    light += sigma * np.random.default_rng(0).normal(size=light.shape)
    tags = [
        (271, "s", 0, "Pinhole"),
        (272, "s", 0, "One"),
        (274, "H", 1, orientation),
        (33421, "H", 2, (2, 2)),
        (33422, "B", 4, (0, 1, 1, 2)),
        (50706, "B", 4, (1, 4, 0, 0)),
        (50714, "H", 1, BLACK),
        (50717, "H", 1, WHITE),
        (50721, "2i", 9, [n for value in XYZ_TO_SRGB for n in (value, 10_000)]),
        (50728, "2I", 3, [n for value in NEUTRAL for n in (int(1000 * value), 1000)]),
        *extra_tags,
    ]
    mosaic = np.rint(BLACK + light * (WHITE - BLACK)).clip(0, WHITE).astype(np.uint16)
    tifffile.imwrite(path, mosaic, photometric="cfa", extratags=tags, metadata=None)
    return mosaic


def encode_gain_maps(gains):
    """Returns the tag of an opcode list with one GainMap for each position of the pattern."""
    spacing, opcodes = 1 / (len(gains) - 1), [struct.pack(">I", 4)]
    for top, left in np.ndindex(2, 2):
        header = top, left, SIZE, SIZE, 0, 1, 2, 2, *gains.shape, spacing, spacing, 0, 0, 1
        parameters = struct.pack(">8I2I4dI", *header) + gains.astype(">f4").tobytes()
        opcodes += [struct.pack(">4I", 9, 0x01030000, 0, len(parameters)), parameters]
    return 51009, 7, len(content := b"".join(opcodes)), content


def develop(path, **options):
    with rawpy.imread(path) as raw:
        defaults = {"gamma": (2.4, 12.92), "highlight_mode": 2, "adjust_maximum_thr": 0}
        return raw.postprocess(
            output_bps=16, use_camera_wb=True, no_auto_bright=True, **defaults, **options
        )


def convert(cli, source, target="out.tif", *options):
    """Returns the pixels of `source`, developed without denoising."""
    assert cli("denoise", source, "-o", target, "--strength=0", "--overwrite", *options).status == 0
    return tifffile.imread(target)


def test_raw_denoising_beats_plain_development_and_libraw(cli):
    write_dng("clean.dng", 0), write_dng("noisy.dng", 8e-3)
    for target in ("denoised.dng", "denoised.tif"):
        assert cli("denoise", "noisy.dng", "-o", target) == (0, "", "")
    clean = develop("clean.dng")
    # The wavelet option, noise_thr, corrupts memory in rawpy 0.28.
    libraw_results = (
        develop("noisy.dng", fbdd_noise_reduction=mode) for mode in rawpy.FBDDNoiseReductionMode
    )
    actual = compute_psnr(develop("denoised.dng"), clean)
    assert actual > compute_psnr(develop("noisy.dng"), clean) + 6
    assert actual > max(compute_psnr(result, clean) for result in libraw_results)
    np.testing.assert_array_equal(tifffile.imread("denoised.tif"), convert(cli, "denoised.dng"))


def test_dng_keeps_samples_and_tags_and_drops_stale_ones(cli):
    preview = to_vips(quantize(load_photograph())).jpegsave_buffer(keep="none")
    private = b"Maker\0lens 50 mm" + preview
    kept = [(50730, "2i", 1, (5, 10)), (50719, "I", 2, (4, 6)), encode_gain_maps(np.ones((2, 2)))]
    stale = [(51041, "d", 2, (1e-3, 1e-6)), (51111, "B", 16, bytes(16)), (50828, 7, 4, b"orig")]
    tags = [*kept, *stale, (50740, "B", len(private), private)]
    mosaic = write_dng("in.dng", 1e-3, orientation=6, extra_tags=tags)
    assert cli("denoise", "in.dng", "-o", "out.dng", "--strength=0") == (0, "", "")
    np.testing.assert_array_equal(rawpy.imread("out.dng").raw_image, mosaic)
    np.testing.assert_array_equal(develop("out.dng"), develop("in.dng"))
    source, output = (tifffile.TiffFile(name).pages[0] for name in ("in.dng", "out.dng"))
    assert (output.compression, output.bitspersample) == (7, 16)
    for code in (271, 274, 50714, 50717, 50721, 50728, *(tag[0] for tag in kept)):
        assert output.tags[code].value == source.tags[code].value
    assert not any(tag[0] in output.tags for tag in stale)
    content = Path("out.dng").read_bytes()
    assert b"lens 50 mm" in content and preview[-66:-2] not in content


def test_proprietary_file_becomes_dng_that_develops_alike(cli, monkeypatch):
    write_dng("in.dng", 1e-3, orientation=8)
    monkeypatch.setattr("pdjax.image_io.raw.tags.read_dng_tags", lambda content: None)
    assert "lens correction" in cli("denoise", "in.dng", "-o", "out.dng", "--strength=0").err
    assert compute_psnr(develop("out.dng"), develop("in.dng")) > 60
    assert tifffile.TiffFile("out.dng").pages[0].tags[274].value == 8


def test_gain_maps_and_default_crop_are_applied(cli):
    rows, columns = np.mgrid[:17, :17] / 16 - 0.5
    gains = 1 + 3 * (rows**2 + columns**2)
    tags = [encode_gain_maps(gains), (50719, "I", 2, (4, 10)), (50720, "I", 2, (100, 90))]
    write_dng(
        "shaded.dng", 0, extra_tags=tags, shading=scipy.ndimage.zoom(gains, SIZE / 17, order=1)
    )
    write_dng("uniform.dng", 0)
    assert compute_psnr(convert(cli, "shaded.dng"), convert(cli, "uniform.dng")[10:100, 4:104]) > 45


def test_monochrome_dng_without_neutral_is_developed_and_written(cli):
    tags = [(271, "s", 0, "Pinhole"), (50706, "B", 4, (1, 4, 0, 0)), (50717, "H", 1, WHITE)]
    samples = np.full((64, 64), round(0.1 * WHITE), np.uint16)
    tifffile.imwrite("in.dng", samples, photometric="cfa", extratags=tags, metadata=None)
    with tifffile.TiffFile("in.dng", mode="r+") as file:
        file.pages[0].tags[262].overwrite(tifffile.PHOTOMETRIC.LINEAR_RAW)
    assert decode_srgb(convert(cli, "in.dng") / 65535, np) == pytest.approx(0.1 * 2**0.7, rel=0.01)
    assert cli("denoise", "in.dng", "-o", "out.dng", "--strength=0").status == 0
    np.testing.assert_array_equal(rawpy.imread("out.dng").raw_image, samples)


def test_shadows_with_noise_below_black_stay_neutral(cli):
    # In a smaller shadow, the mean of the noise itself is a visible cast.
    scene = 0.3 * decode_srgb(load_photograph(320, 320), np)
    scene[:256] = 0.004
    write_dng("in.dng", 4e-3, linear=scene, read=1.2e-2)
    assert cli("denoise", "in.dng", "-o", "out.tif").status == 0
    assert np.ptp(tifffile.imread("out.tif")[4:240].mean((0, 1))) / 257 <= 2.5


@pytest.mark.parametrize("orientation", [1, 6, 8])
def test_crop_of_dng_shows_the_region_and_contains_no_other(cli, orientation):
    write_dng("in.dng", 0, orientation, extra_tags=[(315, "s", 0, "An artist")])
    expected = convert(cli, "in.dng")[31:71, 20:70]
    np.testing.assert_array_equal(convert(cli, "in.dng", "a.tif", "--crop=20,31,50,40"), expected)
    options = "--crop=20,31,50,40", "--strength=0", "--compare", "--strip-metadata"
    assert cli("denoise", "in.dng", "-o", "out.dng", *options).status == 0
    assert rawpy.imread("out.dng").raw_image.size < 70 * 60
    assert b"An artist" not in Path("out.dng").read_bytes() and Path("out.compare.png").exists()
    np.testing.assert_array_equal(convert(cli, "out.dng"), expected)


def test_format_names_each_output_and_rejects_dng_for_other_images(cli):
    write_image(Path("in/a.jpeg"), quantize(load_photograph())), write_dng("in/b.dng", 0)
    assert cli("denoise", "in", "-o", "jpg", "--format=jpg", "--strength=0").status == 0
    assert {path.name for path in Path("jpg").iterdir()} == {"a.jpeg", "b.jpg"}
    result = cli("denoise", "in", "-o", "dng", "--format=dng", "--strength=0")
    assert result.status == 1 and "a.jpeg: it is no camera raw file" in result.err
    assert {path.name for path in Path("dng").iterdir()} == {"b.dng"}
    assert cli("denoise", "in/b.dng", "-o", "b.png", "--format=dng").is_rejection("suffix")
    assert cli("denoise", "in/b.dng", "-o", "b.dng", "--sigma=5").is_rejection("known noise")


def test_unsupported_raw_file_is_rejected_with_its_cause(cli):
    write_dng("xl.dng", 0)
    with tifffile.TiffFile("xl.dng", mode="r+") as file:
        file.pages[0].tags[259].overwrite(52546)
    Path("a.x3f").write_bytes(b"FOVb" + bytes(99))
    assert cli("denoise", "xl.dng", "-o", "out.tif").is_rejection("JPEG XL")
    assert cli("denoise", "a.x3f", "-o", "out.tif").is_rejection("Foveon")


def test_raw_files_become_upright_tiffs_without_collision(cli):
    write_image(Path("in/a.jpg"), quantize(load_photograph()))
    write_image(Path("in/b.tif"), quantize(load_photograph()))
    (
        write_dng("in/a.DNG", 1e-3, orientation=6, linear=np.full((96, SIZE, 3), 0.3)),
        write_dng("in/b.dng", 1e-3),
    )
    assert cli("denoise", "in", "-o", "out").status == 0
    assert {path.name for path in Path("out").iterdir()} == {"a.jpg", "a.tif", "b.tif", "b.dng.tif"}
    pixels, tags = tifffile.imread("out/a.tif"), read_exiftool_tags("out/a.tif")
    assert (pixels.shape, pixels.dtype) == ((SIZE, 96, 3), np.uint16)
    assert (tags["IFD0:Make"], tags["IFD0:Orientation"]) == ("Pinhole", 1)
    assert "sRGB" in tags["ICC_Profile:ProfileDescription"]


def test_raw_development_keeps_highlights_above_white_balance_clipping(cli):
    red = np.linspace(1, 1.9, 256)[:, None] * (1, 0, 0) + (0, 0.5, 0.5)
    write_dng("in.dng", 0, linear=np.tile(red, (64, 1, 1)))
    assert cli("denoise", "in.dng", "-o", "out.tif", "--strength=0").status == 0
    assert (np.diff(tifffile.imread("out.tif")[32, 16:-16:16, 0].astype(int)) > 0).all()


def test_raw_error_names_missing_extra(cli, monkeypatch):
    write_dng("in.dng", 0)
    monkeypatch.setitem(sys.modules, "rawpy", None)
    assert cli("denoise", "in.dng", "-o", "out.tif").is_rejection("pdjax[raw]")


@pytest.mark.parametrize("level", [70, 140])
def test_developed_image_is_as_bright_as_the_preview(cli, level):
    write_dng("plain.dng", 0, linear=np.full((SIZE, SIZE, 3), 0.05))
    with tifffile.TiffFile("plain.dng") as source, tifffile.TiffWriter("in.dng") as target:
        page = source.pages[0]
        tags = [(t.code, t.dtype, t.count, t.value) for t in page.tags if t.code > 33000]
        target.write(
            np.full((64, 64, 3), level, np.uint8), subfiletype=1, subifds=1, extratags=tags
        )
        target.write(page.asarray(), photometric="cfa", extratags=tags, metadata=None)
    with Path("in.dng").open("ab") as file:
        file.write(bytes(2**25))  # A buffer this large is unmapped at once, if it is released.
    assert convert(cli, "in.dng").mean() / 257 == pytest.approx(level, abs=3)
