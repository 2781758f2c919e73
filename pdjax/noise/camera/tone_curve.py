"""The camera's transfer function."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from pdjax.noise.sampling import ScalarSampler

_STANDARD_PROBABILITY = 0.6
_STANDARD_GAMMA_RANGE = (2.2, 2.45)
_STANDARD_TOE_RANGE = (0.045, 0.1)
_GAMMA_RANGE = (2.0, 2.6)
_NEUTRAL_TOE_RANGE = (0.015, 0.08)
_CONTRAST_TOE_RANGE = (0.04, 0.5)
_SHOULDER_RANGE, _SHOULDER_PROBABILITY = (0, 1.5), 0.6


class ToneCurve:
    """A gamma curve with a toe, which compresses the shadows, and a shoulder.

    A neutral curve is steep in the shadows, so strong noise darkens them. Most neutral curves are
    standard ones, like sRGB's and BT.709's: they have no shoulder, and are linear below a knee.
    """

    def __init__(self, sampler: ScalarSampler, is_neutral: jax.Array) -> None:
        is_standard = is_neutral & sampler.sample_bernoulli(_STANDARD_PROBABILITY)
        uniform = sampler.sample_uniform
        self.gamma = jnp.where(is_standard, uniform(_STANDARD_GAMMA_RANGE), uniform(_GAMMA_RANGE))
        toe = jnp.where(
            is_neutral, uniform(_NEUTRAL_TOE_RANGE), sampler.sample_log_uniform(_CONTRAST_TOE_RANGE)
        )
        self.toe = jnp.where(is_standard, uniform(_STANDARD_TOE_RANGE), toe)
        shoulder = sampler.sample_or_zero(_SHOULDER_RANGE, _SHOULDER_PROBABILITY)
        self.shoulder = shoulder * ~is_standard
        self.knee = self.toe / (self.gamma - 1) * is_standard
        self.slope = self.knee / self._apply_gamma(self.knee)
        self.black = self._apply_gamma(0) * ~is_standard

    def _apply_gamma(self, x: ArrayLike) -> jax.Array:
        return ((x + self.toe) / (1 + self.toe)) ** self.gamma

    def to_linear(self, encoded: jax.Array) -> jax.Array:
        """Converts display values in [0, 1] to linear light."""
        x = encoded / (1 + self.shoulder * (1 - encoded))
        light = jnp.where(x < self.knee, x / (self.slope + 1e-9), self._apply_gamma(x))
        return (light - self.black) / (1 - self.black)

    def to_display(self, linear: jax.Array) -> jax.Array:
        """Inverts `to_linear`, clipping to [0, 1]."""
        light = linear.clip(0, 1) * (1 - self.black) + self.black
        # The power function has an infinite derivative at 0.
        power = jnp.maximum(light, 1e-12) ** (1 / self.gamma) * (1 + self.toe) - self.toe
        x = jnp.where(light * self.slope < self.knee, light * self.slope, power)
        return x * (1 + self.shoulder) / (1 + self.shoulder * x)
