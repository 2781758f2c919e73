from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tifffile

import pdjax
from tests.support import add_white_noise, compute_psnr, load_photograph, quantize, read_image

CLEAN = load_photograph(48, 64)
NOISY = quantize(add_white_noise(CLEAN))
YCBCR = np.asarray(PIL.Image.fromarray(NOISY).convert("YCbCr"))


def write_preview_first(path):
    with tifffile.TiffWriter(path) as file:
        file.write(NOISY[::4, ::4], subfiletype=1)
        file.write(NOISY)


VARIANTS = {
    "ycbcr": lambda p: tifffile.imwrite(p, YCBCR, photometric="ycbcr", subsampling=(1, 1)),
    "jpeg": lambda p: tifffile.imwrite(
        p, NOISY, compression="jpeg", compressionargs={"level": 100}
    ),
    "float64": lambda p: tifffile.imwrite(p, NOISY / 255, photometric="rgb", byteorder=">"),
    "packed": lambda p: tifffile.imwrite(p, np.uint16(NOISY / 255 * 4095), bitspersample=12),
    "planar": lambda p: tifffile.imwrite(
        p, NOISY.transpose(2, 0, 1), photometric="rgb", planarconfig="separate", tile=(16, 16)
    ),
    "zstd": lambda p: tifffile.imwrite(
        p, NOISY * np.uint16(257), compression="zstd", byteorder=">"
    ),
    "bigtiff": lambda p: tifffile.imwrite(p, NOISY, bigtiff=True),
    "infrared": lambda p: tifffile.imwrite(
        p, np.dstack([NOISY, NOISY[::-1, :, 0]]), photometric="rgb", extrasamples=[0]
    ),
    "preview_first": write_preview_first,
}


@pytest.mark.parametrize("name", VARIANTS)
def test_tiff_variant_is_denoised(cli, name):
    VARIANTS[name]("in.tif")
    for output in ("out.tif", "out.png"):
        assert cli("denoise", "in.tif", "-o", output).status == 0
    page = tifffile.TiffFile("out.tif").pages[0]
    samples = np.moveaxis(page.asarray(), page.axes.index("S"), -1)[..., :3]
    samples = samples / 4095 if page.bitspersample == 12 else samples
    assert page.extrasamples == ((0,) if name == "infrared" else ())
    for result in (samples, read_image(Path("out.png")).numpy()):
        assert compute_psnr(result, CLEAN) > compute_psnr(NOISY, CLEAN) + 4


def test_min_is_white_tiff_keeps_its_appearance(cli):
    gray = NOISY[..., 1] / np.float32(255)
    tifffile.imwrite("in.tif", 1 - gray, photometric="miniswhite")
    assert cli("denoise", "in.tif", "-o", "out.tif").status == 0
    assert tifffile.TiffFile("out.tif").pages[0].photometric == 0
    np.testing.assert_allclose(1 - tifffile.imread("out.tif"), pdjax.denoise(gray), atol=1e-3)


@pytest.mark.parametrize(
    "options", [{"imagej": True}, {"imagej": True, "truncate": True}, {"ome": True}, {}]
)
def test_stack_keeps_axes_and_calibration_and_shares_one_profile(cli, options):
    stack = np.stack([add_white_noise(CLEAN[..., 1], 10 + 2 * i, seed=i) for i in range(6)])
    stack = quantize(stack, np.uint16).reshape(2, 3, 48, 64)
    options |= {"metadata": {"axes": "TZYX"}, "resolution": (9.25, 9.25), "resolutionunit": 1}
    tifffile.imwrite("in.tif", stack, photometric="minisblack", **options)
    assert cli("denoise", "in.tif", "-o", "out.tif") == (0, "", "")
    with tifffile.TiffFile("out.tif") as file:
        assert file.series[0].axes == "TZYX"
        assert (file.pages[0].resolution, file.pages[0].resolutionunit) == ((9.25, 9.25), 1)
        profile = pdjax.estimate_noise_profile(stack[..., None])
        expected = pdjax.denoise(stack[..., None], noise_profile=profile)[..., 0]
        np.testing.assert_array_equal(file.asarray(), expected)


@pytest.mark.parametrize("options", [{"imagej": True}, {"ome": True}, {}])
def test_each_channel_of_stack_has_its_own_range_and_profile(cli, options):
    frames = np.stack([add_white_noise(CLEAN[..., 1], 10, seed) for seed in range(2)])
    labels = np.broadcast_to(np.arange(64) // 16, frames.shape)
    stack = np.stack([50_000 * frames, 200 + 300 * frames[::-1], labels], 1).astype(np.uint16)
    tifffile.imwrite(
        "in.tif", stack, photometric="minisblack", metadata={"axes": "TCYX"}, **options
    )
    assert cli("denoise", "in.tif", "-o", "out.tif") == (0, "", "")
    result = tifffile.imread("out.tif")
    for channel in (stack[:, 0, ..., None], stack[:, 1, ..., None]):
        expected = pdjax.denoise(channel, noise_profile=pdjax.estimate_noise_profile(channel))
        assert any(np.array_equal(result[:, index], expected[..., 0]) for index in (0, 1))
    np.testing.assert_array_equal(result[:, 2], labels)


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.float32])
def test_tiff_in_its_own_units_keeps_them(cli, dtype):
    samples = (3.0 * NOISY[..., 1] - 400).astype(dtype)
    tifffile.imwrite("in.tif", samples)
    assert cli("denoise", "in.tif", "-o", "out.tif", "--sigma=45", "--compare") == (0, "", "")
    assert tifffile.imread("out.tif").dtype == dtype
    np.testing.assert_allclose(
        tifffile.imread("out.tif"), pdjax.denoise(samples, sigma=45), atol=0.01
    )
    assert cli("denoise", "in.tif", "-o", "out.png").is_rejection("must be a TIFF")


def test_independent_channels_option_denoises_every_channel(cli):
    pixels = np.dstack([NOISY, NOISY[::-1]])[..., :4]
    tifffile.imwrite("in.tif", pixels, photometric="rgb", extrasamples=[2])
    assert cli("denoise", "in.tif", "-o", "out.tif", "--independent-channels").status == 0
    expected = pdjax.denoise(pixels, independent_channels=True)
    np.testing.assert_array_equal(tifffile.imread("out.tif"), expected)
