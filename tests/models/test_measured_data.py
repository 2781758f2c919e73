"""The bundled `photo` on measured data, and the steadiness of its decision."""

import io

import numpy as np
import PIL.Image
import pytest
import scipy.ndimage
import skimage.data
import tifffile

import pdjax
from pdjax.data.pairs import find_pairs
from pdjax.image_io.reading import read_colors
from tests.support import add_white_noise, compute_gain, compute_psnr, load_photograph, quantize

pytestmark = pytest.mark.slow
SIZE = 256
GRAY = 255 * np.float64(load_photograph(SIZE, SIZE).mean(-1))
CELLS = skimage.data.cell()[200 : 200 + SIZE, 200 : 200 + SIZE] / 255
UNDERTRAINED = pytest.mark.xfail(strict=True, reason="the bundled weights miss this bound")


def to_uint8(image):
    return np.uint8(np.rint(image).clip(0, 255))


def sample_normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def compute_best_blur_gain(noisy, clean, sigmas):
    blurred = (scipy.ndimage.gaussian_filter(np.float64(noisy), sigma) for sigma in sigmas)
    return max(compute_gain(image, noisy, clean) for image in blurred)


@pytest.fixture(scope="module")
def real_crops(shared):
    pairs = find_pairs(shared / "data/pairs/cc15")[::3]
    return [[image[:SIZE, :SIZE] for image in pair.read()] for pair in pairs]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int64, np.float32])
@pytest.mark.parametrize("peak", [0.7, 4, 30])
def test_photon_counts_keep_their_intensity(peak, dtype):
    counts = np.random.default_rng(0).poisson(rate := peak * CELLS).astype(dtype)
    result = pdjax.denoise(counts)
    assert result.mean() == pytest.approx(counts.mean(), rel=0.01)
    is_bright = scipy.ndimage.gaussian_filter(CELLS, 8) > np.median(CELLS)
    assert result[is_bright].mean() == pytest.approx(counts[is_bright].mean(), rel=0.03)
    # Below one photon, no integers with the right mean are much nearer to the rate.
    assert compute_gain(result, counts, rate) > (6 if peak > 1 or dtype is np.float32 else 0)


def test_fluorescence_images_keep_their_mean(shared):
    for pair in find_pairs(shared / "data/pairs/fmd6"):
        noisy = pair.read()[0][..., 0]
        assert pdjax.denoise(noisy).mean() == pytest.approx(noisy.mean(), rel=0.01)


@pytest.mark.parametrize(
    "index", [pytest.param(i, marks=[UNDERTRAINED] * (i == 1)) for i in range(6)]
)
def test_fluorescence_image_beats_the_best_blur(shared, index):
    noisy, clean = (x[..., 0] for x in find_pairs(shared / "data/pairs/fmd6")[index].read())
    blur_gain = compute_best_blur_gain(noisy, clean, (0.7, 1, 1.5, 2))
    assert compute_gain(pdjax.denoise(noisy), noisy, clean) > blur_gain


@pytest.mark.parametrize("region", [np.s_[:], np.s_[:160, :160], np.s_[160:, 160:]], ids=str)
def test_real_stars_keep_their_flux_in_each_band(shared, region):
    noisy = tifffile.imread(shared / "cases/files/sdss_stars.tif")[region]
    gray = noisy.mean(-1) - np.median(noisy.mean(-1))
    is_star = (gray == scipy.ndimage.maximum_filter(gray, 9)) & (gray > 148 * np.median(abs(gray)))
    before, after = (
        scipy.ndimage.uniform_filter(np.float64(x - np.median(noisy, (0, 1))), (5, 5, 1))[is_star]
        for x in (noisy, pdjax.denoise(noisy))
    )
    assert np.quantile(np.abs(after / before - 1), 0.9, 0).max() <= 0.08


def test_structure_does_not_leak_into_an_empty_channel():
    clean = 20 + 0.8 * np.dstack([GRAY, GRAY.T[::-1], 0 * GRAY])
    noisy = to_uint8(clean + 10 * sample_normal(*clean.shape))
    results = pdjax.denoise(noisy)[..., 2], pdjax.denoise(noisy[..., 2])
    together, alone = (np.sqrt(np.mean((x - 20.0) ** 2)) for x in results)
    assert together <= alone + 1


@pytest.mark.parametrize("value", [0, 128, 255])
def test_frame_or_overexposed_area_is_no_evidence_of_a_clean_image(real_crops, value):
    region = np.s_[150:]
    for noisy, clean in real_crops:
        framed = np.where(np.arange(SIZE)[:, None, None] < region.start, np.uint8(value), noisy)
        profile = pdjax.estimate_noise_profile(noisy[region])
        results = pdjax.denoise(framed), pdjax.denoise(framed, noise_profile=profile)
        blind, known = (compute_psnr(result[region], clean[region]) for result in results)
        assert blind > known - 1


