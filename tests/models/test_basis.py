"""The bundled basis, and its noise estimator."""

import jax
import numpy as np
import pytest
import skimage.data
from scipy.ndimage import gaussian_filter

import pdjax
from pdjax.data.pairs import find_pairs
from pdjax.models.backbones.base import ForwardOptions
from pdjax.models.basis.level_estimator import LevelEstimator
from pdjax.models.basis.network import BasisNet
from tests.support import add_white_noise, build_random_model, compute_psnr, load_photograph

SIZE = 256
PHOTOGRAPHS = [
    load_photograph(SIZE, SIZE),
    *(
        np.float32(load()[:SIZE, :SIZE] / 255)
        for load in (skimage.data.chelsea, skimage.data.coffee)
    ),
]


def estimate_sigma(noisy):
    return 75 * np.asarray(pdjax.estimate_noise(pdjax.load("basis"), noisy))[..., :3]


@pytest.mark.parametrize("sigma", [10, 15, 30, 56])
def test_white_noise_has_true_level_and_small_changing_factor(sigma):
    for clean in PHOTOGRAPHS:
        noisy = add_white_noise(clean, sigma)
        assert estimate_sigma(noisy).mean() == pytest.approx(sigma, rel=0.06)
        assert pdjax.changing_factors(pdjax.load("basis"), noisy, max_stride=1)[0] < 0.008


@pytest.mark.parametrize(
    "minimum",
    [0.05, pytest.param(0.1, marks=pytest.mark.xfail(strict=True, reason="r_1 is 0.075"))],
)
def test_correlated_noise_has_large_changing_factor(minimum):
    grain = np.random.default_rng(0).normal(0, 0.06, (SIZE // 2, SIZE // 2, 3))
    noisy = np.float32(PHOTOGRAPHS[0] + grain.repeat(2, 0).repeat(2, 1)).clip(0, 1)
    assert pdjax.changing_factors(pdjax.load("basis"), noisy, max_stride=1)[0] >= minimum


@pytest.mark.slow
def test_blend_removes_more():
    basis, noisy = pdjax.load("basis"), add_white_noise(PHOTOGRAPHS[0][:64, :64], 10)
    plain, blended = (pdjax.pd_refine(basis, noisy, stride=1, blend=k) for k in (0, 1))
    assert np.std(blended - noisy) > 1.05 * np.std(plain - noisy)


def test_estimate_follows_step_in_noise_level():
    sigma = np.where(np.arange(SIZE) < SIZE // 2, 10, 40)[:, None]
    estimate = estimate_sigma(add_white_noise(PHOTOGRAPHS[0], sigma))
    assert estimate[:, : SIZE // 2 - 16].mean() == pytest.approx(10, rel=0.15)
    assert estimate[:, SIZE // 2 + 16 :].mean() == pytest.approx(40, rel=0.15)


@pytest.mark.slow
def test_blind_pass_is_as_good_as_non_blind_on_signal_dependent_noise():
    basis, clean = pdjax.load("basis"), PHOTOGRAPHS[0]
    sigma = np.sqrt(clean * 40**2 + 10**2)
    noisy = add_white_noise(clean, sigma)
    non_blind = compute_psnr(basis(noisy, sigma=np.float32(sigma / 255)), clean)
    assert compute_psnr(basis(noisy), clean) > non_blind - 0.6


def test_level_estimator_halo_bounds_dependencies():
    estimator = LevelEstimator(8, radius=2)
    variables = build_random_model(BasisNet(estimator, estimator=LevelEstimator(8))).variables
    image = np.random.default_rng(0).random((1, 128, 13, 3), np.float32)

    def estimate_pixel(x):
        maps = estimator.apply({"params": variables["params"]["backbone"]}, x, 3, ForwardOptions())
        return maps[0, 64, 4, 0]

    (rows,) = np.nonzero(np.asarray(jax.jit(jax.grad(estimate_pixel))(image)).any((0, 2, 3)))
    assert estimator.halo / 2 < np.abs(rows - 64).max() <= estimator.halo


@pytest.mark.slow
def test_tiles_match_pd_refine_when_noise_level_varies():
    basis, clean = pdjax.load("basis"), np.tile(load_photograph(264, 192), (4, 1, 1))  # No padding.
    noisy = add_white_noise(clean, np.repeat([5, 40, 15, 30], 264)[:, None, None])
    tiled = pdjax.denoise(noisy, basis, stride=3, tile=64)
    np.testing.assert_allclose(tiled, pdjax.pd_refine(basis, noisy, stride=3), atol=1 / 255)


@pytest.mark.slow
@pytest.mark.parametrize("index", [1, 4, 5], ids=["confocal", "two-photon", "wide-field"])
def test_automatic_stride_suits_microscopy(shared, index):
    noisy, clean = (
        image[:SIZE, :SIZE, 0] for image in find_pairs(shared / "data/pairs/fmd6")[index].read()
    )
    automatic, *fixed = (
        compute_psnr(pdjax.denoise(noisy, "basis", stride=stride), clean)
        for stride in ("auto", 1, 2, 3)
    )
    assert automatic > max(fixed) - 0.5


def test_automatic_stride_is_2_for_few_photons_and_1_for_gaussian_noise():
    rng, shape = np.random.default_rng(0), (96, 96, 1)
    images = np.float32([rng.poisson(1, shape) / 10, rng.normal(0.5, 0.1, shape)])
    assert pdjax.select_stride(pdjax.load("basis"), images).tolist() == [2, 1]


def load_crops():
    """Returns (3, 64, 64, 3): a face, a smooth edge, and texture at the resolution limit."""
    face, edge = skimage.data.astronaut()[80:144, 160:224], skimage.data.coffee()[150:214, 200:264]
    texture = skimage.data.immunohistochemistry()[::8, ::8]
    return np.float32([face, edge, texture]) / 255


@pytest.mark.parametrize("sigma", [0.5, 1, 2])
def test_known_weak_noise_always_gains(sigma):
    clean = load_crops()
    noisy = np.stack([add_white_noise(image, sigma) for image in clean])
    denoised = pdjax.load("basis")(noisy, sigma=sigma / 255)
    assert (pdjax.psnr(clean, denoised) > pdjax.psnr(clean, noisy)).all()


@pytest.mark.slow
def test_inpainting_does_not_diverge():
    basis, clean = pdjax.load("basis"), load_crops()
    mask = np.float32(np.random.default_rng(0).random((*clean.shape[:-1], 1)) < 0.2)
    total, weight = (gaussian_filter(x, (0, 1.5, 1.5, 0)) for x in (mask * clean, mask))
    estimate = start = mask * clean + (1 - mask) * total / weight
    for _ in range(100):
        estimate = mask * clean + (1 - mask) * basis(estimate, sigma=15 / 255)
    assert (pdjax.psnr(clean, estimate) > pdjax.psnr(clean, start) - 0.5).all()
