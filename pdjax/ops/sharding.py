"""Support for batches that are sharded over explicit mesh axes."""

from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec


def map_batch_shards(function: Callable[..., Any], images: jax.Array, *arguments: Any) -> Any:
    """Calls `function(images, *arguments)`, on each device's shard if the sharding is explicit.

    Explicit axes, as `jax.make_mesh` creates them, require an output sharding for each reshape
    and gather. Images are independent, so `shard_map` avoids that and all communication.

    Args:
        function: treats the images independently, and returns arrays with their leading axes.
            Its compiled program is cached by its identity.
        images: (..., H, W, C).
        arguments: an array with the leading axes of `images` is sharded like it. Any other array
            or pytree is replicated.

    Returns:
        The result of `function`, sharded like the leading axes of `images`.
    """
    sharding = jax.typeof(images).sharding
    if not any(sharding.spec):
        return function(images, *arguments)
    return _map_shards(function, images, *arguments)


@jax.jit(static_argnums=0)
def _map_shards(function: Callable[..., Any], images: jax.Array, *arguments: Any) -> Any:
    sharding, inputs = jax.typeof(images).sharding, (images, *arguments)
    batch_spec = PartitionSpec(*tuple(sharding.spec)[:-3])

    def get_spec(argument: Any) -> PartitionSpec:
        is_batched = isinstance(argument, jax.Array) and argument.shape[:-3] == images.shape[:-3]
        return batch_spec if is_batched else PartitionSpec()

    def reshard_argument(argument: Any) -> Any:
        return jax.sharding.reshard(argument, NamedSharding(sharding.mesh, get_spec(argument)))

    with jax.sharding.use_abstract_mesh(sharding.mesh):
        in_specs = tuple(map(get_spec, inputs))
        mapped = jax.shard_map(function, in_specs=in_specs, out_specs=batch_spec)
        return mapped(*map(reshard_argument, inputs))
