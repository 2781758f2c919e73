import io
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageCms
import PIL.ImageOps
import PIL.IptcImagePlugin
import PIL.PngImagePlugin
import png
import pytest
import pyvips
import tifffile

import pdjax
from pdjax.ops.working_space import decode_srgb
from tests.image_io.samples import (
    CLEAN,
    MAKE,
    NOISY,
    SUFFIXES,
    read_upright,
    save_with_metadata,
)
from tests.support import (
    add_white_noise,
    compute_psnr,
    quantize,
    read_image,
    to_vips,
    write_image,
)


@pytest.mark.parametrize("bands", [1, 2, 3, 4])
@pytest.mark.parametrize(
    ("suffix", "dtype"),
    [(".png", np.uint8), (".png", np.uint16), (".tif", np.uint16), (".tif", np.float32)],
)
def test_depth_gray_and_alpha_are_kept(cli, suffix, dtype, bands):
    pixels = add_white_noise(np.dstack([CLEAN, CLEAN[::-1]])[..., :bands])
    pixels = pixels if dtype == np.float32 else quantize(pixels, dtype)
    if suffix == ".tif":
        colors = "rgb" if bands > 2 else "minisblack"
        extra = ["unassalpha"] * (1 - bands % 2)
        tifffile.imwrite("in.tif", pixels, photometric=colors, extrasamples=extra, compression=8)
    else:
        write_image(Path("in.png"), pixels)
    assert cli("denoise", f"in{suffix}", "-o", f"out{suffix}") == (0, "", "")
    result = np.atleast_3d(read_image(Path(f"out{suffix}")).numpy())
    np.testing.assert_array_equal(result, pdjax.denoise(pixels), strict=True)


def test_jpeg_has_full_chroma_and_tiff_is_compressed(cli):
    source = write_image(Path("in.jpg"), NOISY, interlace=True)
    for name, *options in (["a.jpg"], ["b.jpg", "--quality", 50], ["c.tif"]):
        assert cli("denoise", source, "-o", name, *options).status == 0
    assert read_image(Path("a.jpg")).get("jpeg-chroma-subsample") == "4:4:4"
    assert Path("b.jpg").stat().st_size < Path("a.jpg").stat().st_size / 1.5
    assert tifffile.TiffFile("c.tif").pages[0].compression == tifffile.COMPRESSION.ADOBE_DEFLATE


def test_cmyk_is_kept(cli):
    PIL.Image.fromarray(NOISY).convert("CMYK").save("in.jpg", quality=100)
    assert cli("denoise", "in.jpg", "-o", "out.jpg") == (0, "", "")
    with PIL.Image.open("out.jpg") as image:
        assert image.mode == "CMYK"
        assert compute_psnr(image.convert("RGB"), CLEAN) > compute_psnr(NOISY, CLEAN) + 3


@pytest.mark.slow
def test_wide_gamut_and_linear_files_denoise_like_srgb(cli):
    noisy = add_white_noise(CLEAN)
    expected = compute_psnr(pdjax.denoise(noisy), CLEAN)
    wide = to_vips(quantize(noisy, np.uint16)).icc_transform("p3", input_profile="srgb", depth=16)
    assert cli("denoise", write_image(Path("p3.tif"), wide), "-o", "out.tif").status == 0
    back = read_image(Path("out.tif")).icc_transform("srgb", embedded=True, depth=16)
    assert compute_psnr(back.numpy(), CLEAN) > expected - 0.3

    linear = quantize(np.asarray(decode_srgb(noisy)), np.uint16)
    content = io.BytesIO()
    png.Writer(64, 48, greyscale=False, bitdepth=16, gamma=1).write(content, linear.reshape(48, -1))
    Path("linear.png").write_bytes(content.getvalue())
    assert cli("denoise", "linear.png", "-o", "out.png").status == 0
    result = to_vips(read_image(Path("out.png")).numpy() / np.float32(65535)).copy(
        interpretation="scrgb"
    )
    assert compute_psnr(result.colourspace("rgb16").numpy(), CLEAN) > expected - 0.3
    assert PIL.Image.open("out.png").info["gamma"] == 1


@pytest.mark.parametrize("name", ["pages.tif", "frames.png", "frames.webp"])
def test_multiple_frames_are_rejected_for_png_output(cli, name):
    first, second = PIL.Image.fromarray(NOISY), PIL.Image.fromarray(255 - NOISY)
    first.save(name, save_all=True, append_images=[second])
    assert cli("denoise", name, "-o", "out.png").is_rejection(name, " 2 ")


