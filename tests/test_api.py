import inspect
import subprocess
import sys
from pathlib import Path

import chex
import jax
import numpy as np
import pytest

import pdjax
from tests.support import (
    KEY,
    add_white_noise,
    build_small_basis,
    load_photograph,
    quantize,
    write_image,
)

FUNCTIONS = [name for name in pdjax.__all__ if inspect.isfunction(getattr(pdjax, name))]
HOST_SIDE = (
    "denoise",
    "denoise_mosaic",
    "estimate_noise_profile",
    "evaluate",
    "get_recipe",
    "load",
    "register",
    "save",
    "train",
)
NON_DIFFERENTIABLE = (
    "add_camera_noise",
    "calibrate_threshold",
    "changing_factors",
    "gd_err",
    "select_stride",
)
CLEAN = load_photograph(13, 15)
PURE = {
    "add_awgn": lambda x: pdjax.add_awgn(KEY, x, 0.1),
    "add_camera_noise": lambda x: pdjax.add_camera_noise(KEY, x),
    "add_mixed_noise": lambda x: pdjax.add_mixed_noise(KEY, x, 0.1, 0.1),
    "add_rvin": lambda x: pdjax.add_rvin(KEY, x, 0.1),
    "add_signal_dependent_noise": lambda x: pdjax.add_signal_dependent_noise(KEY, x, 0.1, 0.1),
    "calibrate_threshold": lambda x: pdjax.calibrate_threshold(
        KEY, build_small_basis(), x, rounds=2, max_stride=1
    ),
    "changing_factors": lambda x: pdjax.changing_factors(build_small_basis(), x, max_stride=2),
    "denoise_gaussian": lambda x: pdjax.denoise_gaussian(build_small_basis(), x, 0.1),
    "difference_map": lambda x: pdjax.difference_map(CLEAN, x),
    "estimate_noise": lambda x: pdjax.estimate_noise(build_small_basis(), x),
    "gd_err": lambda x: pdjax.gd_err(CLEAN, x),
    "noise_maps": lambda x: pdjax.noise_maps(x, sigma=0.1),
    "pd_refine": lambda x: pdjax.pd_refine(build_small_basis(), x, blend=0.3),
    "pixel_shuffle_down": lambda x: pdjax.pixel_shuffle_down(x, 2),
    "pixel_shuffle_up": lambda x: pdjax.pixel_shuffle_up(x, 2),
    "psnr": lambda x: pdjax.psnr(CLEAN, x),
    "rgb_to_ycbcr": pdjax.rgb_to_ycbcr,
    "select_stride": lambda x: pdjax.select_stride(build_small_basis(), x, max_stride=2),
    "signal_dependent_sigma": lambda x: pdjax.signal_dependent_sigma(x, 0.1, 0.1),
    "ssim": lambda x: pdjax.ssim(CLEAN, x),
    "texture_targets": lambda x: pdjax.texture_targets(x, CLEAN)[1],
    "weak_texture_map": pdjax.weak_texture_map,
    "ycbcr_to_rgb": pdjax.ycbcr_to_rgb,
}


def test_every_public_function_is_pure_or_host_side():
    assert set(FUNCTIONS) == {*PURE, *HOST_SIDE}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_signature_and_docstring_follow_conventions(name):
    function = getattr(pdjax, name)
    parameters = inspect.signature(function).parameters
    assert "key" not in list(parameters)[1:]
    options = [p for p in parameters.values() if p.default is not p.empty]
    assert all(
        p.kind is p.KEYWORD_ONLY or p.name in ("model", "source", "overrides", "pattern")
        for p in options
    )
    assert all(section in function.__doc__ for section in ("Args:", ">>>"))


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * ("camera" in name)) for name in PURE]
)
def test_jit_vmap_and_grad_match_eager_and_finite_differences(name):
    function, images = PURE[name], np.stack([add_white_noise(CLEAN, seed=seed) for seed in (0, 1)])

    def compute_total(x):
        result = function(x)
        return result.astype(float).sum(), result

    gradients, results = jax.jit(jax.vmap(jax.grad(compute_total, has_aux=True)))(images)
    chex.assert_trees_all_close(results, np.stack([function(x) for x in images]), atol=1e-4)
    chex.assert_tree_all_finite(gradients)
    if name not in NON_DIFFERENTIABLE:
        direction, step = np.sign(gradients[0]) * (np.abs(images[0] - 0.5) < 0.49), 3e-4
        above, below = (np.float64(function(images[0] + s * direction)) for s in (step, -step))
        expected = (above - below).sum() / (2 * step)
        assert (gradients[0] * direction).sum() == pytest.approx(expected, rel=0.05, abs=1e-3)


@pytest.mark.parametrize("name", PURE)
def test_rejects_integer_and_channels_first_images(name):
    with pytest.raises(ValueError, match="integer"):
        PURE[name]((CLEAN * 255).astype(np.uint8))
    with pytest.raises(ValueError, match="channels-first"):
        jax.jit(PURE[name])(CLEAN.transpose(2, 0, 1))


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("pdjax.load('photo'); pdjax.denoise", "orbax optax tensorflow_datasets matplotlib"),
        ("from pdjax.cli.main import app; app(['--help'], standalone_mode=False)", "jax"),
    ],
)
def test_heavy_libraries_are_imported_lazily(code, absent):
    program = f"import sys, pdjax; {code}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "pdjax" in loaded
    assert not set(absent.split()) & set(loaded)


@pytest.mark.slow
def test_gradients_are_finite_on_constant_images():
    images = np.float32([0, 0.5, 1] * 4).reshape(-1, 1, 1, 1) * np.ones((16, 16, 3), np.float32)
    gradients = jax.grad(lambda x: pdjax.add_camera_noise(KEY, x).sum())(images)
    chex.assert_tree_all_finite(
        (gradients, jax.grad(lambda x: pdjax.psnr(images, x).sum())(images))
    )


def test_bug_is_not_reported_as_user_error(cli, monkeypatch):
    def raise_bug(*_, **__):
        raise ValueError("shapes do not match")

    monkeypatch.setattr("pdjax.inference.tiled_pass.plan_tiles", raise_bug)
    with pytest.raises(ValueError, match="shapes do not match"):
        cli(
            "denoise", write_image(Path("a.png"), quantize(CLEAN)), "-o", "b.png", "--model=texture"
        )


@pytest.mark.slow
def test_readme_example_runs_as_pasted(monkeypatch):
    monkeypatch.chdir(root := Path(__file__).parents[1])
    code, namespace = (root / "README.md").read_text().split("```python")[1].split("```")[0], {}
    exec(code, namespace)
    assert namespace["clean"].shape == namespace["image"].shape == namespace["refined"].shape
