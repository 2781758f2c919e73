import numpy as np
import PIL.Image
import pytest

import pdjax
from pdjax.inference.replication import detect_replication
from tests.support import add_white_noise, load_photograph, quantize

NOISY = quantize(add_white_noise(load_photograph(96, 96), 15))


def enlarge(image, factor):
    size = (round(len(image) * factor),) * 2
    return np.array(PIL.Image.fromarray(image).resize(size, PIL.Image.Resampling.NEAREST))


@pytest.mark.parametrize("factor", [1.5, 2, 2.5, 3, 4])
def test_enlargement_is_inverted_at_any_phase(factor):
    enlarged = enlarge(NOISY, factor)
    np.testing.assert_array_equal(detect_replication(enlarged).reduce_image(enlarged), NOISY)
    replication = detect_replication(cropped := enlarged[1:, 3:-1])
    np.testing.assert_array_equal(
        replication.enlarge_image(replication.reduce_image(cropped)), cropped
    )


def test_other_images_are_not_reduced():
    edited = enlarge(NOISY, 2)
    edited[:, 1] = np.arange(len(edited))[:, None]
    framed = np.pad(NOISY, ((60, 60), (60, 60), (0, 0)))
    for image in (NOISY, framed, edited, enlarge(NOISY, 8), NOISY.repeat(2, 0), NOISY[:1, :1]):
        assert detect_replication(image) is None


@pytest.mark.slow
def test_enlarged_noise_is_denoised_as_before_enlarging():
    expected = enlarge(pdjax.denoise(NOISY), 2)
    assert not np.array_equal(expected, enlarge(NOISY, 2))
    np.testing.assert_array_equal(pdjax.denoise(enlarge(NOISY, 2)), expected)


@pytest.mark.parametrize("factor", [2, 3, 4])
@pytest.mark.slow
def test_qr_code_is_unchanged(factor):
    modules = np.uint8(255 * np.random.default_rng(0).integers(2, size=(57, 57)))
    code = enlarge(np.pad(modules, 4, constant_values=255), factor)
    np.testing.assert_array_equal(pdjax.denoise(code), code)
