import io

import numpy as np
import PIL.Image
import pytest

from pdjax.noise.jpeg import simulate_jpeg
from tests.support import add_white_noise, compute_psnr, load_photograph, quantize


@pytest.mark.parametrize(("quality", "subsample"), [(60, True), (85, True), (75, False)])
def test_simulate_jpeg_matches_libjpeg(quality, subsample):
    image, file = quantize(add_white_noise(load_photograph(), 8)), io.BytesIO()
    PIL.Image.fromarray(image).save(file, "JPEG", quality=quality, subsampling=2 * subsample)
    expected = np.asarray(PIL.Image.open(file))
    actual = simulate_jpeg(image / np.float32(255), quality, subsample).clip(0, 1)
    assert compute_psnr(actual, expected) > compute_psnr(image, expected) + 9
