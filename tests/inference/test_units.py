"""Samples in any units, and channels that are separate measurements."""

import numpy as np
import pytest

import pdjax
from pdjax.ops.filters import box_blur
from tests.support import add_white_noise, compute_gain, load_photograph

CLEAN = 20 + 500 * np.float64(load_photograph(128, 128)[..., 1])
COUNTS = 4 * np.random.default_rng(0).poisson(CLEAN / 4)
NEGATIVE = np.float32(CLEAN + np.random.default_rng(0).normal(0, 20, CLEAN.shape)) - 1000


@pytest.mark.parametrize(
    ("dtype", "gain", "offset"),
    [
        (np.float32, 1, 100),
        (np.int16, 1, -300),
        (np.int64, 1, 0),
        (np.uint32, 1000, 10**9),
        (np.float64, 1e-9, 0),
        (np.float64, 1e-3, 1e7),
        (np.float32, 1e-3, -0.15),
        (np.float32, 1e20, -3e22),
    ],
)
def test_any_units_gain_like_uint16(dtype, gain, offset):
    expected = compute_gain(pdjax.denoise(np.uint16(COUNTS + 100)) - 100.0, COUNTS, CLEAN)
    result = pdjax.denoise((gain * COUNTS + offset).astype(dtype))
    assert result.dtype == dtype
    restored = (np.float64(result) - offset) / gain
    assert compute_gain(restored, COUNTS, CLEAN) > max(expected - 0.3, 2)
    assert restored.mean() == pytest.approx(COUNTS.mean(), rel=0.002)


def test_noise_free_values_in_any_units_keep_all_bits():
    labels = 1e9 + np.kron(np.arange(16).reshape(4, 4), np.ones((32, 32))) / 3
    np.testing.assert_array_equal(pdjax.denoise(labels), labels)


def test_sigma_and_profile_are_in_the_images_units():
    profile = pdjax.estimate_noise_profile(NEGATIVE)
    assert profile.compute_sigmas()[3:7, 0].mean() == pytest.approx(20, rel=0.15)
    blind = pdjax.denoise(NEGATIVE)
    np.testing.assert_allclose(pdjax.denoise(NEGATIVE, noise_profile=profile), blind, atol=0.5)
    true, high = (pdjax.denoise(NEGATIVE, sigma=sigma) + 1000 for sigma in (20, 70))
    assert compute_gain(true, high, CLEAN) > 2
    assert compute_gain(true, blind + 1000, CLEAN) > -0.2


def test_understated_sigma_leaves_noise():
    low, true = (pdjax.denoise(NEGATIVE, sigma=sigma) + 1000 for sigma in (5, 20))
    assert compute_gain(true, low, CLEAN) > 2


def test_function_gets_any_units_in_unit_range():
    def blur(x):
        return box_blur(x, 3)

    image = np.float32(COUNTS[:32, :32, None] - 300)
    np.testing.assert_allclose(pdjax.denoise(image, blur, halo=1), blur(image), atol=1e-3)


@pytest.mark.parametrize("count", [2, 5])
def test_independent_channels_equal_each_channel_alone(count):
    gray = load_photograph()[..., 1]
    image = np.dstack([add_white_noise(gray, 5 + 4 * i, i) * 10**i for i in range(count)])
    expected = np.dstack([pdjax.denoise(image[..., i]) for i in range(count)])
    np.testing.assert_array_equal(pdjax.denoise(image, independent_channels=True), expected)
    halved = pdjax.denoise(image[..., :2] / 10, lambda x: x / 2, halo=0, independent_channels=True)
    np.testing.assert_allclose(halved, image[..., :2] / 20, atol=1e-6)
