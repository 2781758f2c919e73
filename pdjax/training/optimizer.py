"""The optimizer and its learning rate schedule."""

import dataclasses
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import optax
from flax import traverse_util
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat

from pdjax.noise.sampling import Probability

_MUON_UPDATE_RMS = 0.2
_MUON_ADAM_B2 = 0.99


def _get_muon_dimensions(params: Any) -> Any:
    """Muon treats a kernel as an inputs x outputs matrix. Adam updates vectors and output heads."""

    def get_dimensions(path: Any, leaf: jax.Array) -> optax.contrib.MuonDimensionNumbers | None:
        if leaf.ndim < 2 or "head" in jax.tree_util.keystr(path):
            return None
        return optax.contrib.MuonDimensionNumbers(tuple(range(leaf.ndim - 1)), leaf.ndim - 1)

    return jax.tree.map_with_path(get_dimensions, params)


def _format_state_path(path: Any) -> str:
    """Returns a path such as muon/mu/backbone/in0/kernel, without optax's containers."""
    names = (getattr(entry, "key", None) or getattr(entry, "name", None) for entry in path)
    return "/".join(name for name in names if name and not name.startswith("inner_state"))


def export_optimizer_state(state: Any) -> dict[str, Any]:
    """Converts an optax state to nested dicts that are keyed by parameter path."""
    leaves = {_format_state_path(path): leaf for path, leaf in jax.tree.leaves_with_path(state)}
    return traverse_util.unflatten_dict(leaves, sep="/")


def import_optimizer_state(exported: dict[str, Any], template: Any) -> Any:
    """Inverts `export_optimizer_state`, giving the structure of `template`."""
    leaves = traverse_util.flatten_dict(exported, sep="/")
    return jax.tree.map_with_path(lambda path, _: leaves[_format_state_path(path)], template)


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """The learning rate warms up, stays constant and then decays, so a run can be extended.

    Attributes:
        warmup: the number of steps in which the learning rate rises.
        decay_fraction: the fraction of the steps, at the end, in which it is lower.
        final_factor: the factor on it at the last step.
        use_step_decay: apply `final_factor` at once, instead of linearly.
        max_gradient_norm: the global norm to which gradients are clipped, if any.
    """

    kind: ClassVar[str] = "optimizer"
    algorithm: Literal["adam", "muon"] = "muon"
    learning_rate: PositiveFloat = 2e-3
    weight_decay: NonNegativeFloat = 0.02
    warmup: NonNegativeInt = 200
    decay_fraction: Probability = 0.6
    final_factor: Probability = 0.01
    use_step_decay: bool = False
    max_gradient_norm: PositiveFloat | None = 1.0

    def compute_learning_rate(self, step: Any, step_count: Any, array_module: Any = jnp) -> Any:
        """Returns the rate at `step`, from 0, in a run of `step_count`.

        Both may be traced. With `numpy` as `array_module`, no device is used.
        """
        decay_steps = array_module.maximum(self.decay_fraction * step_count, 1e-6)
        remaining = array_module.clip((step_count - step - 1) / decay_steps, 0, 1)
        remaining = array_module.floor(remaining) if self.use_step_decay else remaining
        warmup = array_module.minimum((step + 1) / (self.warmup + 1), 1)
        return self.learning_rate * warmup * (1 - (1 - self.final_factor) * (1 - remaining))

    def build_transformation(self) -> optax.GradientTransformation:
        """Returns the optimizer for a learning rate of 1."""
        if self.algorithm == "adam":
            update = optax.adamw(1.0, weight_decay=self.weight_decay)
        else:
            update = optax.contrib.muon(
                1.0,
                weight_decay=self.weight_decay,
                consistent_rms=_MUON_UPDATE_RMS,
                adam_b2=_MUON_ADAM_B2,
                muon_weight_dimension_numbers=_get_muon_dimensions,
            )
        return optax.chain(optax.clip_by_global_norm(self.max_gradient_norm or jnp.inf), update)
