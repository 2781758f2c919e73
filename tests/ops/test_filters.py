import jax
import jax.numpy as jnp
import numpy as np
import scipy.ndimage
from hypothesis import given
from hypothesis import strategies as st

from pdjax.ops.filters import (
    average_pool,
    box_blur,
    compute_spatial_mean,
    median_filter_3x3,
    pad_border,
)
from tests.support import (
    add_white_noise,
    load_photograph,
)

CLEAN = load_photograph(40, 52)
noisy_images = st.builds(add_white_noise, st.just(CLEAN), st.floats(1, 60), st.integers(0, 99))


@given(noisy_images)
def test_median_filter_matches_scipy(image):
    expected = scipy.ndimage.median_filter(image, (3, 3, 1), mode="mirror")
    np.testing.assert_array_equal(median_filter_3x3(image), expected)


@given(st.integers(1, 5), st.integers(1, 4), st.sampled_from(["edge", "reflect"]))
def test_pad_border_matches_numpy(height, width, mode):
    x = np.random.default_rng(0).random((2, height, 3, 2), np.float32)
    expected = np.pad(x, [(0, 0), (width, width), (width, width), (0, 0)], mode)
    np.testing.assert_array_equal(pad_border(jnp.asarray(x), width, (1, -2), mode), expected)


@given(st.integers(1, 5), st.integers(1, 5))
def test_box_blur_3x3_matches_scipy(height, width):
    image = add_white_noise(load_photograph(height, width))
    expected = scipy.ndimage.uniform_filter(image, (3, 3, 1), mode="nearest")
    np.testing.assert_allclose(jax.jit(lambda x: box_blur(x, 3))(image), expected, atol=1e-6)


def test_pooling_matches_numpy():
    image = add_white_noise(load_photograph(8, 12))
    expected = image.reshape(2, 4, 3, 4, 3).mean((1, 3))
    np.testing.assert_allclose(average_pool(jnp.asarray(image), 4), expected, atol=1e-6)
    np.testing.assert_allclose(compute_spatial_mean(image), image.mean((0, 1)), atol=1e-6)
