import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import pdjax
from tests.support import add_white_noise, load_photograph

CLEAN = load_photograph(40, 52)
noisy_images = st.builds(add_white_noise, st.just(CLEAN), st.floats(1, 60), st.integers(0, 99))


@given(noisy_images)
def test_ycbcr_round_trip(image):
    np.testing.assert_allclose(pdjax.ycbcr_to_rgb(pdjax.rgb_to_ycbcr(image)), image, atol=1e-6)
