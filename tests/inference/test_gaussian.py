import jax
import numpy as np
import pytest

import pdjax
from tests.support import compute_gain, load_photograph

CLEAN = load_photograph()
NORMAL = np.random.default_rng(0).normal(size=CLEAN.shape).astype(np.float32)


def denoise(noisy, sigma):
    return np.asarray(
        jax.jit(pdjax.denoise_gaussian)(pdjax.load("basis"), noisy, np.float32(sigma))
    )


@pytest.mark.parametrize(("sigma", "minimum_gain"), [(0.1, 8), (0.6, 14), (5, 20)])
def test_any_sigma_gains_and_keeps_the_mean(sigma, minimum_gain):
    result = denoise(noisy := CLEAN + sigma * NORMAL, sigma)
    assert compute_gain(result, noisy, CLEAN) > minimum_gain
    assert result.mean() == pytest.approx(noisy.mean(), abs=1e-4)


def test_result_is_equivariant_to_shift_and_scale():
    noisy = CLEAN + 0.1 * NORMAL
    actual = (denoise(300 * noisy - 70, 30) + 70) / 300
    np.testing.assert_allclose(actual, denoise(noisy, 0.1), atol=1e-4)


def test_sigma_zero_is_identity():
    np.testing.assert_array_equal(denoise(9 * NORMAL, 0), 9 * NORMAL)


def test_complex_channels_are_separate_real_images():
    parts = np.dstack([CLEAN, CLEAN[::-1]])[..., :4] + 0.1 * np.dstack(
        [NORMAL, NORMAL[::-1, :, :1]]
    )
    actual = denoise(parts[..., :2] + 1j * parts[..., 2:], 0.1)
    assert actual.dtype == np.complex64
    np.testing.assert_allclose(
        np.dstack([actual.real, actual.imag]), denoise(parts, 0.1), atol=1e-4
    )


def test_invalid_arguments_are_rejected():
    with pytest.raises(pdjax.InputError, match="sigma must be"):
        pdjax.denoise_gaussian(pdjax.load("basis"), CLEAN, -1)
    with pytest.raises(pdjax.InputError, match="needs a model with a noise estimator"):
        pdjax.denoise_gaussian(pdjax.load("texture"), CLEAN, 1)
