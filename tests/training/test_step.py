import re

import chex
import jax
import numpy as np
import pytest

import pdjax
from pdjax.data.patch_sampler import Patches
from pdjax.models.registry import initialize_variables
from pdjax.noise.distributions import MixedNoise
from pdjax.serialization.model_files import flatten_arrays
from pdjax.training.step import (
    TrainState,
    build_train_step,
    create_train_state,
    generate_examples,
    select_devices,
)
from tests.support import KEY, load_photograph, quantize


def export_step(name, overrides, platform):
    recipe = pdjax.get_recipe(name, ["patch=32", "batch=2", *overrides])
    variables = jax.eval_shape(lambda: initialize_variables(KEY, recipe.net))
    optimizer = jax.eval_shape(recipe.optimizer.build_transformation().init, variables["params"])
    state = TrainState(np.int32(0), variables, variables, optimizer)
    patches = Patches(np.zeros((1, 2, 32, 32, 3), np.uint16), None, np.zeros((1, 2), bool))
    step = jax.jit(build_train_step(recipe, jax.devices()[:1]))
    return jax.export.export(step, platforms=[platform])(state, patches, np.int32(9))


@pytest.mark.parametrize(("name", "platform"), [("photo", "cuda"), ("basis", "tpu")])
def test_train_step_lowers_for_accelerators(name, platform):
    module = export_step(name, ["precision=bfloat16"], platform).mlir_module()
    assert "stablehlo.convolution" in module
    assert "inlineable" not in module  # The fusion barrier is for CPUs only.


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


def test_classifier_stage_updates_only_the_classifier():
    small = "{kind: unet, widths: [4], blocks: [0]}"
    settings = [f"net.backbone={small}", "net.coarse_backbone=null", "noise={kind: awgn}"]
    recipe = pdjax.get_recipe("photo-classifier", [*settings, "optimizer.algorithm=adam"])
    initial = create_train_state(recipe, initialize_variables(KEY, recipe.net))
    clean = quantize(load_photograph(64, 64), np.uint16)[None, None]
    patches, step = (
        Patches(clean, None, np.zeros((1, 1), bool)),
        build_train_step(recipe, jax.devices()[:1]),
    )
    state, _ = step(initial, patches, np.int32(9))
    before, after = (flatten_arrays(x.variables) for x in (initial, state))
    changed = [name for name in before if (before[name] != after[name]).any()]
    assert changed
    assert all("classifier" in name for name in changed)
    with pytest.raises(pdjax.InputError, match="trainable=classifier needs"):
        pdjax.get_recipe("basis", ["trainable=classifier"])