def test_equal_frames_are_denoised_equally():
    def compute_change(seed):
        noisy = quantize(add_white_noise(load_photograph(SIZE, SIZE), 6, seed))
        PIL.Image.fromarray(noisy).save(buffer := io.BytesIO(), "JPEG", quality=90)
        frame = np.array(PIL.Image.open(buffer))
        return np.std(pdjax.denoise(frame) - np.float64(frame))

    changes = [*map(compute_change, range(6))]
    assert min(changes) > max(0.7 * max(changes), 1)


def test_correlated_speckle_is_reduced():
    field = scipy.ndimage.gaussian_filter(sample_normal(8, SIZE, SIZE), (0, 0.7, 1.5))
    amplitude, clean = np.sqrt(np.mean(field**2, 0)), 10 + 0.6 * GRAY
    noisy = to_uint8(clean * amplitude / amplitude.mean())
    expected = compute_best_blur_gain(noisy, clean, (1, 1.5, 2, 3)) / 2
    assert compute_gain(pdjax.denoise(noisy), noisy, clean) >= expected


def test_scan_line_noise_is_reduced():
    noise = scipy.ndimage.gaussian_filter1d(sample_normal(SIZE, SIZE), 2)
    noisy = to_uint8(GRAY + 12 * noise / noise.std())
    expected = compute_best_blur_gain(noisy, GRAY, [(sigma, 0) for sigma in (0.5, 0.7, 1)]) / 2
    assert compute_gain(pdjax.denoise(noisy), noisy, GRAY) >= expected


def test_halftone_dots_are_content():
    rows, columns = np.mgrid[: 2 * SIZE, : 2 * SIZE] * np.pi / 7.3
    screen = 255 * (0.5 + (np.cos(rows + columns) + np.cos(rows - columns)) / 4)
    paper = np.float64(np.kron(GRAY, np.ones((2, 2))) > screen)
    clean = 25 + 200 * scipy.ndimage.gaussian_filter(paper, 1.2)[::2, ::2]
    noisy = to_uint8(clean + 6 * sample_normal(SIZE, SIZE))
    assert compute_gain(pdjax.denoise(noisy), noisy, clean) >= -0.5


@pytest.mark.parametrize("factor", [2, 3])
def test_enlarged_noise_is_removed_like_the_original(real_crops, factor):
    def enlarge_image(image):
        resampling = PIL.Image.Resampling.NEAREST if factor == 2 else PIL.Image.Resampling.BICUBIC
        return np.array(PIL.Image.fromarray(image).resize((128 * factor,) * 2, resampling))

    clean = quantize(load_photograph(128, 128))
    pair = (to_uint8(clean + 15 * sample_normal(*clean.shape)), clean)
    noisy, clean = pair if factor == 2 else (image[:128, :128] for image in real_crops[0])
    enlarged = enlarge_image(noisy), enlarge_image(clean)
    expected = compute_gain(enlarge_image(pdjax.denoise(noisy)), *enlarged)
    assert compute_gain(pdjax.denoise(enlarged[0]), *enlarged) >= expected - 1


@UNDERTRAINED
def test_film_grain_in_a_portrait_is_found(shared):
    noisy = read_colors(shared / "data/noisy/rni15/Audrey_Hepburn.jpg")
    assert np.std(np.float64(pdjax.denoise(noisy)) - noisy) >= 1.5


def test_only_unrelated_channels_are_denoised_separately():
    def is_separated(clean):
        noisy = to_uint8(clean + 10 * sample_normal(*clean.shape))
        return np.array_equal(pdjax.denoise(noisy), pdjax.denoise(noisy, independent_channels=True))

    assert is_separated(np.dstack([GRAY, GRAY.T[::-1], GRAY[::-1]]))
    assert not is_separated(255 * load_photograph(SIZE, SIZE))


def test_unrelated_channels_of_a_stack_are_denoised_separately(cli):
    clean = np.dstack([GRAY, GRAY.T[::-1], GRAY[::-1]])
    noisy = to_uint8(clean + 10 * sample_normal(2, *clean.shape))
    tifffile.imwrite("stack.tif", noisy, photometric="rgb")
    assert cli("denoise", "stack.tif", "-o", "default.tif").status == 0
    assert cli("denoise", "stack.tif", "-o", "separate.tif", "--independent-channels").status == 0
    np.testing.assert_array_equal(
        result := tifffile.imread("default.tif"), tifffile.imread("separate.tif")
    )
    assert compute_gain(result, noisy, clean) > 2


def test_weak_white_noise_on_gray_photographs_is_not_overestimated(shared):
    paths, gains = sorted((shared / "data/clean/bsd68").iterdir())[1::4], []
    for path in paths:
        clean = read_colors(path)[:SIZE, :SIZE, 0]
        noisy = to_uint8(clean + 4 * sample_normal(*clean.shape))
        gains.append(compute_gain(pdjax.denoise(noisy), noisy, clean))
    assert np.mean(gains) > 2
