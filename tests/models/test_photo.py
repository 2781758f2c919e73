"""The bundled `photo` on the kinds of image that users bring."""

from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageDraw
import pytest
import scipy.ndimage
import skimage.data

import pdjax
from pdjax.data.pairs import find_pairs
from pdjax.image_io.reading import read_colors
from tests.support import add_white_noise, compute_psnr, load_photograph, quantize

pytestmark = pytest.mark.slow
CLEAN = load_photograph(256, 256)
NOISY = add_white_noise(CLEAN, 10)
STARS = np.s_[14::28, 14::28]


def compute_gain(noisy, clean, **options):
    return compute_psnr(pdjax.denoise(noisy, **options), clean) - compute_psnr(noisy, clean)


def generate_sky(psf_sigma, peak, noise_sigma):
    points = np.zeros((256, 256))
    points[STARS] = 1
    stars = scipy.ndimage.gaussian_filter(points, psf_sigma)
    clean = np.dstack([30 + peak * stars / stars.max()] * 3) / 255
    return quantize(add_white_noise(clean, noise_sigma))


@pytest.fixture(scope="module")
def real_pairs(shared):
    return [pair.read() for pair in find_pairs(shared / "data/pairs/cc15")]


def test_zero_noise_gives_exact_input():
    profile = pdjax.estimate_noise_profile(NOISY)
    np.testing.assert_array_equal(pdjax.denoise(NOISY, sigma=0), NOISY)
    # With one nonzero level the network runs, and must leave all other brightnesses alone.
    levels = np.zeros_like(profile.levels)
    levels[0] = profile.levels[4]
    bright = 0.3 + 0.7 * NOISY
    np.testing.assert_array_equal(
        pdjax.denoise(bright, noise_profile=profile.replace(levels=levels)), bright
    )


def test_screenshot_and_noise_free_stars_are_unchanged():
    page = PIL.Image.new("RGB", (256, 256), "white")
    for row in range(14):
        canvas = PIL.ImageDraw.Draw(page)
        canvas.fontmode = "1" if row % 2 else "L"
        canvas.text(
            (4, 4 + 18 * row), f"dose 2.{row} mg; notes.txt: 7.125 i j !", "black", font_size=10
        )
    for image in (np.asarray(page), generate_sky(0, 190, 0), np.full((64, 64), 257, np.uint16)):
        np.testing.assert_array_equal(pdjax.denoise(image), image)


def test_noisy_stars_keep_peak_and_color():
    assert pdjax.denoise(generate_sky(0.64, 50, 5))[STARS].mean() > 30 + 0.7 * 50
    assert np.ptp(pdjax.denoise(generate_sky(0.64, 200, 5))[STARS], axis=-1).max() <= 25


@pytest.mark.parametrize("channel", [0, 2])
def test_demosaiced_hot_pixels_are_removed(channel):
    noisy = 0.4 * read_colors(Path(__file__).parents[2] / "examples/noisy.png")[:256, :256] / 255
    points, defective = np.zeros((256, 256)), noisy.copy()
    points[STARS] = 0.55
    defective[..., channel] += scipy.ndimage.convolve(
        points, np.outer([0.5, 1, 0.5], [0.5, 1, 0.5])
    )
    difference = np.float64(pdjax.denoise(quantize(defective))) - pdjax.denoise(quantize(noisy))
    assert difference[STARS][..., channel].mean() < 0.2 * 0.55 * 255


def test_toned_image_gains_as_much_as_gray():
    gray = NOISY[..., 1:2], CLEAN[..., 1:2]
    toned = [quantize(image ** np.float32([0.8, 1, 1.3])) for image in gray]
    assert compute_gain(*toned) > compute_gain(*map(quantize, gray)) - 0.7


