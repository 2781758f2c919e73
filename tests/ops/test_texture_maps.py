import numpy as np
import scipy.ndimage
from hypothesis import given
from hypothesis import strategies as st

import pdjax
from tests.support import add_white_noise, load_photograph

CLEAN = load_photograph(40, 52)
noisy_images = st.builds(add_white_noise, st.just(CLEAN), st.floats(1, 60), st.integers(0, 99))


def compute_sobel_magnitude(image):
    gray = image.astype(float) @ [0.299, 0.587, 0.114]
    return np.hypot(*(scipy.ndimage.sobel(gray, axis, mode="nearest") for axis in (0, 1)))


@given(noisy_images, st.floats(0.05, 1))
def test_weak_texture_map_matches_equation_3(image, k):
    expected = 1 - np.minimum(compute_sobel_magnitude(image), k) / k
    actual = pdjax.weak_texture_map(image, threshold=k)[..., 0]
    np.testing.assert_allclose(actual, expected, atol=2e-5)


@given(noisy_images, st.floats(0, 1))
def test_texture_targets_sum_to_noise_and_scale_luma(noisy, c):
    flat, texture = pdjax.texture_targets(noisy, CLEAN)
    np.testing.assert_allclose(pdjax.ycbcr_to_rgb(flat + texture), noisy - CLEAN, atol=1e-6)
    _, scaled = pdjax.texture_targets(noisy, CLEAN, texture=c)
    np.testing.assert_allclose(scaled, np.asarray(texture) * [c, 1, 1], atol=1e-6)
