import jax
import numpy as np
import pytest

from pdjax.noise.measurement.detector import simulate_measurement
from pdjax.noise.sampling import ScalarSampler, sample_poisson_field
from tests.support import KEY, load_photograph


@pytest.mark.parametrize("rate", [0.05, 0.7, 4.9, 5.1, 300])
def test_poisson_field_has_mean_and_variance_of_its_rate(rate):
    counts = np.asarray(jax.jit(sample_poisson_field)(KEY, np.full(200_000, rate, np.float32)))
    assert (counts == counts.round()).all() and counts.min() >= 0
    assert (counts.mean(), counts.var()) == pytest.approx((rate, rate), rel=0.03)
    assert (counts == 0).mean() == pytest.approx(np.exp(-rate), abs=0.005)


def test_measurement_noise_is_unbiased_even_with_many_zeros():
    @jax.jit
    def simulate(seed):
        parameter_key, noise_key = jax.random.split(jax.random.key(seed))
        return simulate_measurement(noise_key, ScalarSampler(parameter_key), load_photograph())

    noisy, clean = np.stack([simulate(seed) for seed in range(300)], 1).reshape(2, 300, -1)
    has_zeros, ratios = (noisy == 0).mean(1) > 0.2, noisy.mean(1) / clean.mean(1)
    assert has_zeros.sum() >= 3
    assert np.median(ratios[has_zeros]) == pytest.approx(1, abs=0.03)
    assert np.median(np.abs(ratios - 1)) < 0.005
