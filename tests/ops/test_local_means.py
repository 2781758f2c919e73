import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pdjax.ops.filters import upsample_linear
from pdjax.ops.local_means import build_dither, restore_local_means, round_with_dither

restore = jax.jit(restore_local_means)


def sample_pair(seed, mean, peak=50):
    """A noisy image, and a denoised one that has lost a fifth of the intensity."""
    noisy = np.float32(np.random.default_rng(seed).poisson(peak * mean, (1, 192, 192, 1)) / peak)
    return noisy, np.full_like(noisy, 0.8 * mean)


@given(st.integers(0, 2**32), st.floats(0.005, 0.4))
def test_sum_is_conserved(seed, mean):
    noisy, clean = sample_pair(seed, mean)
    assert restore(noisy, clean, 0.0).sum() == pytest.approx(noisy.sum(), rel=1e-4)


def test_clipped_noise_is_exempt_only_near_the_bound():
    (dark, dark_clean), (bright, bright_clean) = sample_pair(0, 0.01), sample_pair(0, 0.4, 1000)
    np.testing.assert_array_equal(restore(dark, dark_clean, 1.0), dark_clean)
    assert restore(bright, bright_clean, 1.0).mean() == pytest.approx(bright.mean(), rel=1e-4)


def test_correction_is_local_and_skips_unchanged_regions():
    noisy, clean = sample_pair(0, 0.2)
    clean[:, :, 96:] = noisy[:, :, 96:]
    restored = restore(noisy, clean, 0.0)
    np.testing.assert_array_equal(restored[:, :, 104:], noisy[:, :, 104:])
    assert restored[:, :, :96].mean() == pytest.approx(noisy[:, :, :96].mean(), rel=2e-3)


def test_linear_upsampling_matches_resize():
    x = np.random.default_rng(0).random((2, 3, 5, 2), np.float32)
    expected = jax.image.resize(x, (2, 12, 20, 2), "linear")
    np.testing.assert_allclose(upsample_linear(x, 4), expected, atol=1e-6)


def test_dither_keeps_fractions_and_integers():
    assert np.abs(build_dither(8, 8)).max() < 0.5
    rounded = round_with_dither(np.full((16, 16, 1), 0.3), np.dtype("int16"))
    assert rounded.mean() == pytest.approx(0.3, abs=1 / 128)
    assert (round_with_dither(np.full((16, 16, 1), 7.0), np.dtype("int16")) == 7).all()
