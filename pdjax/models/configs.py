"""The three frozen configs of a model. No field of one switches the behaviour of another."""

import dataclasses
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from pydantic import Field, PositiveFloat

from pdjax.models.backbones.base import Backbone, ForwardOptions
from pdjax.noise.distributions import Example

Halo = Annotated[int, Field(ge=0, le=1024)]


class Network(nn.Module):
    """The architecture: layers, widths, inputs and outputs. A change needs new weights."""

    kind: ClassVar[str] = "network"
    backbone: Backbone
    channels: Literal[1, 3] = 3

    @property
    def expert_count(self) -> int:
        """The number of sets of weights that the backbones have; see `experts`."""
        return 1

    def run_all_layers(self, images: jax.Array, forward_options: ForwardOptions) -> Any:
        """Calls every layer on `images`, (N, H, W, C), which initialises it."""
        raise NotImplementedError


class LossInputs(NamedTuple):
    """The arguments of a loss, besides the network.

    Attributes:
        batch: the examples.
        keys: a PRNG key for each example, (N,).
        forward_options: for the network.
        expert_index: the expert that this batch trains.
    """

    batch: Example
    keys: jax.Array
    forward_options: ForwardOptions
    expert_index: Any = 0


@dataclasses.dataclass(frozen=True)
class Objective:
    """The loss terms and their weights. A recipe stores it, and may change it on resuming.

    Attributes:
        log_loss_floor: if set, the loss is the mean of log(each patch's MSE + this), so that weak
            noise counts as much as strong noise.
    """

    kind: ClassVar[str] = "objective"
    network_class: ClassVar[type[Network]]
    log_loss_floor: PositiveFloat | None = None

    def check_network(self, net: Any) -> None:
        """Raises InputError if `net`, of `network_class`, lacks a part that the loss needs."""

    def is_trainable(self, path: jax.tree_util.KeyPath) -> bool:
        """Returns whether the parameter at `path` is updated."""
        return True

    def compute_loss(self, net: Any, inputs: LossInputs) -> jax.Array:
        """Returns the scalar loss of `net`, which is bound to its variables."""
        raise NotImplementedError

    def reduce_errors(self, errors: jax.Array) -> jax.Array:
        """Reduces each example's mean squared error, (N,), to a scalar."""
        floor = self.log_loss_floor
        return (errors if floor is None else jnp.log(errors + floor)).mean()


def compute_per_example_mse(error: jax.Array) -> jax.Array:
    """Reduces (N, H, W, C) to (N,)."""
    return jnp.square(error).mean((1, 2, 3))


@dataclasses.dataclass(frozen=True)
class Calibration:
    """The constants that are fitted to trained weights. A change needs no training.

    Attributes:
        halo: of `net.backbone`, measured so that it changes no output by more than one 8-bit
            level. None uses the receptive field, which is exact and slower.
        winograd: whether a U-Net on a CPU uses Winograd's algorithm in inference. It runs faster,
            and takes over twice as long to compile.
        rescales_overshoot: map unclipped noise into [0, 1] and back. Otherwise it is clipped,
            which biases the result near 0 and 1.
    """

    kind: ClassVar[str] = "calibration"
    halo: Halo | None = None
    winograd: bool = True
    rescales_overshoot: bool = True

    def get_halo(self, backbone: Backbone) -> int:
        """Returns the halo with which `backbone` is tiled."""
        return backbone.halo if self.halo is None else self.halo