def test_heic_is_upright_with_exif(cli):
    pillow_heif = pytest.importorskip("pillow_heif")
    pillow_heif.register_heif_opener()
    assert cli("denoise", save_with_metadata("in.heic", 6), "-o", "out").status == 0
    assert compute_psnr(read_upright("out/in.png"), np.rot90(CLEAN, -1)) > 25
    assert PIL.Image.open("out/in.png").getexif()[MAKE] == "Pinhole"


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_corrupt_file_is_rejected(cli, suffix):
    name, whole = Path(f"in{suffix}"), to_vips(NOISY).write_to_buffer(suffix)
    assert cli("denoise", name, "-o", "out.png").is_rejection(str(name), "No such file")
    for content, cause in ((b"", "empty"), (b"words", "not a"), (whole[:-400], "truncated")):
        name.write_bytes(content)
        assert cli("denoise", name, "-o", "out.png").is_rejection(str(name), cause)
    assert list(Path().iterdir()) == [name]


def test_hdr_floats_need_a_tiff(cli):
    tifffile.imwrite("in.tif", CLEAN * 3, photometric="rgb")
    assert cli("denoise", "in.tif", "-o", "out.png", "--strength=0").is_rejection("out.png", "TIFF")


def test_oversized_image_is_rejected_from_header(cli):
    header = (30_000).to_bytes(4) * 2 + bytes([8, 2, 0, 0, 0])
    with Path("in.png").open("wb") as file:
        png.write_chunks(file, [(b"IHDR", header), (b"IDAT", bytes(9)), (b"IEND", b"")])
    assert cli("denoise", "in.png", "-o", "out.png").is_rejection("500 megapixels")


@pytest.mark.slow
def test_pngsuite_round_trips(cli, shared):
    directory = shared / "files" / "pngsuite"
    assert cli("denoise", directory, "-o", "same", "--strength", 1e-6).status == 0
    for path in directory.glob("*.png"):
        before, after = read_image(path).numpy(), read_image(Path("same", path.name)).numpy()
        assert (before.shape, before.dtype) == (after.shape, after.dtype), path.name
        assert compute_psnr(before, after) > 70, path.name


@pytest.mark.parametrize("suffix", [".bmp", ".avif"])
def test_read_only_formats_become_png(cli, suffix):
    Path("in").mkdir()
    PIL.Image.fromarray(NOISY).save(f"in/a{suffix}", quality=100, subsampling="4:4:4")
    assert cli("denoise", "in", "-o", "out") == (0, "", "")
    assert (
        compute_psnr(read_image(Path("out/a.png")).numpy(), CLEAN) > compute_psnr(NOISY, CLEAN) + 4
    )


@pytest.mark.parametrize(("primaries", "transfer"), [(12, 13), (9, 16), (1, 8)])
def test_cicp_is_kept_or_converted_to_icc(cli, primaries, transfer):
    header, *rest = png.Reader(bytes=to_vips(NOISY).pngsave_buffer()).chunks()
    cicp = b"cICP", bytes([primaries, transfer, 0, 1])
    with Path("in.png").open("wb") as file:
        png.write_chunks(file, [header, cicp, *rest])
    assert cli("denoise", "in.png", "-o", "out.png") == (0, "", "")
    assert b"".join(cicp) in Path("out.png").read_bytes()
    assert ("HDR" in cli("denoise", "in.png", "-o", "out.tif").err) == (transfer == 16)
    probe = to_vips(np.uint8([[[128, 128, 128], [255, 0, 0]]]))
    probe.set_type(
        pyvips.GValue.blob_type,
        "icc-profile-data",
        read_image(Path("out.tif")).get("icc-profile-data"),
    )
    gray, red = probe.icc_import(embedded=True, pcs="xyz", intent="relative").numpy()[0]
    assert gray[1] == pytest.approx({13: 21.6, 16: 46.3, 8: 50.2}[transfer], abs=1)
    assert red[1] == pytest.approx({12: 22.9, 9: 26.3, 1: 21.3}[primaries], abs=0.7)


def test_colors_under_zero_alpha_do_not_affect_visible_pixels(cli):
    alpha = np.uint8(255 * (np.arange(64) < 40)) * np.ones((48, 1), np.uint8)
    results = []
    for fill in (0, 255):
        source = write_image(
            Path("in.png"), np.dstack([np.where(alpha[..., None], NOISY, fill), alpha])
        )
        assert cli("denoise", source, "-o", "out.png", "--overwrite").status == 0
        results.append(read_image(Path("out.png")).numpy())
        assert (results[-1][:, 40:, :3] == fill).all()
    np.testing.assert_array_equal(results[0][:, :40], results[1][:, :40])
    assert compute_psnr(results[0][:, :40, :3], CLEAN[:, :40]) > compute_psnr(NOISY, CLEAN) + 3
