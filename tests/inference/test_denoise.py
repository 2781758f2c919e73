import numpy as np
import pytest

import pdjax
from pdjax.data.pairs import find_pairs
from tests.support import (
    BUNDLED,
    add_white_noise,
    build_small_basis,
    compute_psnr,
    load_photograph,
    quantize,
)

CLEAN = load_photograph()
NOISY = add_white_noise(CLEAN)
every_model = pytest.mark.parametrize("model", BUNDLED)


@every_model
def test_denoise_improves_psnr(model):
    assert compute_psnr(pdjax.denoise(NOISY, model), CLEAN) > compute_psnr(NOISY, CLEAN) + 5


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, ">u2", np.float16, np.float32, np.float64])
def test_denoise_is_consistent_across_dtypes(dtype):
    image = quantize(NOISY, dtype) if np.dtype(dtype).kind == "u" else NOISY.astype(dtype)
    result = pdjax.denoise(image)
    assert result.dtype == image.dtype
    assert (
        compute_psnr(result.astype(float) / (image.max() / NOISY.max()), pdjax.denoise(NOISY)) > 45
    )


@every_model
@pytest.mark.parametrize("shape", [(1, 1), (1, 31, 3), (5, 3, 1), (2, 1, 7, 9, 3)])
def test_denoise_accepts_small_shapes(model, shape):
    image = np.random.default_rng(0).random(shape, np.float32)
    result = pdjax.denoise(image, model)
    assert result.shape == shape
    assert 0 <= result.min() <= result.max() <= 1


@pytest.mark.parametrize("colors", [1, 3])
def test_denoise_preserves_alpha(colors):
    image = np.dstack([NOISY[..., :colors], NOISY[::-1, :, 0]])
    expected = np.dstack([pdjax.denoise(image[..., :-1]), image[..., -1]])
    np.testing.assert_array_equal(pdjax.denoise(image), expected)


def test_denoise_accepts_read_only_batch():
    batch = np.stack([NOISY, add_white_noise(CLEAN, 5)]).swapaxes(1, 2)[:, ::-1]
    batch.flags.writeable = False
    expected = [pdjax.denoise(image.copy()) for image in batch]
    np.testing.assert_array_equal(pdjax.denoise(batch), expected)


@every_model
def test_denoise_keeps_gray_rgb_neutral(model):
    gray = NOISY[..., 1:2].repeat(3, -1)
    result = pdjax.denoise(gray, model)
    assert not np.ptp(result, -1).any()
    assert compute_psnr(result[..., 1], CLEAN[..., 1]) > compute_psnr(NOISY, CLEAN) + 2


@every_model
@pytest.mark.slow
def test_denoise_preserves_constants_and_ramps(model):
    ramp = np.broadcast_to(np.linspace(0, 1, 512)[:, None], (64, 512, 3))
    images = [np.full((64, 64, 3), level) for level in (0, 0.02, 0.5, 1, (0.8, 0.3, 0.1))]
    for constant in (*images, ramp, ramp * (1, 0.8, 0.5)):
        image = quantize(constant, np.uint16)
        assert compute_psnr(pdjax.denoise(image, model), image) >= 50


@pytest.mark.parametrize(
    ("model", "options"), [("photo", {}), ("texture", {}), ("basis", {"stride": 2, "blend": 0.3})]
)
@pytest.mark.slow
def test_tile_size_changes_at_most_one_level(model, options):
    noisy = quantize(add_white_noise(np.tile(load_photograph(350, 61), (2, 1, 1))))
    whole, tiled = (pdjax.denoise(noisy, model, tile=tile, **options) for tile in (768, 64))
    assert np.abs(whole.astype(int) - tiled).max() <= 1


@pytest.mark.slow
def test_denoise_matches_pure_functions():
    large = add_white_noise(load_photograph(128, 128))  # Neither pass pads this size.
    np.testing.assert_allclose(pdjax.denoise(large), pdjax.load("photo")(large), atol=1e-3)
    tiled = pdjax.denoise(NOISY, build_small_basis(), stride=2, blend=0.3)
    np.testing.assert_allclose(
        tiled, pdjax.pd_refine(build_small_basis(), NOISY, blend=0.3), atol=1e-3
    )
    non_blind = pdjax.denoise(NOISY, build_small_basis(), stride=1, sigma=0.1)
    maps = pdjax.noise_maps(NOISY, sigma=0.1)
    np.testing.assert_allclose(non_blind, build_small_basis()(NOISY, maps), atol=1e-3)


