"""The texture method's network and loss."""

from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from pdjax.errors import InputError
from pdjax.models.backbones.base import Backbone, ForwardOptions
from pdjax.models.base import GUIDE_FACTOR, LossReduction, Network, compute_per_example_mse
from pdjax.models.texture.block_estimator import (
    BlockNoiseEstimates,
    NoiseEstimator,
    pool_block_estimates,
)
from pdjax.models.texture.noise_estimator import LearnedNoiseEstimator
from pdjax.models.texture.noise_profile import (
    LEVEL_COUNT,
    NoiseProfile,
    compute_band_levels,
    from_log_levels,
)
from pdjax.noise.distributions import Example
from pdjax.noise.editing import edit_clean_image
from pdjax.noise.sampling import Probability
from pdjax.ops.blocks import extract_blocks
from pdjax.ops.color import from_ycbcr, to_ycbcr
from pdjax.ops.filters import average_pool, pad_to_multiple, upsample_nearest
from pdjax.ops.texture_maps import texture_targets

_GATE_LOGIT_GAIN = 4
_COARSE_NOISE_GAIN = 4
_ESTIMATOR_LOSS_WEIGHT = 0.1
_COARSE_LOSS_WEIGHT = 0.1
# The classifier also trains on a subset of each example's blocks, which represents a small image.
_SUBSET_DIVISOR, _SUBSET_LOSS_WEIGHT = 5, 0.25
# Standard deviations: of the logit of the estimate's weight against the truth, and of the errors
# that are added to all log levels together and to each one.
_MIXING_LOGIT_SIGMA, _SHARED_ERROR_SIGMA, _BAND_ERROR_SIGMA = 1.5, 0.13, 0.08


class Guide(NamedTuple):
    """Inputs at 1 / GUIDE_FACTOR of the resolution, which depend on more than one tile.

    Attributes:
        log_gain: of the local noise relative to the profile, (..., h, w, 1). None means 0.
        coarse_noise: from `predict_coarse_noise`, (..., h, w, C). None makes the network run it.
    """

    log_gain: Any = None
    coarse_noise: Any = None


def downscale_for_guide(images: jax.Array) -> jax.Array:
    """Averages the GUIDE_FACTOR x GUIDE_FACTOR cells of (N, H, W, C)."""
    return average_pool(pad_to_multiple(images, GUIDE_FACTOR), GUIDE_FACTOR)


def _estimate_examples(
    estimator: NoiseEstimator, batch: Example, keys: jax.Array
) -> tuple[BlockNoiseEstimates, jax.Array, BlockNoiseEstimates]:
    """Returns the arguments of `NoiseEstimator.compute_loss`."""
    edited = jax.vmap(edit_clean_image)(keys, batch.clean)
    return (
        estimator.estimate_blocks(extract_blocks(batch.noisy)),
        compute_band_levels(extract_blocks(batch.noisy - batch.clean)),
        estimator.estimate_blocks(extract_blocks(edited)),
    )


