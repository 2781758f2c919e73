"""The texture method's losses."""

import dataclasses
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from pdjax.errors import InputError
from pdjax.models.configs import LossInputs, Network, Objective, compute_per_example_mse
from pdjax.models.texture.block_estimator import NoiseEstimator, pool_block_estimates
from pdjax.models.texture.estimator_loss import (
    EstimatedExamples,
    compute_estimator_loss,
    estimate_examples,
)
from pdjax.models.texture.network import Guide, TextureNet, downscale_for_guide
from pdjax.models.texture.noise_estimator import LearnedNoiseEstimator
from pdjax.models.texture.noise_profile import LEVEL_COUNT, NoiseProfile, from_log_levels
from pdjax.noise.sampling import Probability
from pdjax.ops.color import from_ycbcr
from pdjax.ops.texture_maps import texture_targets

_ESTIMATOR_LOSS_WEIGHT = 0.1
_COARSE_LOSS_WEIGHT = 0.1
# The classifier also trains on a subset of each example's blocks, which represents a small image.
_SUBSET_DIVISOR, _SUBSET_LOSS_WEIGHT = 5, 0.25
# Standard deviations: of the logit of the estimate's weight against the truth, and of the errors
# that are added to all log levels together and to each one.
_MIXING_LOGIT_SIGMA, _SHARED_ERROR_SIGMA, _BAND_ERROR_SIGMA = 1.5, 0.13, 0.08


def _sample_training_profile(
    estimator: NoiseEstimator, examples: EstimatedExamples, keys: jax.Array
) -> NoiseProfile:
    """Returns a profile about as accurate as a whole image gives.

    A patch has too few blocks for an accurate estimate, and the backbone would learn to ignore
    it. It gets a random mixture of the estimate and the truth instead, with added error.
    """
    estimates, truth, _ = examples
    normal = jax.vmap(lambda key: jax.random.normal(key, (1, LEVEL_COUNT + 2)))(keys)
    weight = nn.sigmoid(_MIXING_LOGIT_SIGMA * normal[..., :1])
    mixed = truth + weight * (estimates.log_levels - truth)
    mixed += _SHARED_ERROR_SIGMA * normal[..., 1:2] + _BAND_ERROR_SIGMA * normal[..., 2:]
    levels = from_log_levels(pool_block_estimates(estimates._replace(log_levels=mixed)))
    variation = estimator.classify_images(estimates).variation
    return jax.lax.stop_gradient(NoiseProfile(levels, variation, jnp.ones_like(variation)))


@dataclasses.dataclass(frozen=True)
class TextureObjective(Objective):
    """The errors of the flat noise and the texture noise, and that of any noise estimator.

    Attributes:
        texture: the c of the training targets.
        rgb_loss_weight: the weight of the RGB error of the total noise. The rest is Eq. 6.
    """

    kind: ClassVar[str] = "texture-loss"
    network_class: ClassVar[type[Network]] = TextureNet
    texture: Probability = 1.0
    rgb_loss_weight: Probability = 0.0

    def compute_loss(self, net: TextureNet, inputs: LossInputs) -> jax.Array:
        batch, keys, forward_options, expert_index = inputs
        profile, coarse, loss = None, None, jnp.zeros(())
        if net.estimator:
            error_keys, editing_keys = jax.vmap(jax.random.split, out_axes=1)(keys)
            examples = estimate_examples(net.estimator, batch, editing_keys, forward_options.dtype)
            profile = _sample_training_profile(net.estimator, examples, error_keys)
            estimator_loss = compute_estimator_loss(net.estimator, examples, expert_index)
            loss += _ESTIMATOR_LOSS_WEIGHT * estimator_loss
        if net.coarse_backbone and profile is not None:
            downscaled = downscale_for_guide(batch.noisy)
            coarse = net.predict_coarse_noise(downscaled, profile, None, forward_options)
            error = from_ycbcr(coarse) - downscale_for_guide(batch.noisy - batch.clean)
            loss += _COARSE_LOSS_WEIGHT * self.reduce_errors(compute_per_example_mse(error))
        total, textured = net(batch.noisy, profile, Guide(None, coarse), forward_options)
        true_flat, true_textured = texture_targets(batch.noisy, batch.clean, texture=self.texture)
        separate_error = compute_per_example_mse(total - textured - true_flat)
        separate_error += compute_per_example_mse(textured - true_textured)
        rgb_error = compute_per_example_mse(from_ycbcr(total - true_flat - true_textured))
        weight = self.rgb_loss_weight
        return loss + self.reduce_errors(weight * rgb_error + (1 - weight) * separate_error)


@dataclasses.dataclass(frozen=True)
class ClassifierObjective(Objective):
    """Trains only the whole-image decisions. It runs no backbone, so patches can be large.

    Attributes:
        trains_encoder: train the estimator's per-block stage too.
    """

    kind: ClassVar[str] = "classifier-loss"
    network_class: ClassVar[type[Network]] = TextureNet
    trains_encoder: bool = False

    def check_network(self, net: TextureNet) -> None:
        if not isinstance(net.estimator, LearnedNoiseEstimator):
            raise InputError(
                f"objective={{kind: {self.kind}}} needs net.estimator={{kind: learned}}"
            )

    def is_trainable(self, path: jax.tree_util.KeyPath) -> bool:
        return jax.tree_util.DictKey("estimator" if self.trains_encoder else "classifier") in path

    def compute_loss(self, net: TextureNet, inputs: LossInputs) -> jax.Array:
        assert net.estimator
        batch, keys, forward_options, expert_index = inputs
        examples = estimate_examples(net.estimator, batch, keys, forward_options.dtype)
        subset = jax.tree.map(lambda x: x[:, : x.shape[1] // _SUBSET_DIVISOR + 1], examples)
        whole_loss, subset_loss = (
            compute_estimator_loss(net.estimator, part, expert_index) for part in (examples, subset)
        )
        return whole_loss + _SUBSET_LOSS_WEIGHT * subset_loss
