"""Images and small models for the tests."""

import functools
import json
import shutil
import subprocess

import jax
import numpy as np
import pytest
import pyvips
import skimage.data

from pdjax.models.backbones.dncnn import DnCNN
from pdjax.models.basis.network import BasisNet
from pdjax.models.registry import build_model, initialize_variables

KEY = jax.random.key(0)
BUNDLED = ("photo", "basis", "texture")


@functools.cache
def _load_astronaut():
    return skimage.data.astronaut()


def load_photograph(height=64, width=64):
    """A photograph, as float32 in [0, 1]."""
    return _load_astronaut()[60 : 60 + height, 150 : 150 + width].astype(np.float32) / 255


def add_white_noise(clean, sigma=15, seed=0):
    noise = np.random.default_rng(seed).normal(0, sigma / 255, clean.shape)
    return (clean + noise).clip(0, 1).astype(np.float32)


def quantize(image, dtype=np.uint8):
    return np.rint(image * np.iinfo(dtype).max).astype(dtype)


def to_unit_range(image):
    return image / (np.iinfo(image.dtype).max if image.dtype.kind == "u" else 1)


def compute_psnr(a, b):
    return -10 * np.log10(
        np.mean((to_unit_range(np.asarray(a)) - to_unit_range(np.asarray(b))) ** 2) + 1e-12
    )


def to_vips(pixels):
    return pyvips.Image.new_from_array(pixels, interpretation="auto").copy()


def write_image(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = image if isinstance(image, pyvips.Image) else to_vips(image)
    path.write_bytes(image.write_to_buffer(path.suffix.lower(), **options))
    return path


def read_image(path):
    return pyvips.Image.new_from_buffer(path.read_bytes(), "")


def build_random_model(net, calibration=None):
    """A model with random weights, large enough that every layer shows in its output."""
    shapes = jax.eval_shape(lambda: initialize_variables(KEY, net))
    rng = np.random.default_rng(0)

    def sample_leaf(path, leaf):
        if leaf.ndim > 1:
            return np.float32(rng.normal(0, 0.7 / np.sqrt(np.prod(leaf.shape[:-1])), leaf.shape))
        return np.float32(rng.normal(path[-1].key in ("scale", "var"), 0.05, leaf.shape))

    return build_model(net, jax.tree.map_with_path(sample_leaf, shapes), calibration)


@functools.cache
def build_small_basis():
    return build_random_model(BasisNet(DnCNN(3, 4), estimator=DnCNN(2, 4)))


def compute_gain(denoised, noisy, clean):
    """Returns the increase in PSNR in dB, for arrays in any common units."""
    errors = [np.mean((np.float64(x) - clean) ** 2) for x in (noisy, denoised)]
    return 10 * np.log10(errors[0] / max(errors[1], 1e-30))


def read_exiftool_tags(path):
    """Returns every tag that ExifTool finds, by group and name, with binary values in Base64."""
    if not shutil.which("exiftool"):
        pytest.skip("ExifTool is not installed")
    command = ["exiftool", "-json", "-a", "-u", "-G1", "-n", "-b", "--System:all", str(path)]
    return json.loads(subprocess.check_output(command))[0]
