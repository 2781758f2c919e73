"""The training noise of `photo`: cameras, film, editors, white noise and measured data."""

import dataclasses
import functools
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from pydantic import PositiveFloat

from pdjax.noise import editing, film
from pdjax.noise.camera.lens import simulate_lens, zoom_image
from pdjax.noise.camera.pipeline import simulate_camera
from pdjax.noise.defects import add_defects
from pdjax.noise.distributions import Example, NoiseMixture, build_example
from pdjax.noise.halftone import simulate_halftone
from pdjax.noise.measurement.detector import simulate_measurement
from pdjax.noise.sampling import Interval, Probability, ScalarSampler, select_index
from pdjax.noise.synthetic import add_awgn
from pdjax.ops.color import to_luma
from pdjax.ops.fusion import run_branch, select_tree

ImagePair = tuple[jax.Array, jax.Array]
_AWGN_SIGMA_RANGE = (2 / 255, 52 / 255)
_SHOT_FRACTION_RANGE, _SHOT_PROBABILITY = (0.3, 0.98), 0.15
_SCENE_ZOOM_RANGE = (1, 3)
_OUTPUT_ZOOM_RANGE = (1, 2)
_DARKENING_RANGE = (0.2, 1)
# With no noise, white noise and film grain.
_SOFT_SCENE_PROBABILITIES = (0, 0.08, 0.5)
_SPECIMEN_ZOOM_PROBABILITY = 0.3
MEASUREMENT_COMPONENT = 2


def _zoom_at_random(
    sampler: ScalarSampler, interval: Interval, probability: float, *images: jax.Array
) -> tuple[jax.Array, ...]:
    zoom = sampler.sample_log_uniform(interval)
    return sampler.compute_or_default(
        probability, lambda: tuple(zoom_image(image, zoom) for image in images), images
    )


def _add_white_noise(
    key: jax.Array, sampler: ScalarSampler, clean: jax.Array, exponent: float
) -> jax.Array:
    low, high = _AWGN_SIGMA_RANGE
    sigma = low + (high - low) * sampler.sample_uniform() ** exponent
    shot_fraction = sampler.sample_or_zero(_SHOT_FRACTION_RANGE, _SHOT_PROBABILITY)
    return add_awgn(key, clean, sigma * jnp.sqrt(1 + shot_fraction * (clean - 1)))


