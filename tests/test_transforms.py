"""Sharding and export."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import pdjax
from tests.support import add_white_noise, load_photograph


@pytest.mark.slow
def test_sharded_batch_gives_sharded_result_without_all_gather():
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-m", "tests.sharding_check"]
    subprocess.run(command, env=environment, cwd=Path(__file__).parents[1], check=True, timeout=600)


@pytest.mark.parametrize("name", ["photo", "basis"])
@pytest.mark.slow
def test_export_with_symbolic_shape_for_all_platforms(name):
    model = pdjax.load(name)
    function = jax.jit(lambda x: model(x) if name == "photo" else pdjax.pd_refine(model, x))
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 64 * h, 64 * w, 3"), np.float32)
    exported = jax.export.export(function, platforms=["cpu", "cuda", "tpu"])(spec)
    noisy = add_white_noise(load_photograph())[None]
    np.testing.assert_allclose(exported.call(noisy), function(noisy), atol=1e-4)
