import jax
import numpy as np
import pytest

from pdjax.noise.photo_distribution import PhotoNoise
from tests.support import KEY

pytestmark = pytest.mark.slow
DISABLED_STAGES = [
    "awgn",
    "noiseless",
    "lens_blur",
    "defect",
    "gray",
    "output_zoom",
    "scene_zoom",
    "darkening",
]
DEFAULTS = dict.fromkeys(DISABLED_STAGES, 0) | {"noise_reduction": 0.5}


@jax.jit
def generate_example(key, scene, probabilities):
    """The probabilities are traced, so that all tests share one compilation."""
    return PhotoNoise(**{f"{name}_probability": p for name, p in probabilities.items()})(key, scene)


def simulate_cameras(scene, count, **probabilities):
    """Noisy images of the scene and their targets, by default from cameras alone."""
    arguments = np.float32(scene), jax.tree.map(np.float32, DEFAULTS | probabilities)
    examples = [generate_example(key, *arguments)[:2] for key in jax.random.split(KEY, count)]
    return np.stack(examples, 1)


def test_output_zoom_applies_to_image_and_noise():
    stripes = np.full((32, 32, 3), 0.2, np.float32) + 0.6 * (np.arange(32) // 8 % 2)[:, None]
    noisy, target = (x.mean((1, 3)) for x in simulate_cameras(stripes, 8, output_zoom=1))
    assert np.abs(target - stripes[0, :, 0]).mean() > 0.15
    assert np.abs(target - noisy).mean() < 0.03


def test_scene_augmentation_applies_to_cameras_only():
    ramp = np.linspace(0.2, 0.9, 32, dtype=np.float32) * np.ones((32, 3, 1), np.float32)
    ramp = ramp.swapaxes(1, 2)
    _, targets = simulate_cameras(ramp, 96, awgn=0.3, noiseless=0.2, scene_zoom=1, darkening=1)
    untouched = (targets == ramp).all((1, 2, 3))
    assert 0.35 < untouched.mean() < 0.6
    left, right = targets[~untouched][:, :, [0, -1]].mean((0, 1, 3))
    assert left < 0.15 and right / left < 3.8


def test_noise_reduction_target_has_mean_of_noisy_image():
    """Next to black, clipping lifts the mean. Only developed raw files keep such a bias."""
    noisy, target = simulate_cameras(np.full((32, 32, 3), (0.5, 0.3, 0)), 96, noise_reduction=1)
    bias = target[..., 2].mean()
    assert bias > 1 / 255
    assert abs(noisy[..., 2].mean() - bias) < bias / 4


def test_black_clipping_bias_is_in_target():
    noisy, target = (
        x.mean((1, 2, 3)) for x in simulate_cameras(np.zeros((32, 32, 3)), 48, noise_reduction=0)
    )
    is_biased = target > 0.5 / 255
    assert 8 < is_biased.sum() < 32
    assert np.median(target[is_biased] / noisy[is_biased]) == pytest.approx(1, abs=0.2)
