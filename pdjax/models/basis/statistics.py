"""Whole-image statistics for the basis method, in bounded memory."""

import functools
import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pdjax.models.base import GUIDE_FACTOR
from pdjax.ops.filters import upsample_nearest
from pdjax.ops.working_space import WorkingSpace
from pdjax.pixel_shuffle import lag_ratios
from pdjax.pixel_shuffle.stride import (
    MAX_STRIDE,
    compute_histogram_distances,
)
from pdjax.pixel_shuffle.sub_images import merge_sub_images, split_sub_images
from pdjax.tiling.block_sampling import map_blocks, sample_blocks
from pdjax.tiling.host_image import HostImage, to_working_space
from pdjax.tiling.tiles import Tile, map_tiles, plan_tiles, stitch_tiles


class NoiseMapStatistics(NamedTuple):
    """Of E's maps: the Gaussian `histogram`, (C, 10), and the `mean` and `maximum`, (2C,)."""

    histogram: Any
    mean: Any
    maximum: Any


@jax.jit
def _measure_blocks(blocks: jax.Array, space: WorkingSpace | None) -> jax.Array:
    return lag_ratios.compute_second_differences(to_working_space(blocks, space), MAX_STRIDE)


def select_image_stride(model: Any, image: HostImage) -> int:
    """Applies the default stride rule to a whole image."""
    measure = functools.partial(_measure_blocks, space=image.space)
    magnitudes = map_blocks(measure, sample_blocks(image))
    return int(lag_ratios.select_stride_from_differences(magnitudes, model.stride_2_threshold))


@jax.jit
def _measure_tile(
    model: Any, pixels: jax.Array, space: WorkingSpace | None, is_valid: jax.Array
) -> tuple[NoiseMapStatistics, jax.Array]:
    maps = model.estimate_noise(to_working_space(pixels, space))
    statistics = NoiseMapStatistics(
        model.compute_level_histogram(maps, is_valid),
        maps.mean((0, 1), where=is_valid),
        maps.max((0, 1), initial=0, where=is_valid),
    )
    return statistics, is_valid.sum()


def compute_map_statistics(model: Any, image: HostImage, stride: int) -> NoiseMapStatistics:
    """Runs the estimator of `model` on all sub-images of `image` at `stride`."""

    def measure(pixels: np.ndarray, tile: Tile, device: Any) -> Any:
        is_valid = np.zeros((*pixels.shape[:2], 1), bool)
        is_valid[tile.valid_slice] = True
        return _measure_tile(model, pixels, image.space, is_valid)

    estimator, results = model.net.estimator, []
    for top, left in itertools.product(*(range(min(stride, n)) for n in image.pixels.shape[:2])):
        sub_image = image.get_sub_image(top, left, stride)
        tiles = plan_tiles(sub_image, estimator.halo, estimator.size_multiple)
        results += [result for _, result in map_tiles(measure, sub_image, tiles)]
    statistics, weights = zip(*results, strict=True)
    histograms, means, maxima = zip(*statistics, strict=True)
    return NoiseMapStatistics(
        np.average(histograms, 0, weights), np.average(means, 0, weights), np.max(maxima, 0)
    )


def compute_stride_statistics(
    model: Any, image: HostImage
) -> tuple[list[NoiseMapStatistics], jax.Array]:
    """Returns the statistics at strides 1 to MAX_STRIDE + 1, and r_s, (MAX_STRIDE,)."""
    statistics = [compute_map_statistics(model, image, s) for s in range(1, MAX_STRIDE + 2)]
    return statistics, compute_histogram_distances(jnp.stack([s.histogram for s in statistics]))


@jax.jit(static_argnums=3)
def _estimate_guide_tile(
    model: Any, pixels: jax.Array, space: WorkingSpace | None, stride: int
) -> jax.Array:
    maps = model.estimate_noise(split_sub_images(to_working_space(pixels, space), stride))
    height, width = (length // GUIDE_FACTOR for length in pixels.shape[:2])
    shape = height, width, maps.shape[-1]
    guide = merge_sub_images(maps[:, ::GUIDE_FACTOR, ::GUIDE_FACTOR], stride, shape)
    return upsample_nearest(guide, GUIDE_FACTOR)


def compute_map_guide(model: Any, image: HostImage, stride: int, size_multiple: int) -> np.ndarray:
    """Returns the merged maps of the sub-images, each sampled every GUIDE_FACTOR pixels.

    In the sub-images, the halo of E spans `stride` times as many pixels of the image. With this
    guide, the tiles of the much more expensive R do not need that halo.
    """
    return stitch_tiles(
        lambda pixels: _estimate_guide_tile(model, pixels, image.space, stride),
        image,
        stride * model.net.estimator.halo,
        size_multiple,
        GUIDE_FACTOR,
    )
