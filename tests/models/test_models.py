import chex
import jax
import numpy as np
import pytest

import pdjax
from pdjax.models.backbones.base import ForwardOptions
from pdjax.models.backbones.dncnn import DnCNN
from pdjax.models.backbones.unet import UNet
from pdjax.models.basis.network import BasisNet
from pdjax.models.residual.network import ResidualNet
from pdjax.models.texture.network import TextureNet
from pdjax.ops.blocks import extract_blocks
from tests.support import (
    KEY,
    add_white_noise,
    build_random_model,
    build_small_basis,
    compute_psnr,
    load_photograph,
)

BACKBONES = DnCNN(4, 4, concatenate=True), UNet((4, 4), (1, 1))


@pytest.mark.parametrize("backbone", BACKBONES, ids=lambda net: net.kind)
@pytest.mark.parametrize("method", [BasisNet, ResidualNet, TextureNet])
def test_method_and_backbone_round_trip_through_file(method, backbone, tmp_path):
    extra = {"estimator": DnCNN(2, 4)} if method is BasisNet else {}
    model, batch = (
        build_random_model(method(backbone, **extra)),
        add_white_noise(load_photograph(18, 7)).reshape(2, 9, 7, 3),
    )
    pdjax.save(model, tmp_path / "model")
    loaded = pdjax.load(tmp_path / "model")
    assert (loaded.net, loaded.calibration) == (model.net, model.calibration)
    chex.assert_trees_all_equal(loaded.variables, model.variables)
    result = loaded(batch)
    assert result.shape == batch.shape
    assert np.abs(result - batch).max() > 1e-3


@pytest.mark.parametrize("backbone", [*BACKBONES, UNet((8, 8, 8), (2, 1, 2))], ids=repr)
def test_receptive_field_radius_bounds_dependencies(backbone):
    size, rng = 192, np.random.default_rng(0)
    image = rng.random((1, size, 16, 3), np.float32)
    shapes = jax.eval_shape(lambda: backbone.init(KEY, image, 3, ForwardOptions()))
    variables = jax.tree.map(lambda x: rng.uniform(0, 0.1, x.shape).astype(np.float32), shapes)
    cell = np.s_[size // 2 : size // 2 + backbone.size_multiple]
    rows = jax.jit(
        jax.jacrev(lambda x: backbone.apply(variables, x, 3, ForwardOptions())[0, cell, 8, 0])
    )
    output, source = np.nonzero(np.asarray(rows(image)).any((1, 3, 4)))
    reach = backbone.halo
    assert reach / 2 < np.abs(source - output - size // 2).max() <= reach


def test_texture_scales_only_removed_luma():
    model, noisy = pdjax.load("texture"), 0.25 + add_white_noise(load_photograph()) / 2
    none, half, full = (pdjax.rgb_to_ycbcr(model(noisy, texture=c)) for c in (0, 0.5, 1))
    np.testing.assert_allclose(half, (none + full) / 2, atol=1e-5)
    np.testing.assert_allclose(none[..., 1:], full[..., 1:], atol=1e-5)
    assert np.abs(none - full).max() > 0.01


def test_basis_takes_sigma_keyword_and_rejects_scalar_maps():
    model, noisy = build_small_basis(), add_white_noise(load_photograph(12, 18))
    np.testing.assert_array_equal(
        model(noisy, sigma=0.1), model(noisy, pdjax.noise_maps(noisy, sigma=0.1))
    )
    with pytest.raises(ValueError, match="sigma="):
        model(noisy, 25 / 255)


def test_basis_is_identity_at_sigma_zero():
    noisy = add_white_noise(load_photograph())
    np.testing.assert_array_equal(pdjax.load("basis")(noisy, sigma=0), noisy)


def test_load_dtype_sets_arithmetic_only():
    noisy = add_white_noise(load_photograph())
    exact, fast = (
        pdjax.load("texture", dtype=dtype)(noisy) for dtype in ("float32", jax.numpy.bfloat16)
    )
    assert fast.dtype == np.float32
    assert 40 < compute_psnr(fast, exact) < 80


@pytest.mark.slow
@pytest.mark.parametrize("name", ["photo", "basis"])
def test_bundled_model_in_bfloat16_scores_like_float32(name):
    clean = load_photograph(128, 128)
    exact, fast = (
        compute_psnr(pdjax.load(name, dtype=dtype)(add_white_noise(clean)), clean)
        for dtype in ("float32", "bfloat16")
    )
    assert 0 < abs(exact - fast) < 0.05


def test_noise_measurement_has_full_precision_on_accelerators():
    estimate = jax.jit(pdjax.load("basis").estimate_noise)
    module = jax.export.export(estimate, platforms=["tpu"])(load_photograph()).mlir_module()
    convolutions = [line for line in module.splitlines() if "stablehlo.convolution" in line]
    assert convolutions and all("HIGHEST" in line for line in convolutions)


def test_basis_is_unbiased_on_unclipped_noise():
    noisy = np.float32(0.02 + np.random.default_rng(0).normal(0, 0.2, (64, 64, 3)))
    assert pdjax.load("basis")(noisy, sigma=0.2).mean() == pytest.approx(noisy.mean(), abs=0.004)


def test_model_has_short_repr():
    assert repr(pdjax.load("texture")).startswith("TextureModel(backbone='dncnn'")
    assert len(repr(pdjax.load("photo"))) < 200


def test_block_estimates_in_bfloat16_match_float32():
    model, noisy = pdjax.load("photo"), add_white_noise(load_photograph(128, 128))
    variables = {"params": model.variables["params"]["estimator"]}

    @jax.jit(static_argnums=0)
    def estimate_levels(dtype):
        blocks = extract_blocks(noisy[None])
        return model.net.estimator.apply(variables, blocks, dtype, method="estimate_blocks")[0]

    assert 0 < np.abs(estimate_levels("bfloat16") - estimate_levels("float32")).max() < 0.02
