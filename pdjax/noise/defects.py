"""Defective photosites, as they appear in a developed image."""

import jax
import jax.numpy as jnp

from pdjax.noise.sampling import ScalarSampler, sample_uniform_field
from pdjax.ops.filters import correlate_1d

_DENSITY_RANGE = (1e-4, 2e-3)  # For each channel.
_AMPLITUDE_RANGE = (0.15, 1)
_DEAD_FRACTION_RANGE, _DEAD_PROBABILITY = (0, 0.5), 0.4
_DEMOSAICED_PROBABILITY = 0.7


def add_defects(key: jax.Array, sampler: ScalarSampler, image: jax.Array) -> jax.Array:
    """Adds hot and dead points, each in one channel, to (H, W, 3).

    A point is one pixel, or has the footprint of bilinear demosaicing. It is never white: a white
    point is a star or a decimal point.
    """
    uniform = sample_uniform_field(key, image.shape)
    rank = uniform / sampler.sample_log_uniform(_DENSITY_RANGE)
    low, high = _AMPLITUDE_RANGE
    is_dead = uniform[::-1] < sampler.sample_or_zero(_DEAD_FRACTION_RANGE, _DEAD_PROBABILITY)
    points = jnp.where(is_dead, -image, low + (high - low) * rank) * (rank < 1)

    vertical, horizontal = (correlate_1d(points, (0.5, 0, 0.5), axis) for axis in (0, 1))
    red_blue = vertical + horizontal + correlate_1d(vertical, (0.5, 0, 0.5), 1)
    neighbours = jnp.where(jnp.arange(3) == 1, (vertical + horizontal) / 2, red_blue)
    is_demosaiced = sampler.sample_bernoulli(_DEMOSAICED_PROBABILITY)
    return (image + points + is_demosaiced * neighbours).clip(0, 1)
