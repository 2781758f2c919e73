"""A sensor's mosaic as the input of a network, for any colour filter array (CFA).

A mosaic is two arrays (H, W, C): `signal`, from 0 at the black level to 1 at the white level, and
`mask`, which is 1 where a channel was measured. C is 1 for a monochrome sensor, and otherwise 3.
"""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import ArrayLike

from pdjax.ops.color import sum_channels
from pdjax.ops.filters import correlate_1d, filter_separable
from pdjax.ops.fusion import materialize

# In standard deviations: from 0 to the black level, and from the brightest value to 1.
_PEDESTAL, _HEADROOM = 6, 3
_NEAR_TAPS, _WIDE_TAPS = (1, 2, 1), (1, 2, 3, 2, 1)
# The fraction of a photosite's own detail that the colours which it lacks receive.
_DETAIL_GAIN = 0.55
# A hot photosite exceeds the others of its colour by this many standard deviations, and by this
# multiple of the mean deviation of its four neighbours. A lens spreads a star over those.
_HOT_SIGMAS, _HOT_RATIO = 5, 8
# And by this multiple of the standard deviation of its colour around it, which protects texture.
_HOT_TEXTURE_RATIO = 8
DEMOSAIC_HALO = 5
"""The radius of `remove_hot_photosites` and `demosaic` in sequence."""


class VarianceStabilizer(struct.PyTreeNode):
    """An invertible map to [0, 1], after which the noise is equal at every brightness.

    It is the generalised Anscombe transform above the black level, and linear below.

    Attributes:
        shot_variance, read_variance: the variance is `shot_variance * signal + read_variance`.
        white_balance: a factor for each channel, which makes the scene roughly neutral.
        peak: the largest balanced value, in standard deviations.
    """

    shot_variance: ArrayLike
    read_variance: ArrayLike
    white_balance: ArrayLike = 1.0
    peak: ArrayLike = 1.0

    @property
    def _scale(self) -> ArrayLike:
        return self.peak + (_PEDESTAL + _HEADROOM) * jnp.max(self.white_balance)

    @property
    def _offset(self) -> ArrayLike:
        return _PEDESTAL * jnp.max(self.white_balance)

    def to_sigmas(self, signal: Any, array_module: Any = jnp) -> Any:
        """Returns the distance from the black level, in standard deviations."""
        variance = self.shot_variance * array_module.maximum(signal, 0) + self.read_variance
        return 2 * signal / (array_module.sqrt(variance) + array_module.sqrt(self.read_variance))

    def apply(self, signal: jax.Array) -> jax.Array:
        """Maps (..., C) to the values that a network reads."""
        return (self.to_sigmas(signal) * self.white_balance + self._offset) / self._scale

    def invert(self, stabilized: jax.Array) -> jax.Array:
        """Inverts `apply`."""
        sigmas = (stabilized * self._scale - self._offset) / self.white_balance
        slope = jnp.sqrt(self.read_variance) + self.shot_variance * jnp.maximum(sigmas, 0) / 4
        return sigmas * slope


def _sum_neighbours(values: jax.Array) -> jax.Array:
    """Returns the weighted sum over 5 x 5 photosites, without the central one."""
    values = materialize(values)
    return filter_separable(values, _WIDE_TAPS, "reflect") - max(_WIDE_TAPS) ** 2 * values


def _compute_neighbour_means(values: jax.Array, mask: jax.Array) -> jax.Array:
    return materialize(_sum_neighbours(values * mask) / jnp.maximum(_sum_neighbours(mask), 1e-3))


def _merge_channels(values: jax.Array, mask: jax.Array) -> jax.Array:
    """Averages the measured channels of each photosite, giving (H, W, 1)."""
    return materialize(sum_channels(values * mask) / sum_channels(mask))


def remove_hot_photosites(
    signal: jax.Array, mask: jax.Array, stabilizer: VarianceStabilizer
) -> jax.Array:
    """Replaces each photosite that is hot, or far below black, by the mean of its colour.

    `signal` may have one channel, which holds each photosite's own colour. So has the result.
    """
    means, mean_squares = (_compute_neighbour_means(x, mask) for x in (signal, signal**2))
    if signal.shape[-1] == 1:
        means, mean_squares = (_merge_channels(x, mask) for x in (means, mean_squares))
        mask = jnp.ones_like(signal)
    excess, sigmas = signal - means, stabilizer.to_sigmas(signal)
    deviation = _merge_channels(jnp.abs(excess), mask)
    neighbours = sum(correlate_1d(deviation, (0.25, 0, 0.25), a, "reflect") for a in (-3, -2))
    is_hot = (sigmas - stabilizer.to_sigmas(means) > _HOT_SIGMAS) & (
        excess > _HOT_RATIO * neighbours
    )
    is_hot &= excess**2 > _HOT_TEXTURE_RATIO**2 * (mean_squares - means**2)
    is_dead = (sigmas < -_PEDESTAL) & (-excess > 2 * neighbours)
    return materialize(jnp.where((is_hot | is_dead) & (mask > 0), means, signal))


def demosaic(values: jax.Array, mask: jax.Array) -> jax.Array:
    """Interpolates the missing channels linearly, and keeps the measured values."""
    means = _compute_neighbour_means(values, mask)
    total, weight = (filter_separable(x, _NEAR_TAPS, "reflect") for x in (values * mask, mask))
    interpolated = jnp.where(weight > 0, total / jnp.maximum(weight, 1), means)
    detail = _merge_channels(values - means, mask)
    return materialize(jnp.where(mask > 0, values, interpolated + _DETAIL_GAIN * detail))
