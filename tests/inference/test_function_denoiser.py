import jax
import numpy as np
import pytest

import pdjax
from pdjax.ops.filters import box_blur
from tests.support import load_photograph


@pytest.mark.parametrize("shape", [(203, 101), (20, 7)])
def test_tiled_function_equals_whole_image_call_including_borders(shape):
    image = load_photograph(*shape)[..., :1].repeat(3, -1)

    def blur_rgb(x):
        return box_blur(x, 5) * np.float32([1, 0.5, 0.25])

    actual = pdjax.denoise(image, blur_rgb, halo=2, tile=64)
    np.testing.assert_allclose(actual, jax.jit(blur_rgb)(image), atol=1e-6)


def test_denoise_uses_current_state_of_callable_object():
    class Scale:
        factor = 1.0

        def __call__(self, x):
            return self.factor * x

    scale, image = Scale(), load_photograph(8, 8)
    for scale.factor in (0.5, 0.25):
        np.testing.assert_allclose(pdjax.denoise(image, scale, halo=0), scale.factor * image)


@pytest.mark.parametrize(
    ("function", "options", "cause"),
    [
        (lambda x: x, {}, "needs halo"),
        (lambda x: x[1:], {"halo": 1}, "turned shape"),
        (np.asarray, {"halo": 0}, "not a JAX function"),
        ("photo", {"halo": 1}, "does not use the option halo"),
    ],
)
def test_denoise_rejects_misused_function(function, options, cause):
    with pytest.raises(pdjax.InputError, match=cause):
        pdjax.denoise(load_photograph(), function, **options)
