"""Inference with the residual method."""

from typing import ClassVar

import jax
from jax.typing import ArrayLike

from pdjax.models.base import Model, Network
from pdjax.models.residual.network import ResidualNet
from pdjax.ops.sharding import map_batch_shards


@jax.jit
def _denoise(image: jax.Array, model: Model) -> jax.Array:
    return model.subtract_noise(image, model.apply_network(model.to_batch(image)))


class ResidualModel(Model):
    network_class: ClassVar[type[Network]] = ResidualNet

    def __call__(self, noisy: ArrayLike) -> jax.Array:
        """Denoises (..., H, W, C)."""
        return map_batch_shards(_denoise, self.validate_input(noisy), self)
