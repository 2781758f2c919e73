"""The residual method's network and loss."""

from typing import ClassVar

import jax

from pdjax.models.backbones.base import ForwardOptions
from pdjax.models.base import LossReduction, Network, compute_per_example_mse
from pdjax.noise.distributions import Example
from pdjax.noise.sampling import Probability
from pdjax.ops.texture_maps import weak_texture_map


class ResidualNet(Network):
    """DnCNN-B or, with `texture` (c) below 1, the small network of Woo et al. (their Eq. 5)."""

    kind: ClassVar[str] = "residual"
    texture: Probability = 1.0

    def __call__(self, noisy: jax.Array, options: ForwardOptions) -> jax.Array:
        """Predicts the noise of (N, H, W, C)."""
        return self.backbone(noisy, self.channels, options)

    def compute_loss(
        self, batch: Example, keys: jax.Array, reduce_loss: LossReduction, options: ForwardOptions
    ) -> jax.Array:
        flatness = weak_texture_map(batch.clean)
        target = (batch.noisy - batch.clean) * (flatness + self.texture * (1 - flatness))
        return reduce_loss(compute_per_example_mse(self(batch.noisy, options) - target))