@pytest.mark.parametrize("model", ["photo", "texture"])
def test_higher_strength_is_smoother(model):
    results = [pdjax.denoise(NOISY, model, strength=s) for s in (0, 0.5, 1, 2)]
    np.testing.assert_array_equal(results[0], NOISY)
    roughness = [np.abs(np.diff(result, axis=0)).mean() for result in results]
    assert (np.diff(roughness) < 0).all()


def test_luma_zero_leaves_luma_unchanged():
    noisy = 0.25 + NOISY / 2
    change = np.abs(pdjax.rgb_to_ycbcr(pdjax.denoise(noisy, luma=0) - noisy)).max((0, 1))
    assert change[0] < 1e-5 < 0.01 < change[1]


def test_ensemble_improves_psnr():
    single, averaged = (pdjax.denoise(NOISY, "texture", ensemble=e) for e in (False, True))
    assert compute_psnr(averaged, CLEAN) > compute_psnr(single, CLEAN)


def test_basis_removes_hot_and_dead_pixels():
    clean = 0.2 + load_photograph(128, 128) * 0.6
    noisy = add_white_noise(clean, 5)
    hot, dead = np.s_[9::32, 9::32], np.s_[25::32, 25::32]
    noisy[hot], noisy[dead] = 1, 0
    error = np.abs(pdjax.denoise(noisy, "basis") - clean)
    assert max(error[hot].mean(), error[dead].mean()) < 0.06


def test_denoise_accepts_unclipped_noise():
    noisy = CLEAN + np.random.default_rng(0).normal(0, 0.2, CLEAN.shape)
    assert noisy.max() > 1.3
    assert compute_psnr(pdjax.denoise(noisy), CLEAN) > compute_psnr(noisy, CLEAN) + 8


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (NOISY * np.nan, "NaN"),
        (NOISY.transpose(2, 0, 1), "channels-first"),
        (np.zeros((8, 8), bool), "an integer or a float"),
        (np.zeros((8, 8, 8)), "1 to 4 channels"),
        (np.zeros((0, 8)), "shape"),
    ],
)
def test_denoise_rejects_invalid_array(image, cause):
    with pytest.raises(ValueError, match=cause):
        pdjax.denoise(image)


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        ("photo", {"stride": 2}, "the model photo does not use the option stride"),
        ("basis", {"texture": 1}, "does not use the option texture"),
        ("photo", {"texture": 2}, "texture must be in"),
        ("photo", {"strength": -1}, "strength must be in"),
        ("basis", {"stride": 0}, "stride must be"),
        ("basis", {"blend": -0.1}, "blend must be in"),
        ("basis", {"sigma": 25}, "8-bit levels"),
    ],
)
def test_denoise_rejects_invalid_option(model, options, cause):
    with pytest.raises(ValueError, match=cause):
        pdjax.denoise(NOISY, model, **options)


def test_denoise_preserves_star():
    rows, columns = np.mgrid[-32:32, -32:32]
    sky = 0.1 + 0.7 * np.exp(-(rows**2 + columns**2) / 2)[..., None].repeat(3, -1)
    assert pdjax.denoise(add_white_noise(sky, 5))[32, 32].min() > 0.7


@pytest.mark.slow
def test_denoise_detects_weak_noise_in_whole_frame(shared):
    pairs = find_pairs(shared / "data" / "noisy" / "full_size")
    noisy, clean = next(pair for pair in pairs if "80D" in pair.name).read()
    assert compute_psnr(pdjax.denoise(noisy), clean) > compute_psnr(noisy, clean) + 1


@pytest.mark.slow
def test_denoise_preserves_clean_photograph():
    clean = quantize(load_photograph(256, 256))
    assert compute_psnr(pdjax.denoise(clean), clean) > 40


def test_noise_profile_ignores_transparent_pixels():
    noisy = add_white_noise(load_photograph(128, 64))
    cutout = np.pad(np.dstack([noisy, np.ones_like(noisy[..., 0])]), ((0, 0), (0, 64), (0, 0)))
    actual, expected = (pdjax.estimate_noise_profile(x).levels for x in (cutout, noisy))
    np.testing.assert_allclose(actual, expected, rtol=1e-3)
