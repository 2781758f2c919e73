import re

import chex
import jax
import numpy as np
import pytest

import pdjax
from pdjax.data.patch_sampler import Patches
from pdjax.noise.distributions import MixedNoise
from pdjax.noise.mosaic_distribution import MosaicNoise
from pdjax.noise.photo_distribution import PhotoNoise
from pdjax.serialization.model_files import flatten_arrays
from pdjax.training.step import (
    build_train_step,
    create_train_state,
    describe_step_inputs,
    generate_examples,
    select_devices,
    select_expert_index,
)
from tests.support import KEY, build_random_model, load_photograph, quantize


def export_step(name, overrides, platform):
    recipe = pdjax.get_recipe(name, ["patch=32", "batch=2", *overrides])
    step = jax.jit(build_train_step(recipe, jax.devices()[:1], platform))
    return jax.export.export(step, platforms=[platform])(*describe_step_inputs(recipe, 1))


def run_steps(recipe, step_count, platform="cpu"):
    """Returns the initial state, the final one and the losses, on crops of one photograph."""
    size, photograph = recipe.patch, quantize(load_photograph(256, 256), np.uint16)
    clean = np.stack([photograph[20 * i :][:size, :size] for i in range(recipe.batch)])[None]
    patches = Patches(clean, None, np.zeros(clean.shape[:2], bool))
    state = initial = create_train_state(recipe, build_random_model(recipe.net).variables)
    step, losses = build_train_step(recipe, jax.devices()[:1], platform), []
    for _ in range(step_count):
        state, loss = step(state, patches, np.int32(step_count))
        losses.append(float(loss))
    return initial, state, losses


@pytest.mark.parametrize(("name", "platform"), [("photo", "cuda"), ("basis", "tpu")])
@pytest.mark.slow
def test_train_step_lowers_for_accelerators(name, platform):
    module = export_step(name, ["precision=bfloat16", "optimizer.algorithm=adam"], platform)
    text = module.mlir_module()
    assert "stablehlo.convolution" in text
    assert "inlineable" not in text  # The fusion barrier is for CPUs only.
    assert "tensor<2x32x32x3xf32>" in text and "jit(generate_examples)/while" not in text


def test_muon_has_loops_on_a_cpu_only():
    settings = ["net.backbone={kind: dncnn, depth: 3, width: 4}"]
    on_cpu, on_gpu = (
        export_step("texture-control", settings, name).mlir_module() for name in ("cpu", "cuda")
    )
    assert "newton_schulz" in on_cpu and "newton_schulz" in on_gpu
    assert on_cpu.count("stablehlo.while") > on_gpu.count("stablehlo.while") == 0


@pytest.mark.slow
def test_accelerator_step_in_bfloat16_reaches_loss_of_float32():
    settings = ["net.backbone={kind: unet, widths: [8], blocks: [1]}", "batch=4", "patch=16"]
    settings += ["optimizer.algorithm=adam", "optimizer.warmup=0", "noise.sigma=[25, 25]"]
    exact, fast = (
        run_steps(pdjax.get_recipe("texture-control", [*settings, f"precision={p}"]), 150, name)[2]
        for p, name in (("float32", "cpu"), ("bfloat16", "cuda"))
    )
    assert np.mean(exact[-20:]) < np.mean(exact[:5]) - 0.7  # The error is halved.
    assert 0 < abs(np.mean(fast[-20:]) - np.mean(exact[-20:])) < 0.05


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_precision_sets_dtype_of_convolutions_only(precision):
    exported = export_step("texture-control", [f"precision={precision}"], "cpu")
    dtypes = re.findall(r"stablehlo.convolution.*x(\w+)> loc", exported.mlir_module())
    assert (dtypes.count("bf16") > len(dtypes) / 2) == (precision == "bfloat16")
    assert {str(value.dtype) for value in exported.out_avals} == {"float32", "int32"}


def test_loop_and_batch_generate_same_examples():
    clean, keys = np.stack([load_photograph(16, 16)] * 16), jax.random.split(KEY, 16)
    patches, noise = (
        Patches(clean, None, np.zeros(16, bool)),
        MixedNoise(local_gain_probability=0.5),
    )
    looped, batched = (generate_examples(noise, keys, patches, name) for name in ("cpu", "gpu"))
    chex.assert_trees_all_close(looped, batched, atol=1e-5)


def test_select_devices_divides_batch(monkeypatch):
    monkeypatch.setattr(jax, "devices", lambda: [0, 1, 2])
    assert select_devices(4) == [0, 1]
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    with pytest.raises(pdjax.InputError, match="not divisible among 3 devices"):
        select_devices(4)


@pytest.mark.parametrize(
    "noise", [PhotoNoise(measurement_probability=0.4), MosaicNoise()], ids=type
)
@pytest.mark.slow
def test_loop_and_batch_generate_same_mixture(noise):
    clean, keys = np.stack([load_photograph(32, 32)] * 8), jax.random.split(KEY, 8)
    patches = Patches(clean, None, np.zeros(8, bool))
    looped, batched = (generate_examples(noise, keys, patches, name) for name in ("cpu", "gpu"))
    # Rounding, to 8 bits or to a count, amplifies a few differences in the last bit.
    assert np.mean(np.abs(looped.noisy - batched.noisy) > 1e-4) < 0.01
    np.testing.assert_allclose(looped.clean, batched.clean, atol=1e-3)


def test_experts_get_their_components_fraction_of_steps():
    recipe, steps = pdjax.get_recipe("photo"), np.arange(1000, dtype=np.int32)
    indices = jax.vmap(lambda step: select_expert_index(recipe, step, False))(steps)
    np.testing.assert_allclose(np.bincount(indices) / 1000, [0.33, 0.29, 0.38], atol=0.005)
    assert not jax.vmap(lambda step: select_expert_index(recipe, step, True))(steps).any()


@pytest.mark.parametrize("trains_encoder", [False, True])
@pytest.mark.slow
def test_classifier_stage_updates_only_the_estimator(trains_encoder):
    small = "{kind: unet, widths: [4], blocks: [0]}"
    settings = [f"net.backbone={small}", "net.coarse_backbone=null", "noise={kind: awgn}"]
    settings += ["optimizer.algorithm=adam", "patch=64", "batch=1"]
    settings += [f"objective.trains_encoder={trains_encoder}"]
    states = run_steps(pdjax.get_recipe("photo-classifier", settings), 1)[:2]
    before, after = (flatten_arrays(state.variables) for state in states)
    changed = [name for name in before if (before[name] != after[name]).any()]
    assert changed
    assert all("estimator" in name for name in changed)
    assert all("classifier" in name for name in changed) != trains_encoder


@pytest.mark.parametrize(
    ("name", "override", "cause"),
    [
        ("basis", "objective={kind: classifier-loss}", "does not fit net basis"),
        ("texture", "objective={kind: classifier-loss}", "needs net.estimator"),
        ("photo", "calibration={kind: basis-calibration}", "does not fit the method"),
    ],
)
def test_recipe_rejects_config_of_other_method(name, override, cause):
    with pytest.raises(pdjax.InputError, match=cause):
        pdjax.get_recipe(name, [override])


def test_new_architecture_resets_fitted_halo_and_objective():
    assert pdjax.get_recipe("photo", ["batch=2"]).calibration.halo == 24
    assert pdjax.get_recipe("photo", ["net.backbone.widths=[8, 8, 8]"]).calibration.halo is None
    recipe = pdjax.get_recipe("photo", ["net={kind: residual, backbone: {kind: dncnn}}"])
    assert (recipe.objective.kind, recipe.calibration.halo) == ("residual-loss", None)
