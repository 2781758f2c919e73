"""The self-ensemble: an average over the eight flips and rotations of a tile."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from pdjax.models.base import ImageContext

_FLIP_AXES = ((), (0,), (1,), (0, 1))


def average_over_symmetries(
    denoise: Callable[[jax.Array, Any], jax.Array], tile: jax.Array, context: ImageContext
) -> jax.Array:
    """Averages `denoise(tile, context)`, transforming the context's guide with the tile."""

    def average_over_flips(inputs: Any) -> jax.Array:
        flipped = jax.tree.map(lambda x: jnp.stack([jnp.flip(x, a) for a in _FLIP_AXES]), inputs)
        results = jax.lax.map(
            lambda pair: denoise(pair[0], context.replace(guide=pair[1])), flipped
        )
        return jnp.stack([*map(jnp.flip, results, _FLIP_AXES)]).mean(0)

    inputs = tile, context.guide
    transposed = jax.tree.map(lambda x: x.swapaxes(0, 1), inputs)
    return (average_over_flips(inputs) + average_over_flips(transposed).swapaxes(0, 1)) / 2
