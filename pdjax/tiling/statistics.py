"""The whole-image statistics that a model can request, computed in bounded memory.

A model's plan is a generator: it yields each statistic that it needs, and receives the value.
"""

import functools
import itertools
from collections.abc import Generator
from typing import Any, TypeVar

import jax
import numpy as np
from flax import struct

from pdjax.ops.blocks import BlockStatistic
from pdjax.ops.working_space import WorkingSpace
from pdjax.tiling.block_sampling import map_blocks, sample_blocks
from pdjax.tiling.host_image import HostImage, to_working_space
from pdjax.tiling.range_estimation import RangeStatistic
from pdjax.tiling.tiles import Tile, map_tiles, plan_tiles, stitch_tiles
from pdjax.utils.trace_cache import jit_with_trace_cache


class TileStatistic(struct.PyTreeNode, kw_only=True):
    """A statistic that reads every pixel, in tiles with this `halo` and `size_multiple`."""

    halo: int = struct.field(pytree_node=False)
    size_multiple: int = struct.field(pytree_node=False)


class MapStatistic(TileStatistic, kw_only=True):
    """A low-resolution map of the image.

    Attributes:
        input_factor: by which the image is downscaled first.
        output_step: the map keeps every this many rows and columns of `compute_map`.
        side_input: host channels at the downscaled resolution, which are tiled with the image.
    """

    input_factor: int = struct.field(pytree_node=False, default=1)
    output_step: int = struct.field(pytree_node=False, default=1)
    side_input: np.ndarray | None = None

    def compute_map(self, tile: jax.Array, side_input: jax.Array | None) -> jax.Array:
        """Maps a float tile, (H, W, C), to (H, W, F). It is pure."""
        raise NotImplementedError


class SubImageStatistic(TileStatistic, kw_only=True):
    """Means and maxima over all sub-images at `stride`."""

    stride: int = struct.field(pytree_node=False)

    def measure_tile(self, tile: jax.Array, is_valid: jax.Array) -> tuple[Any, Any]:
        """Returns a pytree of means and one of maxima, over the pixels `is_valid`. It is pure."""
        raise NotImplementedError


Statistic = RangeStatistic | BlockStatistic | MapStatistic | SubImageStatistic
Result = TypeVar("Result")
Plan = Generator[Statistic, Any, Result]


@jit_with_trace_cache()
def _describe_blocks(statistic: BlockStatistic, space: WorkingSpace | None, blocks: Any) -> Any:
    return statistic.describe_blocks(to_working_space(blocks, space))


@jit_with_trace_cache()
def _pool_descriptions(statistic: BlockStatistic, descriptions: Any) -> Any:
    pooled = statistic.pool_descriptions(jax.tree.map(lambda x: x[None], descriptions))
    return jax.tree.map(lambda x: x[0], pooled)


@jit_with_trace_cache("channel_count")
def _compute_map(
    statistic: MapStatistic, space: WorkingSpace | None, pixels: jax.Array, *, channel_count: int
) -> jax.Array:
    side_input = pixels[..., channel_count:] if pixels.shape[-1] > channel_count else None
    return statistic.compute_map(to_working_space(pixels[..., :channel_count], space), side_input)


@jax.jit
def _measure_tile(
    statistic: SubImageStatistic, space: WorkingSpace | None, pixels: Any, is_valid: jax.Array
) -> Any:
    return *statistic.measure_tile(to_working_space(pixels, space), is_valid), is_valid.sum()


def _compute_map_statistic(statistic: MapStatistic, image: HostImage) -> np.ndarray:
    compute = functools.partial(
        _compute_map,
        statistic.replace(side_input=None),
        image.space,
        channel_count=image.pixels.shape[-1],
    )
    if statistic.input_factor > 1:  # The map must not depend on the user's tile size.
        parts = image.downscale(statistic.input_factor), statistic.side_input
        image = HostImage(np.concatenate([part for part in parts if part is not None], -1))
    geometry = statistic.halo, statistic.size_multiple, statistic.output_step
    return stitch_tiles(compute, image, *geometry)


def _compute_sub_image_statistic(statistic: SubImageStatistic, image: HostImage) -> Any:
    def measure(pixels: np.ndarray, tile: Tile, device: Any) -> Any:
        is_valid = np.zeros((*pixels.shape[:2], 1), bool)
        is_valid[tile.valid_slice] = True
        return _measure_tile(statistic, image.space, pixels, is_valid)

    stride, results = statistic.stride, []
    for top, left in itertools.product(*(range(min(stride, n)) for n in image.pixels.shape[:2])):
        sub_image = image.get_sub_image(top, left, stride)
        tiles = plan_tiles(sub_image, statistic.halo, statistic.size_multiple)
        results += [result for _, result in map_tiles(measure, sub_image, tiles)]
    means, maxima, weights = zip(*results, strict=True)
    return (
        jax.tree.map(lambda *values: np.average(values, 0, weights), *means),
        jax.tree.map(lambda *values: np.max(values, 0), *maxima),
    )


def compute_statistic(
    statistic: Statistic, image: HostImage, blocks: np.ndarray | None = None
) -> Any:
    """Returns the value of `statistic` as NumPy arrays. `blocks` replace the image's sample."""
    if isinstance(statistic, MapStatistic):
        return _compute_map_statistic(statistic, image)
    if isinstance(statistic, SubImageStatistic):
        return _compute_sub_image_statistic(statistic, image)
    blocks = sample_blocks(image) if blocks is None else blocks
    if isinstance(statistic, RangeStatistic):
        return statistic.select_transform(blocks, image.space)
    descriptions = map_blocks(functools.partial(_describe_blocks, statistic, image.space), blocks)
    return jax.device_get(_pool_descriptions(statistic, descriptions))


def run_plan(plan: Plan[Result], image: HostImage, blocks: np.ndarray | None = None) -> Result:
    """Computes each statistic that `plan` yields, and returns what `plan` returns."""
    value = None
    try:
        while True:
            statistic = plan.send(value)
            if blocks is None and not isinstance(statistic, TileStatistic):
                blocks = sample_blocks(image)
            value = compute_statistic(statistic, image, blocks)
    except StopIteration as stop:
        return stop.value
