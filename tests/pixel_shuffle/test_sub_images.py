import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import pdjax
from pdjax.pixel_shuffle.sub_images import merge_sub_images, split_sub_images

sides, strides = st.integers(1, 12), st.integers(1, 5)


@given(sides, sides, strides)
def test_pixel_shuffle_matches_slicing_and_inverts(height, width, s):
    image = np.random.default_rng(0).random((2, height, width, 3), np.float32)
    rows = [np.concatenate([image[:, i::s, j::s] for j in range(s)], 2) for i in range(s)]
    mosaic = pdjax.pixel_shuffle_down(image, s)
    np.testing.assert_array_equal(mosaic, np.concatenate(rows, 1))
    np.testing.assert_array_equal(pdjax.pixel_shuffle_up(mosaic, s), image)


@given(sides, sides, strides)
def test_merge_sub_images_inverts_split(height, width, s):
    image = np.random.default_rng(0).random((height, width, 1), np.float32)
    round_trip = jax.jit(lambda x: merge_sub_images(split_sub_images(x, s), s, x.shape))
    np.testing.assert_array_equal(round_trip(image), image)