@pytest.mark.parametrize(("grain_size", "minimum_gain"), [(0.5, 2), (1.5, 1.5)])
def test_monochrome_grain_is_reduced(real_pairs, grain_size, minimum_gain):
    grain = scipy.ndimage.gaussian_filter(
        np.random.default_rng(0).normal(size=(512, 512)), grain_size
    )
    grain = 8 * grain[..., None] / grain.std()
    gains = [
        compute_gain(np.uint8((clean + grain).clip(0, 255).round()), clean)
        for _, clean in real_pairs
    ]
    assert np.mean(gains) >= minimum_gain


def test_locally_stronger_noise_is_removed(real_pairs):
    region, losses = np.s_[:, :170], []
    for noisy, clean in real_pairs:
        gain = np.where(np.arange(512) < 170, 1.8, 0.6)[:, None]
        edited = np.uint8((clean + gain * (np.float64(noisy) - clean)).clip(0, 255).round())
        results = pdjax.denoise(edited[region]), pdjax.denoise(edited)[region]
        losses.append(np.subtract(*(compute_psnr(result, clean[region]) for result in results)))
    assert np.mean(losses) <= 0.5


def test_clean_photographs_are_preserved(shared):
    paths = sorted((shared / "data/clean").glob("*bsd68/*"))
    assert len(paths) == 136
    images = {path: read_colors(path) for path in paths}
    assert [name for name, x in images.items() if compute_psnr(pdjax.denoise(x), x) < 38] == []


def test_low_range_data_is_denoised_like_full_range():
    expected = compute_gain(quantize(NOISY, np.uint16), CLEAN)
    for white in (255, 4095, 16383):
        result = pdjax.denoise(np.uint16(np.rint(NOISY * white))) / white
        assert compute_psnr(result, CLEAN) - compute_psnr(NOISY, CLEAN) > expected - 0.5


def test_counts_on_a_pedestal_and_linear_sky_are_denoised():
    rng, cells = np.random.default_rng(0), skimage.data.cell()[200:456, 200:456] / 255
    counts = 100 + 40 * cells
    assert compute_gain(np.uint16(100 + rng.poisson(40 * cells)), counts / 65535) > 6
    sky = 0.005 + (generate_sky(1.2, 200, 0) - 30) / 255
    result = pdjax.denoise(np.float32(sky + rng.normal(0, 2e-4, sky.shape)))
    assert (result - sky)[sky == 0.005].std() < 1e-4
    np.testing.assert_allclose(result[STARS], sky[STARS], rtol=0.02)
    assert (result - 0.005).sum() == pytest.approx((sky - 0.005).sum(), rel=0.01)


def test_cutout_interior_is_denoised_like_opaque_image(real_pairs):
    radius = np.hypot(*np.mgrid[-256:256, -256:256])
    is_visible, is_interior = radius < 180, radius < 165
    losses = []
    for noisy, clean in real_pairs:
        results = (
            pdjax.denoise(noisy),
            pdjax.denoise(np.dstack([noisy, np.uint8(255 * is_visible)])),
        )
        losses.append(
            np.subtract(*(compute_psnr(x[is_interior, :3], clean[is_interior]) for x in results))
        )
    assert np.mean(losses) < 0.1


def test_dark_8_bit_image_is_not_stretched():
    dark = quantize(NOISY / 6)
    for image in (dark, dark / 255, dark * np.uint16(257)):
        assert pdjax.estimate_noise_profile(image).range_transform is None


def test_true_sigma_is_better_than_a_wrong_one():
    low, true, high = (compute_gain(NOISY, CLEAN, sigma=sigma / 255) for sigma in (4, 10, 30))
    assert true > max(low, high, compute_gain(NOISY, CLEAN) - 0.2)


def test_chroma_strength_leaves_luma_unchanged():
    noisy = 0.25 + NOISY / 2
    default, strong = (pdjax.rgb_to_ycbcr(pdjax.denoise(noisy, chroma=c)) for c in (1, 4))
    np.testing.assert_allclose(strong[..., 0], default[..., 0], atol=1e-5)
    assert np.abs(strong - default).max() > 1e-3
