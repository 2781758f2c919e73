"""The basis method's network and loss."""

import functools
from typing import Annotated, ClassVar

import chex
import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

from pdjax.models.backbones.base import Backbone, ForwardOptions, OptionalWidth
from pdjax.models.backbones.dncnn import DnCNN
from pdjax.models.base import LossReduction, Network, compute_per_example_mse
from pdjax.models.basis import impulse_gate
from pdjax.noise.distributions import Example
from pdjax.noise.sampling import Probability, ScalarSampler
from pdjax.noise.synthetic import MAX_RATIO, MAX_SIGMA
from pdjax.ops.filters import gaussian_blur
from pdjax.ops.fusion import materialize, select_tree
from pdjax.pixel_shuffle.lag_ratios import STRIDE_2_THRESHOLD

_SCALE_PER_SIGMA = 1.5
_SCALE_FLOOR = 10 / 255
# With `proportional`, the residual and the impulse gate are halved at these levels.
_HALF_RESIDUAL_MAGNITUDE = 2 / 255
_HALF_GATE_RATIO_MAP = 0.001
# Added to the true maps, in the denominator of the relative loss.
_RELATIVE_LOSS_FLOOR = 0.3
_MAX_GATE_REFINEMENTS = 8
_OVERSTATED_NOISE_FRACTION_RANGE = (0, 0.8)
_OVERSTATED_BLUR_RANGE = (0.3, 1.5)
# The fraction of fine detail that is removed from the target, besides soft thresholding.
_OVERSTATED_LINEAR_SHRINKAGE = 0.25


def _overstate_noise(key: jax.Array, example: Example, probability: float) -> Example:
    """Weakens the noise of one example, and shrinks the detail of its target by the difference."""
    sampler, (noisy, clean, maps) = ScalarSampler(key), example
    sigma, ratio = jnp.split(maps.mean((0, 1)), 2)
    fraction = sampler.sample_uniform(_OVERSTATED_NOISE_FRACTION_RANGE)
    noise = gaussian_blur(noisy - clean, sampler.sample_uniform(_OVERSTATED_BLUR_RANGE), 3)
    noise *= fraction * (noisy - clean).std() / (noise.std() + 1e-9)
    threshold = MAX_SIGMA * sigma.mean() / 2 + 1e-6
    detail = clean - gaussian_blur(clean, 0.7, 2)
    linear = _OVERSTATED_LINEAR_SHRINKAGE * jnp.minimum(threshold / _HALF_RESIDUAL_MAGNITUDE, 1)
    removed = linear * detail + (1 - linear) * threshold * jnp.tanh(detail / threshold)
    overstated = Example(clean + noise, clean - removed, maps)
    return select_tree(sampler.sample_bernoulli(probability) & ~ratio.any(), overstated, example)


