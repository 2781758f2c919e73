"""One pass of a model over the tiles of an image, whose results replace its pixels."""

import collections
import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np

from pdjax.inference.tile_functions import Strength, denoise_stored_tile, finish_stored_tile
from pdjax.models.base import GUIDE_FACTOR, ImageContext, TileDenoiser
from pdjax.ops.local_means import CELL_HALO, CELL_SIZE, round_with_dither
from pdjax.ops.strength import SHRINKAGE_HALO
from pdjax.tiling.host_image import HostImage
from pdjax.tiling.intervals import round_up
from pdjax.tiling.tiles import Region, Tile, map_tiles, plan_tiles

TileResults = Iterator[tuple[Tile, Any]]
ProgressCallback = Callable[[float], object]
"""Receives the fraction of the image that each tile completes."""


def _delay_results(
    results: Iterable[tuple[Tile, Any]], get_row: Callable[[Tile], int]
) -> TileResults:
    """Yields a result once its valid rows end above `get_row` of a later tile, or at the end."""
    pending: collections.deque[tuple[Tile, Any]] = collections.deque()
    for tile, result in results:
        while pending and pending[0][0].rows.image_slice.stop <= get_row(tile):
            yield pending.popleft()
        pending.append((tile, result))
    yield from pending


def _to_cell_slices(region: Region, offset: int = 0) -> Any:
    return tuple(
        slice(s.start // CELL_SIZE + offset, -(-s.stop // CELL_SIZE) + offset) for s in region
    )


def restore_tile_means(
    results: TileResults, shape: tuple[int, ...], finish: Callable[[Tile, Any, np.ndarray], Any]
) -> TileResults:
    """Calls `finish` on each tile as soon as the cells around it are known.

    Args:
        results: each tile with a value, and with its result of `describe_cells`.
        shape: of the image, (H, W, C).
        finish: takes the tile, its value, and its cells for `compute_mean_correction`.
    """
    rows, columns = (-(-length // CELL_SIZE) + 2 * CELL_HALO for length in shape[:2])
    grid = np.zeros((rows, columns, 3 * shape[-1]), np.float32)

    def store_cells() -> TileResults:
        for tile, (value, cells) in results:
            valid_cells = cells[_to_cell_slices(tile.valid_slice)]
            grid[_to_cell_slices(tile.image_slice, CELL_HALO)] = valid_cells
            yield tile, value

    for tile, value in _delay_results(
        store_cells(), lambda later: later.rows.image_slice.start - CELL_HALO * CELL_SIZE
    ):
        top, left = (axis.start // CELL_SIZE for axis in tile)
        height, width = (axis.size // CELL_SIZE + 2 * CELL_HALO for axis in tile)
        window = grid[top : top + height, left : left + width]
        padding = (0, height - window.shape[0]), (0, width - window.shape[1]), (0, 0)
        yield tile, finish(tile, value, np.pad(window, padding))


def expand_region(region: Region, margin: int) -> Region:
    """Adds `margin` pixels on each side."""
    rows, columns = (
        slice(max((part.start or 0) - margin, 0), part.stop and part.stop + margin)
        for part in region
    )
    return rows, columns


def _compute_tiles(
    model: TileDenoiser,
    context: ImageContext,
    image: HostImage,
    region: Region,
    strength: Strength,
    ensemble: bool,
) -> TileResults:
    """Yields each tile's pixels, of the dtype that `image.read_window` gives."""
    shared, clipping = (model, context.replace(guide=None)), context.clipping
    copy_to_device = functools.cache(lambda device: jax.device_put(shared, device))

    def denoise_tile(pixels: Any, tile: Tile, device: Any) -> Any:
        local_model, tile_context = copy_to_device(device)
        guide = jax.tree.map(lambda x: tile.read(HostImage(x), GUIDE_FACTOR), context.guide)
        arguments = local_model, tile_context.replace(guide=guide), pixels, image.space, strength
        return denoise_stored_tile(
            *arguments, ensemble=ensemble, conserves_means=clipping is not None
        )

    halo = context.halo + SHRINKAGE_HALO * (strength.amplification is not None)
    multiple = context.size_multiple
    if clipping is not None:
        halo, multiple = round_up(halo, CELL_SIZE), math.lcm(multiple, CELL_SIZE)
        region = expand_region(region, CELL_HALO * CELL_SIZE)
    tiles = plan_tiles(image, halo, multiple, region, model.accepts_any_layout)
    results = map_tiles(denoise_tile, image, tiles)
    if clipping is None:
        return results
    dtype = image.read_window(0, 0, 1, 1).dtype

    def finish_tile(tile: Tile, clean: np.ndarray, cells: np.ndarray) -> np.ndarray:
        return np.asarray(finish_stored_tile(clean, cells, clipping, output_dtype=dtype))

    return restore_tile_means(results, image.pixels.shape, finish_tile)


def _convert_to_stored(image: HostImage, region: Region, clean: np.ndarray) -> np.ndarray:
    """Subtracts the residual in the image's own units, which keeps all bits of unchanged values."""
    if not image.value_range:
        return clean
    stored = image.pixels[region]
    residual = (image.value_range.normalize(stored) - clean).astype(np.float64)
    result = stored - residual * image.value_range.scale
    return round_with_dither(result, stored.dtype) if stored.dtype.kind in "iu" else result


def run_tiled_pass(
    model: TileDenoiser,
    context: ImageContext,
    image: HostImage,
    output: np.ndarray,
    *,
    region: Region,
    strength: Strength,
    ensemble: bool,
    on_progress: ProgressCallback,
) -> None:
    """Writes the tiles that intersect `region` to `output`, which may contain `image.pixels`."""

    def report_progress(results: TileResults) -> TileResults:
        for tile, pixels in results:
            on_progress(output[tile.image_slice].size / output[region].size)
            yield tile, pixels

    results = report_progress(_compute_tiles(model, context, image, region, strength, ensemble))
    # A result is held back until no later tile's halo can need the pixels that it replaces.
    for tile, pixels in _delay_results(results, lambda later: later.rows.start):
        output[tile.image_slice] = _convert_to_stored(
            image, tile.image_slice, pixels[tile.valid_slice]
        )
