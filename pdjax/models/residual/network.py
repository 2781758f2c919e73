"""The residual method's network."""

from typing import ClassVar

import jax

from pdjax.models.backbones.base import ForwardOptions
from pdjax.models.configs import Network


class ResidualNet(Network):
    """DnCNN-B, or the small network of Woo et al."""

    kind: ClassVar[str] = "residual"

    def __call__(self, noisy: jax.Array, forward_options: ForwardOptions) -> jax.Array:
        """Predicts the noise of (N, H, W, C)."""
        return self.backbone(noisy, self.channels, forward_options)

    def run_all_layers(self, images: jax.Array, forward_options: ForwardOptions) -> jax.Array:
        return self(images, forward_options)
