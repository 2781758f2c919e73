"""The whole-image statistics that the basis method requests."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from pdjax.models.base import GUIDE_FACTOR
from pdjax.ops.filters import upsample_nearest
from pdjax.pixel_shuffle.histograms import compute_histogram_distances
from pdjax.pixel_shuffle.lag_ratios import MAX_STRIDE
from pdjax.pixel_shuffle.sub_images import merge_sub_images, split_sub_images
from pdjax.tiling.statistics import MapStatistic, Plan, SubImageStatistic


class NoiseMapStatistics(NamedTuple):
    """Of E's maps: the Gaussian `histogram`, (C, 10), and the `mean` and `maximum`, (2C,)."""

    histogram: Any
    mean: Any
    maximum: Any


class _NoiseMapSummary(SubImageStatistic):
    model: Any

    def measure_tile(self, tile: jax.Array, is_valid: jax.Array) -> tuple[Any, Any]:
        maps = self.model.estimate_noise(tile)
        histogram = self.model.compute_level_histogram(maps, is_valid)
        means = histogram, maps.mean((0, 1), where=is_valid)
        return means, maps.max((0, 1), initial=0, where=is_valid)


class NoiseMapGuide(MapStatistic):
    """The merged maps of the sub-images, each sampled every GUIDE_FACTOR pixels.

    In the sub-images, the halo of E spans `stride` times as many pixels of the image. With this
    guide, the tiles of the much more expensive R do not need that halo.
    """

    model: Any
    stride: int = struct.field(pytree_node=False)

    def compute_map(self, tile: jax.Array, side_input: jax.Array | None) -> jax.Array:
        maps = self.model.estimate_noise(split_sub_images(tile, self.stride))
        height, width = (length // GUIDE_FACTOR for length in tile.shape[:2])
        shape = height, width, maps.shape[-1]
        guide = merge_sub_images(maps[:, ::GUIDE_FACTOR, ::GUIDE_FACTOR], self.stride, shape)
        return upsample_nearest(guide, GUIDE_FACTOR)


def plan_stride(model: Any, channels: int) -> Plan[int]:
    """Applies the default stride rule."""
    return int((yield model.build_stride_statistic(channels)))


def plan_map_statistics(model: Any, stride: int) -> Plan[NoiseMapStatistics]:
    """Runs the estimator of `model` on all sub-images at `stride`."""
    estimator = model.net.estimator
    means, maximum = yield _NoiseMapSummary(
        model, stride=stride, halo=estimator.halo, size_multiple=estimator.size_multiple
    )
    return NoiseMapStatistics(means[0], means[1], maximum)


def plan_changing_factors(model: Any) -> Plan[tuple[list[NoiseMapStatistics], jax.Array]]:
    """Gives the statistics at strides 1 to MAX_STRIDE + 1, and r_s, (MAX_STRIDE,)."""
    statistics = []
    for stride in range(1, MAX_STRIDE + 2):
        statistics.append((yield from plan_map_statistics(model, stride)))
    return statistics, compute_histogram_distances(jnp.stack([s.histogram for s in statistics]))
