"""The residual method's loss."""

import dataclasses
from typing import ClassVar

import jax

from pdjax.models.configs import LossInputs, Network, Objective, compute_per_example_mse
from pdjax.models.residual.network import ResidualNet
from pdjax.noise.sampling import Probability
from pdjax.ops.texture_maps import weak_texture_map


@dataclasses.dataclass(frozen=True)
class ResidualObjective(Objective):
    """The squared error of the noise. With `texture` (c) below 1, it is Eq. 5 of Woo et al."""

    kind: ClassVar[str] = "residual-loss"
    network_class: ClassVar[type[Network]] = ResidualNet
    texture: Probability = 1.0

    def compute_loss(self, net: ResidualNet, inputs: LossInputs) -> jax.Array:
        noisy, clean, _ = inputs.batch
        flatness = weak_texture_map(clean)
        target = (noisy - clean) * (flatness + self.texture * (1 - flatness))
        error = net(noisy, inputs.forward_options) - target
        return self.reduce_errors(compute_per_example_mse(error))
