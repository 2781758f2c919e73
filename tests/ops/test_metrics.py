import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given
from hypothesis import strategies as st
from skimage import metrics

import pdjax
from tests.support import add_white_noise, load_photograph

CLEAN = load_photograph(40, 52)
noisy_images = st.builds(add_white_noise, st.just(CLEAN), st.floats(1, 60), st.integers(0, 99))


def compute_sobel_magnitude(image):
    gray = image.astype(float) @ [0.299, 0.587, 0.114]
    return np.hypot(*(scipy.ndimage.sobel(gray, axis, mode="nearest") for axis in (0, 1)))


@given(noisy_images)
def test_psnr_and_ssim_match_scikit_image(noisy):
    window = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
    ssim = metrics.structural_similarity(CLEAN, noisy, data_range=1, channel_axis=-1, **window)
    assert pdjax.ssim(CLEAN, noisy) == pytest.approx(ssim, abs=2e-5)
    psnr = metrics.peak_signal_noise_ratio(CLEAN, noisy, data_range=1)
    assert pdjax.psnr(CLEAN, noisy) == pytest.approx(psnr, abs=1e-4)


def test_metrics_reject_invalid_shapes():
    with pytest.raises(ValueError, match="11 pixels"):
        pdjax.ssim(CLEAN[:10], CLEAN[:10])
    with pytest.raises(ValueError, match="shape"):
        pdjax.psnr(CLEAN, CLEAN[:1])


@given(noisy_images, st.sampled_from(["all", "flat", "texture"]))
def test_gd_err_matches_numpy_histograms(noisy, region):
    textured = compute_sobel_magnitude(CLEAN) > compute_sobel_magnitude(CLEAN).mean()
    counted = {"all": np.s_[:], "flat": ~textured, "texture": textured}[region]
    fractions = [
        np.histogram(values, 100, (0, 4))[0] / values.size
        for values in (
            compute_sobel_magnitude(CLEAN)[counted],
            compute_sobel_magnitude(noisy)[counted],
        )
    ]
    expected = np.square(fractions[0] - fractions[1]).sum()
    assert pdjax.gd_err(CLEAN, noisy, region=region) == pytest.approx(expected, rel=0.02)
    assert pdjax.gd_err(noisy, noisy, region=region) < 1e-12