class TextureNet(Network):
    """Predicts the flat noise and the texture noise in YCbCr.

    Attributes:
        siamese: a second backbone, for the texture noise.
        gated: predict the total noise and the fraction of it that is texture noise, a product
            that ReLU layers learn slowly. Two backbones are summed. One alone is always gated.
        shared_gate: use one such fraction for all channels, as the targets do.
        estimator: of the whole image's noise profile, which the backbones then read.
        coarse_backbone: predicts low-frequency noise at 1/4 of the resolution, as a further input
            of the backbones. It needs the `learned` estimator.
        texture: the c of the training targets.
        rgb_loss_weight: the weight of the RGB error of the total noise. The rest is Eq. 6.
    """

    kind: ClassVar[str] = "texture"
    siamese: Backbone | None = None
    gated: bool = False
    shared_gate: bool = False
    estimator: NoiseEstimator | None = None
    coarse_backbone: Backbone | None = None
    texture: Probability = 1.0
    rgb_loss_weight: Probability = 0.0

    def __post_init__(self) -> None:
        if self.coarse_backbone and not isinstance(self.estimator, LearnedNoiseEstimator):
            raise InputError("net.coarse_backbone needs net.estimator={kind: learned}")
        super().__post_init__()

    @property
    def uses_guide(self) -> bool:
        """Whether the network reads a `Guide`."""
        return isinstance(self.estimator, LearnedNoiseEstimator)

    def predict_coarse_noise(
        self,
        downscaled: jax.Array,
        profile: NoiseProfile,
        log_gain: jax.Array | None,
        options: ForwardOptions,
    ) -> jax.Array:
        """Predicts the YCbCr noise of images that `downscale_for_guide` has reduced."""
        assert self.coarse_backbone and isinstance(self.estimator, LearnedNoiseEstimator)
        condition, scale, _ = self.estimator.compute_conditioning(profile, downscaled, log_gain, 1)
        image = to_ycbcr(downscaled)
        return self.coarse_backbone(image, self.channels, options, condition, scale / 2)

    def __call__(
        self, noisy: jax.Array, profile: NoiseProfile | None, guide: Guide, options: ForwardOptions
    ) -> tuple[jax.Array, jax.Array]:
        """Returns the total noise of (N, H, W, C) and its texture part, both in YCbCr."""
        image, (_, height, width, _), (log_gain, coarse) = to_ycbcr(noisy), noisy.shape, guide
        inputs: tuple[Any, ...] = ()
        scale = gain = jnp.ones(())
        if self.estimator and profile is not None:
            condition, scale, gain = self.estimator.compute_conditioning(profile, noisy, log_gain)
            if self.coarse_backbone:
                if coarse is None:
                    downscaled = downscale_for_guide(noisy)
                    coarse = self.predict_coarse_noise(downscaled, profile, log_gain, options)
                coarse = upsample_nearest(coarse, GUIDE_FACTOR)[:, :height, :width]
                condition = jnp.concatenate([condition, _COARSE_NOISE_GAIN * coarse / scale], -1)
            inputs = condition, scale
        if self.siamese and not self.gated:
            textured = gain * self.siamese(image, self.channels, options, *inputs)
            return gain * self.backbone(image, self.channels, options, *inputs) + textured, textured
        output_channels = self.channels + (1 if self.shared_gate else self.channels)
        outputs = self.backbone(image, output_channels, options, *inputs)
        if self.siamese:
            outputs += self.siamese(image, output_channels, options, *inputs)
        total, logits = jnp.split(outputs, [self.channels], -1)
        return gain * total, gain * total * nn.sigmoid(_GATE_LOGIT_GAIN * logits / scale)

    def compute_loss(
        self, batch: Example, keys: jax.Array, reduce_loss: LossReduction, options: ForwardOptions
    ) -> jax.Array:
        profile, coarse, loss = None, None, jnp.zeros(())
        if self.estimator:
            profile, loss = self._sample_training_profile(self.estimator, batch, keys)
        if self.coarse_backbone and profile is not None:
            coarse = self.predict_coarse_noise(
                downscale_for_guide(batch.noisy), profile, None, options
            )
            error = from_ycbcr(coarse) - downscale_for_guide(batch.noisy - batch.clean)
            loss += _COARSE_LOSS_WEIGHT * reduce_loss(compute_per_example_mse(error))
        total, textured = self(batch.noisy, profile, Guide(None, coarse), options)
        true_flat, true_textured = texture_targets(batch.noisy, batch.clean, texture=self.texture)
        separate_error = compute_per_example_mse(total - textured - true_flat)
        separate_error += compute_per_example_mse(textured - true_textured)
        rgb_error = compute_per_example_mse(from_ycbcr(total - true_flat - true_textured))
        weight = self.rgb_loss_weight
        return loss + reduce_loss(weight * rgb_error + (1 - weight) * separate_error)

    def compute_classifier_loss(self, batch: Example, keys: jax.Array) -> jax.Array:
        """Returns the estimator's loss on whole examples, without running the backbones."""
        assert self.estimator
        arguments = _estimate_examples(self.estimator, batch, keys)
        subset = jax.tree.map(lambda x: x[:, : x.shape[1] // _SUBSET_DIVISOR + 1], arguments)
        loss = self.estimator.compute_loss(*arguments)
        return loss + _SUBSET_LOSS_WEIGHT * self.estimator.compute_loss(*subset)

    @nn.nowrap
    def _sample_training_profile(
        self, estimator: NoiseEstimator, batch: Example, keys: jax.Array
    ) -> tuple[NoiseProfile, jax.Array]:
        """Returns a profile about as accurate as a whole image gives, and the estimator's loss.

        A patch has too few blocks for an accurate estimate, and the backbone would learn to
        ignore it. It gets a random mixture of the estimate and the truth instead, with added error.
        """
        error_keys, editing_keys = jax.vmap(jax.random.split, out_axes=1)(keys)
        estimates, truth, clean_estimates = _estimate_examples(estimator, batch, editing_keys)
        loss = _ESTIMATOR_LOSS_WEIGHT * estimator.compute_loss(estimates, truth, clean_estimates)

        normal = jax.vmap(lambda key: jax.random.normal(key, (1, LEVEL_COUNT + 2)))(error_keys)
        mixed = truth + nn.sigmoid(_MIXING_LOGIT_SIGMA * normal[..., :1]) * (
            estimates.log_levels - truth
        )
        mixed += _SHARED_ERROR_SIGMA * normal[..., 1:2] + _BAND_ERROR_SIGMA * normal[..., 2:]
        levels = from_log_levels(pool_block_estimates(estimates._replace(log_levels=mixed)))
        variation = estimator.estimate_profile(estimates).variation
        return jax.lax.stop_gradient(
            NoiseProfile(levels, variation, jnp.ones_like(variation))
        ), loss
