import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import pdjax
from pdjax.models.backbones.dncnn import DnCNN
from pdjax.models.basis.network import BasisNet
from pdjax.serialization import config, migrations
from pdjax.training.recipe import parse_recipe
from pdjax.training.recipes import RECIPES
from tests.support import (
    build_small_basis,
)


@pytest.mark.parametrize("name", RECIPES)
def test_recipe_round_trips_through_json(name):
    assert parse_recipe(json.loads(json.dumps(config.to_json(RECIPES[name])))) == RECIPES[name]


@pytest.mark.parametrize("name", ["photo", "sensor", "basis", "texture", "texture-control"])
def test_bundled_model_has_recipe_network(name):
    file = Path(pdjax.__file__).parent / "bundled" / f"{name}.safetensors"
    model = pdjax.load(file)
    assert (model.net, model.calibration) == (RECIPES[name].net, RECIPES[name].calibration)


def test_bundled_weights_are_under_25_megabytes():
    files = (Path(pdjax.__file__).parent / "bundled").iterdir()
    assert 0 < sum(file.stat().st_size for file in files) < 25e6


def test_load_rejects_invalid_model_file(tmp_path, monkeypatch):
    path = tmp_path / "model.safetensors"
    with pytest.raises(ValueError, match="not a local file, a directory or a bundled model"):
        pdjax.load(path)
    safetensors.numpy.save_file({"x": np.zeros(1)}, path)
    with pytest.raises(ValueError, match="no pdjax format version"):
        pdjax.load(path)
    with monkeypatch.context() as patch:
        patch.setattr(migrations, "FORMAT_VERSION", 99)
        pdjax.save(build_small_basis(), path)
    with pytest.raises(ValueError, match="upgrade pdjax"):
        pdjax.load(path)
    pdjax.save(build_small_basis().replace(net=BasisNet(DnCNN(3, 5), estimator=DnCNN(2, 4))), path)
    with pytest.raises(ValueError, match="expected"):
        pdjax.load(path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match="not a usable pdjax model"):
        pdjax.load(path)


def test_load_rejects_oversized_network(tmp_path):
    net = dataclasses.replace(build_small_basis().net, backbone=DnCNN(100_000, 4))
    pdjax.save(build_small_basis().replace(net=net), tmp_path / "model")
    with pytest.raises(pdjax.InputError, match="depth cannot be 100000"):
        pdjax.load(tmp_path / "model")