@dataclasses.dataclass(frozen=True)
class PhotoNoise(NoiseMixture):
    """Simulated cameras, and the other kinds of image that users denoise.

    Attributes:
        awgn_probability: of white noise, up to sigma 52, instead of a camera's.
        film_grain_probability: of film grain instead.
        noiseless_probability: of no noise.
        lens_blur_probability: that a camera's lens blurs the scene.
        scene_zoom_probability: that a camera sees the scene up to 3 times larger.
        darkening_probability: that a camera sees the scene up to 5 times darker.
        noise_reduction_probability: that a camera reduces noise itself. The other cameras
            represent raw files that are developed without noise reduction.
        output_zoom_probability: that a camera's noisy result is enlarged by up to 2.
        editing_probability: of an editor's noise reduction, sharpening or JPEG.
        local_gain_probability: that the noise level varies across the image.
        defect_probability: of hot and dead photosites, in a noisy colour image.
        gray_probability: that the image and its noise are gray.
        toning_probability: that a gray image is toned.
        measurement_probability: of photon counts, read noise or speckle instead of a photograph.
        halftone_probability: that the scene is a halftone print.
        enlargement_probability: that a noisy photograph is enlarged two or three times.
        frame_probability: of a constant frame or a saturated area.
        awgn_level_exponent: applied to a uniform sample, so a larger one favours weak white noise.
    """

    kind: ClassVar[str] = "camera"
    awgn_probability: Probability = 0.2
    film_grain_probability: Probability = 0
    noiseless_probability: Probability = 0.05
    lens_blur_probability: Probability = 0.65
    scene_zoom_probability: Probability = 0
    darkening_probability: Probability = 0
    noise_reduction_probability: Probability = 0.5
    output_zoom_probability: Probability = 0.08
    editing_probability: Probability = 0
    local_gain_probability: Probability = 0
    defect_probability: Probability = 0.12
    gray_probability: Probability = 0.06
    toning_probability: Probability = 0
    measurement_probability: Probability = 0
    halftone_probability: Probability = 0
    enlargement_probability: Probability = 0
    frame_probability: Probability = 0
    awgn_level_exponent: PositiveFloat = 1.2

    @property
    def component_probabilities(self) -> tuple[ArrayLike, ...]:
        """Of a camera; of white noise, film grain or none; and of measured data."""
        total = self.awgn_probability + self.film_grain_probability + self.noiseless_probability
        additive = jnp.minimum(total, 1)
        measured = jnp.minimum(self.measurement_probability, 1 - additive)
        return 1 - additive - measured, additive, measured

    def sample_component(self, key: jax.Array, clean: jax.Array, index: ArrayLike) -> Example:
        parameter_key, noise_key = jax.random.split(key)
        sampler, channels = ScalarSampler(parameter_key), clean.shape[-1]
        clean = jnp.broadcast_to(clean, (*clean.shape[:2], 3))

        def photograph() -> tuple[jax.Array, ...]:
            return self._simulate_photograph(noise_key, sampler, clean, index == 0, channels)

        def measure() -> tuple[jax.Array, ...]:
            (scene,) = _zoom_at_random(
                sampler, _SCENE_ZOOM_RANGE, _SPECIMEN_ZOOM_PROBABILITY, clean
            )
            return simulate_measurement(noise_key, sampler, scene)

        if self.measurement_probability:
            pair = run_branch(jnp.equal(index, MEASUREMENT_COMPONENT), measure, photograph)
        else:
            pair = photograph()
        noisy, clean = sampler.compute_or_default(
            self.frame_probability, lambda: editing.add_frame(sampler, *pair), pair
        )
        noisy = editing.round_to_8_bits(sampler, noisy)
        return build_example(noisy[..., :channels], clean[..., :channels])

    def _simulate_photograph(
        self,
        key: jax.Array,
        sampler: ScalarSampler,
        clean: jax.Array,
        is_camera: Any,
        channels: int,
    ) -> tuple[jax.Array, ...]:
        noise_key, defect_key = jax.random.split(key)
        clean = sampler.compute_or_default(
            self.halftone_probability, lambda: simulate_halftone(sampler, clean), clean
        )
        is_noisy, pair = self._add_base_noise(noise_key, sampler, clean, is_camera)
        if self.editing_probability:
            pair = sampler.compute_or_default(
                self.editing_probability * is_noisy,
                lambda: editing.simulate_editor(sampler, *pair),
                pair,
            )
        noisy, clean = sampler.compute_or_default(
            self.enlargement_probability, lambda: editing.enlarge_images(sampler, *pair), pair
        )
        noisy = sampler.compute_or_default(
            self.local_gain_probability,
            lambda: editing.apply_local_gain(sampler, noisy, clean),
            noisy,
        )

        def add_color_defects() -> ImagePair:
            probability = self.defect_probability / 2 * is_noisy
            add = functools.partial(add_defects, defect_key, sampler, noisy)
            return sampler.compute_or_default(probability, add, noisy), clean

        return run_branch(
            sampler.sample_bernoulli(self.gray_probability) | (channels == 1),
            lambda: self._convert_to_gray(sampler, noisy, clean, channels),
            add_color_defects,
        )

    def _add_base_noise(
        self, key: jax.Array, sampler: ScalarSampler, clean: jax.Array, is_camera: Any
    ) -> tuple[jax.Array, tuple[jax.Array, ...]]:
        """Returns whether there is noise, and an RGB pair with one kind of it or none."""
        probabilities = (
            self.noiseless_probability,
            self.awgn_probability,
            self.film_grain_probability,
        )
        index = select_index(sampler.sample_uniform() * sum(probabilities), probabilities)
        scene = sampler.compute_or_default(
            jnp.where(is_camera, 1, jnp.array(_SOFT_SCENE_PROBABILITIES)[index]),
            lambda: self._simulate_scene(sampler, clean),
            clean,
        )
        branches = (
            lambda: (scene, scene),
            lambda: (_add_white_noise(key, sampler, scene, self.awgn_level_exponent), scene),
            lambda: (film.add_film_grain(key, sampler, scene), scene),
        )
        # A batch of one component has an unbatched `is_camera`, so vmap keeps this conditional.
        pair = run_branch(
            is_camera,
            lambda: self._simulate_camera(key, sampler, scene),
            lambda: jax.lax.switch(index, branches[: 2 + bool(self.film_grain_probability)]),
        )
        return is_camera | (index > 0), pair

    def _simulate_scene(self, sampler: ScalarSampler, clean: jax.Array) -> jax.Array:
        (scene,) = _zoom_at_random(sampler, _SCENE_ZOOM_RANGE, self.scene_zoom_probability, clean)
        scene *= sampler.sample_factor(_DARKENING_RANGE, self.darkening_probability)
        return sampler.compute_or_default(
            self.lens_blur_probability, lambda: simulate_lens(sampler, scene), scene
        )

    def _simulate_camera(
        self, key: jax.Array, sampler: ScalarSampler, scene: jax.Array
    ) -> tuple[jax.Array, ...]:
        has_hot_photosites = sampler.sample_bernoulli(self.defect_probability)
        pair = simulate_camera(
            key, scene, None, self.noise_reduction_probability, has_hot_photosites
        )
        return _zoom_at_random(sampler, _OUTPUT_ZOOM_RANGE, self.output_zoom_probability, *pair)

    def _convert_to_gray(
        self, sampler: ScalarSampler, noisy: jax.Array, clean: jax.Array, channels: int
    ) -> ImagePair:
        # The noise of one channel, or the weaker noise of the three mixed.
        noise, gray = noisy - clean, to_luma(clean)
        channel = noise[..., sampler.sample_uniform((0, 3)).astype(int), None]
        noise = jnp.where(sampler.sample_bernoulli(0.6), channel, to_luma(noise))
        pair = (gray + noise).clip(0, 1), gray
        is_toned = sampler.sample_bernoulli(self.toning_probability) & (channels == 3)
        return select_tree(is_toned, film.apply_toning(sampler, *pair), pair)
