"""A user's JAX function, with the interface of tiled inference."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ClassVar

import jax
from flax import struct

from pdjax.models.base import ImageContext, TileDenoiser
from pdjax.ops.validation import check_static_integer
from pdjax.pixel_shuffle.refinement import call_user_denoiser
from pdjax.tiling.statistics import Plan

# Tile origins are multiples of this, which suits a network with up to five halvings.
_SIZE_MULTIPLE = 32


class FunctionDenoiser(TileDenoiser):
    """`function` is a `jax.tree_util.Partial` from (H, W, C) to (H, W, C)."""

    accepts_any_layout: ClassVar[bool] = False
    function: Callable[[jax.Array], jax.Array]
    halo: int = struct.field(pytree_node=False)

    @classmethod
    def wrap(cls, function: Callable[[jax.Array], jax.Array], halo: int) -> "FunctionDenoiser":
        """Wraps any callable, whose receptive field radius is at most `halo`."""
        check_static_integer(halo, "halo", minimum=0)
        if not isinstance(function, jax.tree_util.Partial):
            # Compiled programs are cached by identity, and an object's weights may have changed.
            is_stateless = inspect.isfunction(inspect.unwrap(function))
            function = jax.tree_util.Partial(
                function if is_stateless else functools.partial(function)
            )
        return cls(function=function, halo=int(halo))

    def plan_image(self, shape: tuple[int, ...], **options: Any) -> Plan[ImageContext]:
        yield from ()
        return ImageContext(halo=self.halo, size_multiple=_SIZE_MULTIPLE)

    def denoise_tile(self, tile: jax.Array, context: Any) -> jax.Array:
        return call_user_denoiser(self.function, tile)
