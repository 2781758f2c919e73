import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.ndimage

import pdjax
from pdjax.models.basis.statistics import plan_stride
from pdjax.pixel_shuffle.histograms import (
    compute_histogram_distances,
    compute_smooth_level_histogram,
)
from pdjax.pixel_shuffle.stride_selection import select_stride_from_factors
from pdjax.tiling.host_image import HostImage
from pdjax.tiling.statistics import run_plan
from tests.support import (
    KEY,
    add_white_noise,
    build_small_basis,
    load_photograph,
)

NOISY = add_white_noise(load_photograph(12, 18))


def select_image_stride(model, image):
    return run_plan(plan_stride(model, image.pixels.shape[-1]), image)


def test_changing_factors_match_equation_5():
    model, noisy = build_small_basis(), NOISY[:, :12]

    def compute_histograms(s):
        maps = np.array([model.estimate_noise(noisy[i::s, j::s]) for i, j in np.ndindex(s, s)])
        return np.array([np.histogram(maps[..., c], 10, (0, 1))[0] / 144 for c in range(3)])

    expected = [
        ((compute_histograms(s) - compute_histograms(s + 1)) ** 2).sum(1).mean() for s in (1, 2)
    ]
    assert min(expected) > 0
    np.testing.assert_allclose(pdjax.changing_factors(model, noisy, max_stride=2), expected, 1e-4)


def test_smooth_histogram_is_normalised_continuous_and_masked():
    levels = np.array([0, 0.03, 0.06, 0.199, 0.201, 1], np.float32)
    maps = np.broadcast_to(levels[:, None, None, None], (6, 2, 2, 2))
    histograms = compute_smooth_level_histogram(maps, True, 0.7)
    np.testing.assert_allclose(histograms.sum(-1), 1, 1e-5)
    distances = compute_histogram_distances(histograms)
    assert distances[1] > 0.008 > 10 * distances[3]  # Within a plain bin, and across an edge.
    is_counted = (np.arange(6) == 2)[:, None, None]
    np.testing.assert_allclose(
        compute_smooth_level_histogram(maps[:, 0], is_counted, 0.7), histograms[2], 1e-5
    )


def test_paper_stride_rule():
    factors = jnp.array([[0.001, 0.5, 0, 0], [0.5, 0.03, 0.001, 0], [0.5, 0.5, 0.5, 0.5]])
    assert select_stride_from_factors(factors, 0.06).tolist() == [1, 2, 4]
    assert select_stride_from_factors(factors).tolist() == [1, 3, 4]
    expected = select_stride_from_factors(
        pdjax.changing_factors(build_small_basis(), NOISY, max_stride=2)
    )
    assert pdjax.select_stride(build_small_basis(), NOISY, max_stride=2, rule="paper") == expected
    with pytest.raises(ValueError, match="applies to"):
        pdjax.select_stride(build_small_basis(), NOISY, threshold=0.1)


def test_select_stride_separates_white_and_coarse_noise():
    basis, clean = pdjax.load("basis"), load_photograph(192, 192)
    grain = np.random.default_rng(0).normal(0, 0.06, (96, 96, 3)).repeat(2, 0).repeat(2, 1)
    images = np.stack([add_white_noise(clean), (clean + grain).clip(0, 1)], dtype=np.float32)
    assert pdjax.select_stride(basis, images, max_stride=3).tolist() == [1, 2]
    assert [select_image_stride(basis, HostImage(image)) for image in images] == [1, 2]


@pytest.mark.parametrize(("grain_sigma", "expected"), [(1, 2), (2, 3)])
def test_bundled_basis_needs_coarser_noise_for_stride_3(grain_sigma, expected):
    white = np.random.default_rng(0).normal(size=(192, 192, 3))
    grain = scipy.ndimage.gaussian_filter(white, grain_sigma, axes=(0, 1))
    basis, noisy = pdjax.load("basis"), np.float32(0.5 + 0.04 * grain / grain.std())
    assert pdjax.select_stride(None, noisy) == 3
    assert pdjax.select_stride(basis, noisy) == expected
    assert select_image_stride(basis, HostImage(noisy)) == expected


def test_calibrate_threshold_is_mean_of_largest_factors():
    model, clean = build_small_basis(), load_photograph(24, 24)
    factors = []
    for key in jax.random.split(KEY, (3, 1))[:, 0]:
        level_key, noise_key = jax.random.split(key)
        noisy = pdjax.add_awgn(noise_key, clean, jax.random.uniform(level_key) * 75 / 255)
        factors.append(pdjax.changing_factors(model, noisy, max_stride=2).max())
    assert min(factors) > 0
    actual = pdjax.calibrate_threshold(KEY, model, clean, rounds=3, max_stride=2)
    assert actual == pytest.approx(np.mean(factors), rel=1e-3)
