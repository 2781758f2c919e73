import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pdjax.models.texture.calibration import VotingCalibration
from pdjax.models.texture.voting_estimator import calibrate_log_levels


def calibrate(level, logit, calibration):
    return np.maximum(calibrate_log_levels(jnp.full((8, 8), level), logit, calibration), -2.59)


@given(st.floats(-2, 2), st.floats(-8, 8), st.floats(0, 4))
def test_noiseless_logit_never_raises_levels(level, logit, more):
    before, after = (calibrate(level, v, VotingCalibration()) for v in (logit, logit + more))
    assert (after <= before + 1e-5).all()


def test_texture_bias_affects_small_logits_only():
    def compute_decrease(logit):
        unbiased, biased = (
            calibrate(-0.4, logit, VotingCalibration(texture_bias=c)) for c in (0.0, 3.0)
        )
        return (unbiased - biased).max()

    assert compute_decrease(-0.5) > 1
    assert compute_decrease(-8) < 1e-3


def test_offsets_raise_weak_noise_only():
    light, strong = (calibrate(x, -20, VotingCalibration(0.3, 0.1)) for x in (-1.0, 1.0))
    np.testing.assert_allclose(light[0], [-0.7, -0.9] * 4, atol=1e-5)
    np.testing.assert_allclose(strong, 1, atol=1e-5)


def test_weak_noise_bias_affects_low_levels_only():
    def compute_increase(level):
        before, after = (
            calibrate(level, 1.5, VotingCalibration(weak_noise_bias=g)) for g in (0.0, 3.0)
        )
        return (after - before).max()

    assert compute_increase(-0.8) > 1
    assert compute_increase(0.0) == 0
