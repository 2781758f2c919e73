"""Inference with the residual method."""

from typing import ClassVar

import jax
from jax.typing import ArrayLike

from pdjax.models.base import Model
from pdjax.models.configs import Network, Objective
from pdjax.models.residual.network import ResidualNet
from pdjax.models.residual.objective import ResidualObjective
from pdjax.ops.sharding import map_batch_shards


@jax.jit
def _denoise(image: jax.Array, model: Model) -> jax.Array:
    return model.denoise_in_unit_range(
        lambda x, _: model.subtract_noise(x, model.apply_network(model.to_batch(x))), image
    )


class ResidualModel(Model):
    network_class: ClassVar[type[Network]] = ResidualNet
    objective_class: ClassVar[type[Objective]] = ResidualObjective

    def __call__(self, noisy: ArrayLike) -> jax.Array:
        """Denoises (..., H, W, C)."""
        return map_batch_shards(_denoise, self.validate_input(noisy), self)