class BasisNet(Network):
    """R is `backbone` and E is `estimator`.

    Attributes:
        gate_width: if not 0, R begins with an `ImpulseGate` of this width.
        gate_refinements: the gate's number of refinement steps. With any, the backbone also
            reads the impulse probabilities.
        alternate_blind: train each example blind or non-blind, at random, instead of both ways.
            The expected squared loss is the same, for half the work.
        estimator_loss_weight: the weight of Eq. 1.
        relative_estimator_loss: train E on its absolute error relative to the level, and not
            through R. It then predicts the median level, which texture does not bias.
        max_ratio: the impulse ratio that a map value of 1 represents.
        proportional: scale the residual with the maps, so that maps of 0 give the identity.
        overstated_probability: that a non-blind example with Gaussian noise has less noise than
            its maps state, and a slightly smoothed target. Plug-and-play iterations pass R such
            images, and diverge if it amplifies their detail.
        smooth_histogram: compute r_s from kernel-smoothed histograms. An E that pools a wide
            window needs it, since its maps are nearly constant.
        flat_sigma_gain: a factor on the maximum Gaussian level in Eq. 6, for the same reason.
        stride_2_threshold: the lag ratio up to which the default rule prefers stride 2 to 3. An R
            that is trained on camera noise tolerates more correlation.
    """

    kind: ClassVar[str] = "basis"
    estimator: Backbone = DnCNN(depth=5)
    gate_width: OptionalWidth = 0
    gate_refinements: Annotated[int, Field(ge=0, le=_MAX_GATE_REFINEMENTS)] = 0
    alternate_blind: bool = False
    estimator_loss_weight: NonNegativeFloat = 1.0
    relative_estimator_loss: bool = False
    max_ratio: Annotated[float, Field(gt=0, le=1)] = MAX_RATIO
    proportional: bool = False
    overstated_probability: Probability = 0
    smooth_histogram: bool = False
    flat_sigma_gain: PositiveFloat = 1
    stride_2_threshold: PositiveFloat = STRIDE_2_THRESHOLD

    def setup(self) -> None:
        self.impulse_gate = impulse_gate.ImpulseGate(self.gate_width, self.gate_refinements)

    @property
    def denoiser_halo(self) -> int:
        """The halo of R."""
        gate_halo = impulse_gate.compute_halo(self.gate_refinements) if self.gate_width else 0
        return self.backbone.halo + gate_halo

    def estimate_maps(self, noisy: jax.Array, options: ForwardOptions) -> jax.Array:
        """Runs E on (N, H, W, C), giving unclipped maps (N, H, W, 2C)."""
        return self._mark_outliers(noisy, self.estimator(noisy, 2 * self.channels, options))

    def _mark_outliers(self, noisy: jax.Array, maps: jax.Array) -> jax.Array:
        if not (self.gate_width and self.relative_estimator_loss):
            return maps
        return impulse_gate.mark_outlier_cells(noisy, maps, self.estimator.output_cell_size)

    def __call__(self, noisy: jax.Array, maps: jax.Array, options: ForwardOptions) -> jax.Array:
        """Runs R, which predicts the noise of (N, H, W, C) from `maps`, (N, H, W, 2C)."""
        chex.assert_equal_shape_prefix([noisy, maps], 3)
        sigma, ratio = (part.mean(-1, keepdims=True) for part in jnp.split(maps, 2, -1))
        magnitude = _SCALE_PER_SIGMA * MAX_SIGMA * sigma + MAX_RATIO * ratio
        scale = magnitude + _SCALE_FLOOR
        inputs, impulses = noisy, jnp.zeros(())
        if self.gate_width:
            impulses, probability = self.impulse_gate(noisy, maps, scale, options)
            if self.proportional:
                gain = ratio / (ratio + _HALF_GATE_RATIO_MAP)
                impulses, probability = impulses * gain, probability * gain
            parts = [noisy - impulses] + [probability * scale] * bool(self.gate_refinements)
            inputs = materialize(jnp.concatenate(parts, -1))
        residual = self.backbone(inputs, self.channels, options, maps, scale)
        if self.proportional:
            residual *= magnitude / (magnitude + _HALF_RESIDUAL_MAGNITUDE)
        return impulses + residual

    def compute_loss(
        self, batch: Example, keys: jax.Array, reduce_loss: LossReduction, options: ForwardOptions
    ) -> jax.Array:
        """Returns the sum of Eq. 1 to 3. E is supervised before clipping, which has no gradient."""
        estimate = self.estimator(batch.noisy, 2 * self.channels, options)
        truth = batch.maps * np.repeat([1, MAX_RATIO / self.max_ratio], self.channels)
        if self.relative_estimator_loss:
            estimator_loss = (jnp.abs(estimate - truth) / (truth + _RELATIVE_LOSS_FLOOR)).mean()
            estimate = jax.lax.stop_gradient(estimate)
        else:
            estimator_loss = compute_per_example_mse(estimate - truth).mean()

        blind = batch._replace(maps=self._mark_outliers(batch.noisy, estimate).clip(0, 1))
        non_blind = batch._replace(maps=truth)
        if self.overstated_probability:
            overstate = functools.partial(_overstate_noise, probability=self.overstated_probability)
            non_blind = jax.vmap(overstate)(
                jax.vmap(jax.random.fold_in, (0, None))(keys, 1), non_blind
            )

        def compute_denoising_loss(example: Example) -> jax.Array:
            error = self(example.noisy, example.maps, options) - (example.noisy - example.clean)
            return reduce_loss(compute_per_example_mse(error))

        loss = self.estimator_loss_weight * estimator_loss
        if self.alternate_blind:
            is_blind = jax.vmap(jax.random.bernoulli)(keys)[:, None, None, None]
            return loss + 2 * compute_denoising_loss(select_tree(is_blind, blind, non_blind))
        return loss + compute_denoising_loss(blind) + compute_denoising_loss(non_blind)
