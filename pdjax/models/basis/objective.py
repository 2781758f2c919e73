"""The basis method's loss."""

import dataclasses
import functools
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import NonNegativeFloat

from pdjax.models.basis.impulse_gate import OutlierRule
from pdjax.models.basis.network import HALF_RESIDUAL_MAGNITUDE, BasisNet
from pdjax.models.configs import LossInputs, Network, Objective, compute_per_example_mse
from pdjax.noise.distributions import Example
from pdjax.noise.sampling import Probability, ScalarSampler
from pdjax.noise.synthetic import MAX_RATIO, MAX_SIGMA
from pdjax.ops.filters import gaussian_blur
from pdjax.ops.fusion import select_tree

# Added to the true maps, in the denominator of the relative loss.
_RELATIVE_LOSS_FLOOR = 0.3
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
    linear = _OVERSTATED_LINEAR_SHRINKAGE * jnp.minimum(threshold / HALF_RESIDUAL_MAGNITUDE, 1)
    removed = linear * detail + (1 - linear) * threshold * jnp.tanh(detail / threshold)
    overstated = Example(clean + noise, clean - removed, maps)
    return select_tree(sampler.sample_bernoulli(probability) & ~ratio.any(), overstated, example)


@dataclasses.dataclass(frozen=True)
class BasisObjective(Objective):
    """The sum of Eq. 1 to 3. E is supervised before clipping, which has no gradient.

    Attributes:
        alternate_blind: train each example blind or non-blind, at random, instead of both ways.
            The expected squared loss is the same, for half the work.
        estimator_loss_weight: the weight of Eq. 1.
        relative_estimator_loss: train E on its absolute error relative to the level, and not
            through R. It then predicts the median level, which texture does not bias.
        overstated_probability: that a non-blind example with Gaussian noise has less noise than
            its maps state, and a slightly smoothed target. Plug-and-play iterations pass R such
            images, and diverge if it amplifies their detail.
        outlier_rule: applied to the maps of a blind example.
    """

    kind: ClassVar[str] = "basis-loss"
    network_class: ClassVar[type[Network]] = BasisNet
    alternate_blind: bool = False
    estimator_loss_weight: NonNegativeFloat = 1.0
    relative_estimator_loss: bool = False
    overstated_probability: Probability = 0
    outlier_rule: OutlierRule | None = None

    def compute_loss(self, net: BasisNet, inputs: LossInputs) -> jax.Array:
        batch, keys, forward_options, _ = inputs
        estimate = net.estimate_maps(batch.noisy, forward_options)
        truth = batch.maps * np.repeat([1, MAX_RATIO / net.max_ratio], net.channels)
        if self.relative_estimator_loss:
            estimator_loss = (jnp.abs(estimate - truth) / (truth + _RELATIVE_LOSS_FLOOR)).mean()
            estimate = jax.lax.stop_gradient(estimate)
        else:
            estimator_loss = compute_per_example_mse(estimate - truth).mean()
        if self.outlier_rule:
            cell_size = net.estimator.output_cell_size
            estimate = self.outlier_rule.mark_cells(batch.noisy, estimate, cell_size)

        blind, non_blind = batch._replace(maps=estimate.clip(0, 1)), batch._replace(maps=truth)
        if self.overstated_probability:
            overstate = functools.partial(_overstate_noise, probability=self.overstated_probability)
            non_blind = jax.vmap(overstate)(
                jax.vmap(jax.random.fold_in, (0, None))(keys, 1), non_blind
            )

        def compute_denoising_loss(example: Example) -> jax.Array:
            noise = net(example.noisy, example.maps, forward_options)
            error = noise - (example.noisy - example.clean)
            return self.reduce_errors(compute_per_example_mse(error))

        loss = self.estimator_loss_weight * estimator_loss
        if self.alternate_blind:
            is_blind = jax.vmap(jax.random.bernoulli)(keys)[:, None, None, None]
            return loss + 2 * compute_denoising_loss(select_tree(is_blind, blind, non_blind))
        return loss + compute_denoising_loss(blind) + compute_denoising_loss(non_blind)
