"""The basis method's network."""

from typing import Annotated, ClassVar

import chex
import jax
import jax.numpy as jnp
from pydantic import Field

from pdjax.models.backbones.base import Backbone, ForwardOptions, OptionalWidth
from pdjax.models.backbones.dncnn import DnCNN
from pdjax.models.basis import impulse_gate
from pdjax.models.configs import Network
from pdjax.noise.synthetic import MAX_RATIO, MAX_SIGMA
from pdjax.ops.fusion import materialize

_SCALE_PER_SIGMA = 1.5
_SCALE_FLOOR = 10 / 255
# With `proportional`, the residual and the impulse gate are halved at these levels.
HALF_RESIDUAL_MAGNITUDE = 2 / 255
_HALF_GATE_RATIO_MAP = 0.001
_MAX_GATE_REFINEMENTS = 8


class BasisNet(Network):
    """R is `backbone` and E is `estimator`.

    Attributes:
        gate_width: if not 0, R begins with an `ImpulseGate` of this width.
        gate_refinements: the gate's number of refinement steps. With any, the backbone also
            reads the impulse probabilities.
        max_ratio: the impulse ratio that a map value of 1 represents.
        proportional: scale the residual with the maps, so that maps of 0 give the identity.
    """

    kind: ClassVar[str] = "basis"
    estimator: Backbone = DnCNN(depth=5)
    gate_width: OptionalWidth = 0
    gate_refinements: Annotated[int, Field(ge=0, le=_MAX_GATE_REFINEMENTS)] = 0
    max_ratio: Annotated[float, Field(gt=0, le=1)] = MAX_RATIO
    proportional: bool = False

    def setup(self) -> None:
        self.impulse_gate = impulse_gate.ImpulseGate(self.gate_width, self.gate_refinements)

    @property
    def gate_halo(self) -> int:
        """The halo that the impulse gate adds to that of `backbone`."""
        return impulse_gate.compute_halo(self.gate_refinements) if self.gate_width else 0

    def estimate_maps(self, noisy: jax.Array, forward_options: ForwardOptions) -> jax.Array:
        """Runs E on (N, H, W, C), giving unclipped maps (N, H, W, 2C)."""
        return self.estimator(noisy, 2 * self.channels, forward_options)

    def __call__(
        self, noisy: jax.Array, maps: jax.Array, forward_options: ForwardOptions
    ) -> jax.Array:
        """Runs R, which predicts the noise of (N, H, W, C) from `maps`, (N, H, W, 2C)."""
        chex.assert_equal_shape_prefix([noisy, maps], 3)
        sigma, ratio = (part.mean(-1, keepdims=True) for part in jnp.split(maps, 2, -1))
        magnitude = _SCALE_PER_SIGMA * MAX_SIGMA * sigma + MAX_RATIO * ratio
        scale = magnitude + _SCALE_FLOOR
        inputs, impulses = noisy, jnp.zeros(())
        if self.gate_width:
            impulses, probability = self.impulse_gate(noisy, maps, scale, forward_options)
            if self.proportional:
                factor = ratio / (ratio + _HALF_GATE_RATIO_MAP)
                impulses, probability = impulses * factor, probability * factor
            parts = [noisy - impulses] + [probability * scale] * bool(self.gate_refinements)
            inputs = materialize(jnp.concatenate(parts, -1))
        residual = self.backbone(inputs, self.channels, forward_options, maps, scale)
        if self.proportional:
            residual *= magnitude / (magnitude + HALF_RESIDUAL_MAGNITUDE)
        return impulses + residual

    def run_all_layers(self, images: jax.Array, forward_options: ForwardOptions) -> jax.Array:
        return self(images, self.estimate_maps(images, forward_options), forward_options)
