"""The training noise of `basis`: the inputs that the passes of `pd_refine` produce."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
from pydantic import PositiveFloat

from pdjax.noise.distributions import Example, MixedNoise, NoiseDistribution, build_example
from pdjax.noise.photo_distribution import PhotoNoise
from pdjax.noise.sampling import Probability, ScalarSampler
from pdjax.ops.filters import gaussian_blur
from pdjax.ops.fusion import run_branch
from pdjax.pixel_shuffle.sub_images import compute_phase_indices, pixel_shuffle_down

# The error of the first pass: low-pass filtered noise, and lost detail.
_RESIDUAL_BLUR_RANGE = (1.5, 4)
_RESIDUAL_GAIN_RANGE = (0.5, 1.1)
_DETAIL_LOSS_RANGE = (0.3, 1.2)


def _simulate_refilled_image(
    sampler: ScalarSampler, example: Example, stride: jax.Array
) -> jax.Array:
    """Returns a roughly denoised image in which one sub-image has its noisy pixels."""
    noisy, clean, _ = example
    residual = gaussian_blur(noisy - clean, sampler.sample_uniform(_RESIDUAL_BLUR_RANGE), 8)
    # A tone curve biases strong noise. The first pass corrects that, and R must not do so again.
    residual -= residual.mean((0, 1))
    threshold = (noisy - clean).std() * sampler.sample_uniform(_DETAIL_LOSS_RANGE) + 1e-6
    lost_detail = threshold * jnp.tanh((clean - gaussian_blur(clean, 1.5, 4)) / threshold)
    denoised = clean + residual * sampler.sample_uniform(_RESIDUAL_GAIN_RANGE) - lost_detail / 2
    phase = (sampler.sample_uniform((0, 1)) * stride**2).astype(int)
    is_refilled = compute_phase_indices(clean.shape, stride) == phase
    return jnp.where(is_refilled, noisy, denoised.clip(0, 1))


@dataclasses.dataclass(frozen=True)
class PixelShuffleNoise(NoiseDistribution):
    """Pixel-independent noise, and camera noise as the sub-images and refilled images have it.

    Attributes:
        independent: the pixel-independent noise.
        camera: the correlated noise, which a network sees only after pixel-shuffle down-sampling.
        camera_probability: of that noise.
        refill_probability: that a camera example is a refilled image instead of sub-images.
        stride_3_probability: that sub-images and refilled images have stride 3 instead of 2.
        aliasing_probability: that an example with independent noise consists of sub-images.
        camera_level_gain: the ratio of a camera example's maps to its standard deviation.
            Correlated noise needs the smoothing of stronger white noise.
    """

    kind: ClassVar[str] = "pixel-shuffle"
    independent: MixedNoise = dataclasses.field(default_factory=MixedNoise)
    camera: PhotoNoise = dataclasses.field(default_factory=PhotoNoise)
    camera_probability: Probability = 0.22
    refill_probability: Probability = 0.35
    stride_3_probability: Probability = 0.15
    aliasing_probability: Probability = 0.3
    camera_level_gain: PositiveFloat = 1.7

    def __call__(self, key: jax.Array, clean: jax.Array) -> Example:
        parameter_key, independent_key, camera_key = jax.random.split(key, 3)
        sampler = ScalarSampler(parameter_key)
        uses_stride_3 = sampler.sample_bernoulli(self.stride_3_probability)

        def shuffle(image: jax.Array) -> jax.Array:
            return jnp.where(
                uses_stride_3, pixel_shuffle_down(image, 3), pixel_shuffle_down(image, 2)
            )

        def add_independent_noise() -> Example:
            image = sampler.compute_or_default(
                self.aliasing_probability, lambda: shuffle(clean), clean
            )
            return self.independent(independent_key, image)

        def add_camera_noise() -> Example:
            photo = build_example(*self.camera(camera_key, clean)[:2], self.camera_level_gain)
            stride = 2 + uses_stride_3
            return run_branch(
                sampler.sample_bernoulli(self.refill_probability),
                lambda: photo._replace(noisy=_simulate_refilled_image(sampler, photo, stride)),
                lambda: photo._replace(noisy=shuffle(photo.noisy), clean=shuffle(photo.clean)),
            )

        is_camera = sampler.sample_bernoulli(self.camera_probability)
        return run_branch(is_camera, add_camera_noise, add_independent_noise)
