"""Conversion between an image's own RGB space and the sRGB-like space in which models run."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import ArrayLike

from pdjax.ops.color import mix_channels


def encode_srgb(linear: Any, array_module: Any = jnp) -> Any:
    """Applies the sRGB transfer function, extended linearly below 0."""
    power_segment = 1.055 * array_module.maximum(linear, 0.0031308) ** (1 / 2.4) - 0.055
    return array_module.where(linear > 0.0031308, power_segment, 12.92 * linear)


def decode_srgb(encoded: Any, array_module: Any = jnp) -> Any:
    """Inverts `encode_srgb`."""
    power_segment = ((array_module.maximum(encoded, 0.04045) + 0.055) / 1.055) ** 2.4
    return array_module.where(encoded > 0.04045, power_segment, encoded / 12.92)


def _apply_signed_power(x: jax.Array, exponent: ArrayLike) -> jax.Array:
    return jnp.sign(x) * jnp.abs(x) ** exponent


class WorkingSpace(struct.PyTreeNode):
    """An invertible change of transfer function and primaries.

    Attributes:
        gamma: the stored values are linear light to the power 1 / gamma; None means sRGB's curve.
        matrix: from the stored primaries to the working ones, in linear light. It preserves gray.
    """

    gamma: ArrayLike | None
    matrix: ArrayLike

    @jax.jit
    def apply(self, stored: jax.Array) -> jax.Array:
        """Converts stored values, (..., 1 or 3), to the working space."""
        gamma = self.gamma
        linear = decode_srgb(stored) if gamma is None else _apply_signed_power(stored, gamma)
        return encode_srgb(linear if stored.shape[-1] == 1 else mix_channels(linear, self.matrix))

    def invert(self, working: jax.Array) -> jax.Array:
        """Inverts `apply`."""
        linear, gamma = decode_srgb(working), self.gamma
        if working.shape[-1] > 1:
            linear = mix_channels(linear, jnp.linalg.inv(self.matrix))
        return encode_srgb(linear) if gamma is None else _apply_signed_power(linear, 1 / gamma)
