import numpy as np
import pytest
import scipy.ndimage

import pdjax
from pdjax.inference.sensor_noise import estimate_sensor_noise
from pdjax.noise.mosaic_distribution import X_TRANS_PATTERN
from tests.support import compute_gain, load_photograph

SIZE, BLACK, WHITE = 120, 512, 16383
LIGHT = np.float64(load_photograph(SIZE, SIZE)) ** 2.2 * (0.5, 1, 0.6)
BAYER_PATTERNS = {"RGGB": [[0, 1], [1, 2]], "GBRG": [[1, 2], [0, 1]], "BGGR": [[2, 1], [1, 0]]}


def tile_pattern(pattern):
    return np.tile(pattern, (SIZE // len(pattern),) * 2)


def sample_mosaic(light, pattern):
    return np.take_along_axis(light, tile_pattern(pattern)[..., None], -1)[..., 0]


def expose(signal, shot_variance=3e-3, read_sigma=6e-3):
    rng = np.random.default_rng(0)
    noisy = shot_variance * rng.poisson(signal / shot_variance)
    noisy += rng.normal(0, read_sigma, signal.shape)
    return np.rint(BLACK + noisy * (WHITE - BLACK)).clip(0, WHITE).astype(np.uint16)


def denoise(counts, pattern, **options):
    return pdjax.denoise_mosaic(counts, pattern, black_level=BLACK, white_level=WHITE, **options)


def to_signal(counts):
    return (np.float64(counts) - BLACK) / (WHITE - BLACK)


def compute_best_blur_gain(noisy, signal, colors):
    """The baseline: a Gaussian mean over the photosites of each colour, at its best sigma."""

    def blur(sigma):
        result = np.empty_like(noisy)
        for mask in (colors == color for color in np.unique(colors)):
            total, weight = (scipy.ndimage.gaussian_filter(x * mask, sigma) for x in (noisy, 1.0))
            result[mask] = total[mask] / weight[mask]
        return result

    return max(compute_gain(blur(sigma), noisy, signal) for sigma in (0.3, 0.4, 0.5, 0.6, 0.8))


@pytest.mark.parametrize("name", [*BAYER_PATTERNS, "X-Trans"])
def test_each_pattern_gains_and_keeps_each_colors_mean(name):
    pattern = BAYER_PATTERNS.get(name, X_TRANS_PATTERN)
    noisy = expose(signal := sample_mosaic(LIGHT, pattern))
    result = denoise(noisy, name if name in BAYER_PATTERNS else pattern)
    assert result.dtype == np.uint16
    baseline = compute_best_blur_gain(to_signal(noisy), signal, tile_pattern(pattern))
    assert compute_gain(to_signal(result), to_signal(noisy), signal) > baseline + 2
    for color in range(3):
        before, after = (to_signal(x)[tile_pattern(pattern) == color] for x in (noisy, result))
        assert after.mean() == pytest.approx(before.mean(), rel=0.002)


@pytest.mark.parametrize("signal", [LIGHT[..., 1], LIGHT], ids=["monochrome", "linear"])
def test_data_without_pattern_gains(signal):
    noisy = expose(signal)
    colors = np.indices(signal.shape)[2:].sum(0)
    baseline = compute_best_blur_gain(to_signal(noisy), signal, colors)
    assert compute_gain(to_signal(denoise(noisy, None)), to_signal(noisy), signal) > baseline + 1


def test_values_below_black_are_not_clipped_and_highlights_stay_clipped():
    signal = np.where(np.arange(SIZE)[:, None] < SIZE // 2, 0, 2.0) * np.ones(SIZE)
    result = denoise(expose(signal), "RGGB")
    assert abs(to_signal(result[: SIZE // 2 - 8]).mean()) < 3e-4
    assert (result[: SIZE // 2 - 8] < BLACK).any()
    assert (result[SIZE // 2 :] == WHITE).all()


@pytest.mark.parametrize("pattern", [BAYER_PATTERNS["RGGB"], X_TRANS_PATTERN, None])
def test_hot_photosites_are_removed_and_stars_are_kept(pattern):
    stars, hot = np.zeros((2, SIZE, SIZE))
    stars[10::23, 10::23], hot[21::23, 21::23] = 1, 0.3
    stars = scipy.ndimage.gaussian_filter(stars, 0.9)
    if pattern is not None:
        stars = sample_mosaic(stars[..., None] * (0.5, 1, 0.6), pattern)
    counts = expose(0.01 + stars, 1e-3, 2e-3) + np.uint16(hot * (WHITE - BLACK))
    excess = to_signal(denoise(counts, pattern)) - 0.01
    assert np.abs(excess[hot > 0]).max() < 0.03
    assert excess[stars > 1e-4].sum() / stars.sum() == pytest.approx(1, abs=0.1)


def test_floats_and_per_site_black_levels_give_the_same_result():
    noisy = expose(sample_mosaic(LIGHT, BAYER_PATTERNS["RGGB"]))
    expected = to_signal(denoise(noisy, "RGGB"))
    actual = pdjax.denoise_mosaic(to_signal(noisy), "RGGB", white_level=1)
    np.testing.assert_allclose(actual, expected, atol=3e-4)
    offsets = tile_pattern([[0, 8], [16, 24]]).astype(np.uint16)
    shifted = pdjax.denoise_mosaic(
        noisy + offsets, [[0, 1], [3, 2]], black_level=[512, 520, 536, 528], white_level=WHITE
    )
    np.testing.assert_allclose(to_signal(shifted - offsets), expected, atol=2e-3)


@pytest.mark.parametrize("shape", [(1, 1), (2, 5), (33, 31)])
def test_small_mosaics_keep_their_shape_and_level(shape):
    np.testing.assert_allclose(denoise(np.full(shape, 900, np.uint16), "BGGR"), 900, atol=2)


def test_strength_zero_is_identity():
    noisy = expose(LIGHT[..., 1])
    np.testing.assert_array_equal(denoise(noisy, "RGGB", strength=0), noisy)


@pytest.mark.parametrize(("shot_variance", "read_sigma"), [(1e-4, 5e-4), (5e-3, 2e-2)])
def test_noise_estimate_finds_shot_and_read_noise(shot_variance, read_sigma):
    levels = np.geomspace(1e-3, 0.6, 200)[:, None, None, None] * np.ones((32, 32, 1))
    signal = to_signal(expose(levels + 0.0, shot_variance, read_sigma))
    actual = estimate_sensor_noise(signal, np.ones_like(signal), 1)
    assert actual == pytest.approx((shot_variance, read_sigma**2), rel=0.3)


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        ((np.ones((8, 8)), "RGBX"), {}, "pattern must be"),
        ((np.ones((8, 8, 3)), "RGGB"), {}, "shape"),
        ((np.full((8, 8), np.nan), "RGGB"), {}, "NaN"),
        ((np.ones((8, 8)), "RGGB"), {"black_level": 9, "white_level": 9}, "must be above"),
        ((np.ones((8, 8)), "RGGB"), {"black_level": [1, 2, 3]}, "does not fit"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, options, cause):
    with pytest.raises(pdjax.InputError, match=cause):
        pdjax.denoise_mosaic(*arguments, **options)


def test_sensor_rejects_developed_image():
    with pytest.raises(pdjax.InputError, match="only the samples of a raw file"):
        pdjax.denoise(load_photograph(), "sensor")
