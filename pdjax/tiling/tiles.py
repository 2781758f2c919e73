"""The tile loop."""

import itertools
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from pdjax.tiling.host_image import HostImage
from pdjax.tiling.intervals import TILE_SIZES, TileInterval, compute_tile_intervals, round_up
from pdjax.utils.cores import count_usable_cores
from pdjax.utils.prefetch import prefetch_map

Region = tuple[slice, slice]
WHOLE_IMAGE: Region = np.s_[:, :]
# CPU cores are used better by one tile each than by one tile together.
WORKER_COUNT = min(max(count_usable_cores(), 2), 4)
# At this size, the activations of a layer stay in a CPU's cache.
_CPU_TILE_SIZE = 384
_ACCELERATOR_TILE_SIZE = 1024
_MIN_TILE_TO_HALO_RATIO = 8
_BISECTED_LENGTHS = range(385, 513)
_MAX_BISECTED_HALO = 112
# Without it, each thread would compile the first tile's program.
_DISPATCH_LOCK = threading.Lock()


class Tile(NamedTuple):
    """A window of an image. Indexed by `valid_slice`, it corresponds to `image_slice`."""

    rows: TileInterval
    columns: TileInterval

    @property
    def valid_slice(self) -> Region:
        return self.rows.valid_slice, self.columns.valid_slice

    @property
    def image_slice(self) -> Region:
        return self.rows.image_slice, self.columns.image_slice

    def read(self, image: HostImage, factor: int = 1) -> np.ndarray:
        """Returns this window of `image`, which is downscaled by `factor`."""
        window = self.rows.start, self.columns.start, self.rows.size, self.columns.size
        return image.read_window(*(length // factor for length in window))


def _choose_tile_sizes(shape: tuple[int, ...], halo: int, size_multiple: int) -> tuple[int, int]:
    """Returns the default tile height and width for an image of this `shape`."""
    is_cpu = jax.default_backend() == "cpu"
    target = max(
        _CPU_TILE_SIZE if is_cpu else _ACCELERATOR_TILE_SIZE, _MIN_TILE_TO_HALO_RATIO * halo
    )
    size = min(TILE_SIZES, key=lambda size: abs(size - target))
    height, width = shape[:2]
    if not is_cpu or max(height, width) not in _BISECTED_LENGTHS or halo > _MAX_BISECTED_HALO:
        return size, size
    # Two tiles occupy two cores, with less overlap than four.
    whole = round_up(_BISECTED_LENGTHS[-1], size_multiple)
    half = round_up((whole + round_up(2 * halo, size_multiple)) // 2, 8)
    return (half, 2 * whole) if height >= width else (2 * whole, half)


def plan_tiles(
    image: HostImage, halo: int, size_multiple: int, region: Region = WHOLE_IMAGE, pad: bool = True
) -> list[Tile]:
    """Returns tiles of one shape, in row-major order, whose valid parts cover `region` once."""

    def select_intervals(length: int, part: slice, default_size: int) -> list[TileInterval]:
        start, stop, _ = part.indices(length)
        tile_size = image.tile_size or default_size
        return [
            interval
            for interval in compute_tile_intervals(length, tile_size, halo, size_multiple, pad)
            if interval.image_slice.start < stop and interval.image_slice.stop > start
        ]

    shape = image.pixels.shape
    intervals = map(select_intervals, shape, region, _choose_tile_sizes(shape, halo, size_multiple))
    return list(itertools.starmap(Tile, itertools.product(*intervals)))


def map_tiles(
    function: Callable[[np.ndarray, Tile, Any], Any], image: HostImage, tiles: list[Tile]
) -> Iterator[tuple[Tile, Any]]:
    """Applies a jitted function to tiles, concurrently on all local devices and cores.

    Args:
        function: takes a tile's stored pixels, the tile, and the device to run on.
        image: the image to read.
        tiles: from `plan_tiles`.

    Yields:
        Each tile with its result as NumPy arrays, in order.
    """

    def process_tile(job: tuple[Tile, Any]) -> tuple[Tile, Any]:
        tile, device = job
        pixels = jax.device_put(tile.read(image), device)
        with _DISPATCH_LOCK:
            result = function(pixels, tile, device)
        return tile, jax.device_get(result)

    jobs = zip(tiles, itertools.cycle(jax.local_devices()), strict=False)
    workers = max(WORKER_COUNT, jax.local_device_count())
    return prefetch_map(process_tile, jobs, buffer_size=workers, worker_count=workers)


def stitch_tiles(
    function: Callable[[Any], jax.Array],
    image: HostImage,
    halo: int,
    size_multiple: int,
    step: int = 1,
) -> np.ndarray:
    """Applies `function` to each tile, and joins every `step`-th row and column of the results."""
    rows: dict[int, list[np.ndarray]] = {}
    tiles = plan_tiles(image, halo, size_multiple)
    for tile, result in map_tiles(lambda pixels, *_: function(pixels), image, tiles):
        top, left = (part.start for part in tile.image_slice)
        part = result[tile.valid_slice][-top % step :: step, -left % step :: step]
        rows.setdefault(top, []).append(part.copy())
    return np.concatenate([np.concatenate(row, 1) for row in rows.values()])
