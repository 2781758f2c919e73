import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import pdjax
from pdjax.noise.camera.demosaicing import demosaic_noise, sample_cfa_mask
from pdjax.noise.camera.sensor import compute_clipping_bias
from pdjax.noise.camera.tone_curve import ToneCurve
from pdjax.noise.sampling import ScalarSampler
from tests.support import (
    KEY,
)


class ConstantSampler(ScalarSampler):
    def __init__(self, value):
        self._values, self._offset = jax.numpy.full(8, value), 0


def test_add_camera_noise_is_correlated_and_grows_with_shot():
    images = np.full((16, 32, 32, 3), 0.4, np.float32)
    light, heavy = (pdjax.add_camera_noise(KEY, images, shot=s) - images for s in (3e-4, 5e-3))
    assert heavy.std() > 2 * light.std()
    assert abs(heavy.mean()) < heavy.std() / 3
    ycbcr = np.asarray(pdjax.rgb_to_ycbcr(heavy))
    ycbcr = ycbcr - ycbcr.mean((1, 2), keepdims=True)
    neighbours = (ycbcr[:, 1:] * ycbcr[:, :-1]).mean((1, 2)) / ycbcr.var((1, 2))
    luma, blue, _ = np.median(neighbours, 0)
    assert 0.2 < luma < blue


@given(st.integers(0, 999), st.booleans())
def test_tone_curve_is_monotonic_and_invertible(seed, plain):
    tone = ToneCurve(ScalarSampler(jax.random.key(seed)), jax.numpy.array(plain))
    shown = np.linspace(0, 1, 256, dtype=np.float32)
    linear = np.asarray(tone.to_linear(shown))
    assert (np.diff(linear) > 0).all()
    np.testing.assert_allclose(linear[[0, -1]], [0, 1], atol=1e-6)
    np.testing.assert_allclose(tone.to_display(linear), shown, atol=1e-4)


@given(st.floats(0, 3), st.floats(0.1, 2))
def test_compute_clipping_bias_matches_sample_mean(light, deviation):
    values = light + deviation * np.random.default_rng(0).standard_normal(50_000)
    expected = (-values).clip(0).mean()
    assert compute_clipping_bias(light, deviation**2) == pytest.approx(
        expected, abs=0.01 * deviation
    )


@given(st.floats(0, 1), st.tuples(*[st.floats(-1, 1, width=32, allow_subnormal=False)] * 3))
def test_demosaic_noise_preserves_photosites_and_constant_colors(method, color):
    cfa_mask = sample_cfa_mask(ConstantSampler(method), 8, 12)
    noise = np.random.default_rng(0).standard_normal((8, 12, 1), np.float32)
    plain = (cfa_mask * np.float32(color)).sum(-1, keepdims=True)
    noisy, even = (
        demosaic_noise(ConstantSampler(method), x, noise, cfa_mask) for x in (noise, plain)
    )
    np.testing.assert_allclose((noisy * cfa_mask).sum(-1), noise[..., 0], atol=1e-5)
    np.testing.assert_allclose(even, np.broadcast_to(color, even.shape), atol=1e-5)


def test_demosaic_noise_matches_malvar_filters():
    noise = np.random.default_rng(0).standard_normal((8, 12, 1), np.float32)
    cfa_mask = sample_cfa_mask(ConstantSampler(0.9), 8, 12)  # red at the top left
    rgb = np.asarray(demosaic_noise(ConstantSampler(0.3), noise, noise, cfa_mask))

    def apply_kernel(*corner):
        kernel = np.pad(corner, (0, 2), "reflect") / 8
        return ndimage.correlate(noise[..., 0], kernel, mode="mirror")

    green = apply_kernel((0, 0, -1), (0, 0, 2), (-1, 2, 4))
    red_beside = apply_kernel((0, 0, 0.5), (0, -1, 0), (-1, 4, 5))
    red_above = apply_kernel((0, 0, -1), (0, -1, 4), (0.5, 0, 5))
    red_at_corners = apply_kernel((0, 0, -1.5), (0, 2, 0), (-1.5, 0, 6))
    np.testing.assert_allclose(rgb[::2, ::2, 1], green[::2, ::2], atol=1e-5)
    np.testing.assert_allclose(rgb[::2, 1::2, 0], red_beside[::2, 1::2], atol=1e-5)
    np.testing.assert_allclose(rgb[1::2, ::2, 0], red_above[1::2, ::2], atol=1e-5)
    np.testing.assert_allclose(rgb[1::2, 1::2, 0], red_at_corners[1::2, 1::2], atol=1e-5)
