import jax
import numpy as np
import pytest

from pdjax.noise.distributions import Awgn, MixedNoise, SignalDependentNoise
from pdjax.noise.photo_distribution import PhotoNoise
from tests.support import (
    KEY,
    load_photograph,
)

GRAY = np.full((96, 96, 3), 0.5, np.float32)


def test_mixed_noise_has_paper_probabilities_and_true_maps():
    examples = jax.jit(jax.vmap(MixedNoise(), (0, None)))(jax.random.split(KEY, 400), GRAY[:32])
    sigma, ratio = np.split(np.asarray(examples.maps)[:, 0, 0], 2, -1)
    awgn_only, rvin_only = ~ratio.any(1), ~sigma.any(1)
    assert [awgn_only.mean(), rvin_only.mean()] == pytest.approx([0.25, 0.25], abs=0.07)
    noise = np.asarray(examples.noisy - examples.clean)
    np.testing.assert_allclose(
        noise[awgn_only].std((1, 2)), sigma[awgn_only] * 75 / 255, rtol=0.12, atol=1e-3
    )
    np.testing.assert_allclose(
        (noise[rvin_only] != 0).mean((1, 2)), ratio[rvin_only] * 0.3, atol=0.04
    )


@pytest.mark.parametrize(
    "distribution", [Awgn(), SignalDependentNoise(), PhotoNoise(noiseless_probability=0)]
)
def test_distribution_returns_noisy_example(distribution):
    noisy, clean, maps = jax.jit(distribution)(KEY, load_photograph(16, 16))
    assert noisy.shape == clean.shape == (16, 16, 3)
    assert maps.shape == (16, 16, 6)
    assert 0 <= noisy.min() <= noisy.max() <= 1
    assert 0 < (noisy - clean).std() < 0.3


@pytest.mark.parametrize("field", ["signal_dependent_probability", "local_gain_probability"])
def test_mixed_noise_maps_match_spatially_varying_noise(field):
    ramp = np.float32(np.linspace(0.3, 0.7, 96)[:, None, None] * np.ones_like(GRAY))
    noise = MixedNoise(1, 0, level_exponent=2, **{field: 1})
    noisy, clean, maps = jax.jit(jax.vmap(noise, (0, None)))(jax.random.split(KEY, 16), ramp)
    sigma = np.asarray(maps)[..., :3] * 75 / 255
    assert np.median(sigma.std((1, 2)) / sigma.mean((1, 2))) > 0.03
    is_unclipped = (sigma > 1e-3) & (sigma < 0.1)
    normalized = np.asarray(noisy - clean)[is_unclipped] / sigma[is_unclipped]
    assert normalized.std() == pytest.approx(1, abs=0.01)
