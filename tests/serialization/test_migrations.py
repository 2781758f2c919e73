"""Format 1 files, and the outputs of the release that saved them.

The expected output of `texture` omits that release's replacement of isolated pixels.
"""

import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from etils import epath

import pdjax
from pdjax.serialization.checkpoints import read_checkpoint

SAVED = Path(__file__).parents[1] / "format1"


@pytest.mark.parametrize("name", ["basis.safetensors", "texture.safetensors", "run"])
def test_format_1_model_gives_same_result(name):
    expected = np.load(SAVED / "expected.npz")
    result = pdjax.load(SAVED / name)(expected["noisy"])
    np.testing.assert_allclose(result, expected[Path(name).stem], atol=1e-4)


@pytest.mark.parametrize(("name", "step"), [("run", 1), ("muon_run", 2)])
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
