import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pdjax
from tests.support import (
    KEY,
)

GRAY = np.full((96, 96, 3), 0.5, np.float32)
seeds = st.integers(0, 2**31 - 1)


def sample_channel_values(low, high):
    return st.lists(st.floats(low, high), min_size=3, max_size=3).map(np.float32)


@given(seeds, sample_channel_values(0.01, 0.1))
def test_add_awgn_has_per_channel_sigma(seed, sigma):
    noisy = pdjax.add_awgn(jax.random.key(seed), GRAY, sigma)
    np.testing.assert_allclose(noisy.std((0, 1)), sigma, rtol=0.04)


@given(seeds, sample_channel_values(0, 0.3))
def test_add_rvin_has_per_channel_ratio(seed, ratio):
    noisy = pdjax.add_rvin(jax.random.key(seed), GRAY, ratio)
    np.testing.assert_allclose((noisy != 0.5).mean((0, 1)), ratio, atol=0.02)


def test_add_mixed_noise_variance():
    noisy = pdjax.add_mixed_noise(KEY, GRAY, 0.1, 0.25)
    assert noisy.var() == pytest.approx(0.75 * 0.01 + 0.25 / 12, rel=0.04)


def test_add_mixed_noise_components_are_independent():
    noisy = np.asarray(pdjax.add_mixed_noise(KEY, GRAY + 4 / 9, 0.01, 0.25, clip=False))
    impulses = np.asarray(pdjax.add_rvin(KEY, GRAY, 0.25) != GRAY)
    assert np.quantile(noisy[impulses], [0.1, 0.5, 0.9]) == pytest.approx([0.1, 0.5, 0.9], abs=0.02)
    gaussian = (noisy[~impulses] - 17 / 18) / 0.01
    assert np.quantile(gaussian, [0.0228, 0.5, 0.8413]) == pytest.approx([-2, 0, 1], abs=0.06)


@given(st.floats(0.05, 0.95))
def test_signal_dependent_variance_is_linear(level):
    noisy = pdjax.add_signal_dependent_noise(KEY, GRAY * 2 * level, 0.1, 0.02, clip=False)
    assert noisy.var() == pytest.approx(level * 0.01 + 0.0004, rel=0.04)


def test_add_awgn_clips_by_default():
    assert pdjax.add_awgn(KEY, GRAY, 0.5).max() == 1
    assert pdjax.add_awgn(KEY, GRAY, 0.5, clip=False).max() > 1


@pytest.mark.parametrize(
    ("sigma", "cause"), [(25, "25 / 255"), (-0.1, "must be in"), (np.ones(4), "broadcast")]
)
def test_add_awgn_rejects_invalid_sigma(sigma, cause):
    with pytest.raises(ValueError, match=cause):
        pdjax.add_awgn(KEY, GRAY, sigma)
