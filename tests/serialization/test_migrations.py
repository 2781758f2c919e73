"""Files of formats 1 and 2, and the outputs of the releases that saved them.

The expected output of `texture` in format 1 omits that release's replacement of isolated pixels.
"""

import dataclasses
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from etils import epath

import pdjax
from pdjax.serialization.checkpoints import read_checkpoint
from pdjax.training.run_directory import RunDirectory

SAVED = Path(__file__).parents[1] / "format1"
SAVED_2 = SAVED.with_name("format2")


@pytest.mark.parametrize("name", ["basis.safetensors", "texture.safetensors", "run"])
def test_format_1_model_gives_same_result(name):
    expected = np.load(SAVED / "expected.npz")
    result = pdjax.load(SAVED / name)(expected["noisy"])
    np.testing.assert_allclose(result, expected[Path(name).stem], atol=1e-4)


@pytest.mark.parametrize(("name", "step"), [("run", 1), ("muon_run", 2)])
@pytest.mark.slow
def test_format_1_run_resumes(cli, name, step):
    shutil.copytree(SAVED / name, "run")
    assert f"resuming run from step {step}" in cli("train", "--out=run", f"--steps={step + 1}").err
    assert read_checkpoint(epath.Path("run")).state["step"] == step + 1


def test_format_1_optimizer_state_keeps_its_parameter():
    """Each second moment of Adam bounds the square of its own first moment, and of no other."""
    optimizer = read_checkpoint(epath.Path(SAVED / "muon_run")).state["optimizer"]["adam"]
    assert np.any(optimizer["mu"]["estimator"]["head"]["kernel"])
    for mu, nu in zip(*(jax.tree.leaves(optimizer[name]) for name in ("mu", "nu")), strict=True):
        assert (mu**2 <= 2 * nu + 1e-20).all()


@pytest.mark.parametrize(
    ("name", "options"),
    [("photo.safetensors", {}), ("basis.safetensors", {"stride": 1, "blend": 0.3}), ("run", {})],
)
def test_format_2_model_gives_same_result(name, options):
    expected = np.load(SAVED_2 / "expected.npz")
    result = pdjax.denoise(expected["noisy"], SAVED_2 / name, **options)
    np.testing.assert_allclose(result, expected[Path(name).stem], atol=1e-5)


def test_format_2_model_keeps_its_fitted_constants():
    photo, basis = (pdjax.load(SAVED_2 / f"{name}.safetensors") for name in ("photo", "basis"))
    assert (photo.calibration.halo, photo.calibration.max_margin) == (8, 8)
    assert (photo.calibration.clipping_by_expert, photo.rescales_overshoot) == ((), False)
    assert basis.calibration.stride_thresholds == (1.4, 2.5, 2.5)
    assert basis.calibration.outlier_rule.impulse_map == 0.05


def test_format_2_run_resumes_with_its_objective(cli):
    shutil.copytree(SAVED_2 / "run", "run")
    assert "resuming run from step 1" in cli("train", "--out=run", "--steps=2").err
    objective = read_checkpoint(epath.Path("run")).recipe["objective"]
    assert objective == {"kind": "residual-loss", "log_loss_floor": 1e-4, "texture": 0.5}


def test_format_2_model_initializes_experts_and_new_heads(tmp_path):
    old = pdjax.load(SAVED_2 / "photo.safetensors")
    estimator = old.net.estimator.clone(expert_count=3, corrects_levels=True)
    recipe = dataclasses.replace(
        pdjax.get_recipe("photo"),
        net=old.net.clone(estimator=estimator),
        calibration=old.calibration,
    )
    state = RunDirectory(tmp_path).create_initial_state(recipe, [], old)
    noisy = np.load(SAVED_2 / "expected.npz")["noisy"]
    before, after = (
        pdjax.estimate_noise_profile(noisy, model).levels
        for model in (old, recipe.build_model(state.variables))
    )
    np.testing.assert_allclose(after, before, atol=1e-6)
    kernels = [x["params"]["backbone"]["head"]["kernel"] for x in (state.variables, old.variables)]
    np.testing.assert_array_equal(kernels[0], np.stack([kernels[1]] * 3))
