import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pdjax.noise.mosaic_distribution import X_TRANS_PATTERN
from pdjax.ops.mosaic import VarianceStabilizer, demosaic, remove_hot_photosites


@given(st.floats(1e-5, 1e-2), st.floats(1e-4, 3e-2))
def test_stabilizer_is_invertible_and_equalizes_variance(shot_variance, read_sigma):
    stabilizer = VarianceStabilizer(shot_variance, read_sigma**2, 1.0, 50.0)
    signal = np.float32([-3 * read_sigma, 0, 0.2, 1])
    np.testing.assert_allclose(stabilizer.invert(stabilizer.apply(signal)), signal, atol=1e-5)
    for level in (0.2, 0.9):
        sigma = np.sqrt(shot_variance * level + read_sigma**2)
        noisy = np.random.default_rng(0).normal(level, sigma, 10_000)
        assert stabilizer.to_sigmas(noisy, np).std() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("pattern", [np.array([[0, 1], [1, 2]]), X_TRANS_PATTERN])
def test_demosaic_keeps_samples_and_constant_colors(pattern):
    mask = np.eye(3, dtype=np.float32)[np.tile(pattern, (12 // len(pattern),) * 2)]
    constant = np.broadcast_to(np.float32([0.2, 0.5, 0.9]), mask.shape)
    np.testing.assert_allclose(demosaic(constant * mask, mask), constant, atol=1e-6)
    values = np.random.default_rng(0).random(mask.shape, np.float32)
    np.testing.assert_array_equal(demosaic(values, mask) * mask, values * mask)


def test_sharp_texture_is_not_mistaken_for_hot_photosites():
    mask = np.eye(3, dtype=np.float32)[np.tile([[0, 1], [1, 2]], (128, 128))]
    texture = np.random.default_rng(0).random((256, 256, 1), np.float32) ** 2
    corrected = remove_hot_photosites(texture, mask, VarianceStabilizer(1e-4, 1e-6))
    assert np.mean((corrected * mask).sum(-1, keepdims=True) != texture) < 5e-4
