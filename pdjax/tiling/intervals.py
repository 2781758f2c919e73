"""The division of one image axis into overlapping tiles of equal size."""

import itertools
import math
from typing import NamedTuple

# Lengths are rounded up to one of these, so that few shapes are compiled.
TILE_SIZES = (32, 64, 128, 192, 288, 384, 512, 704, 1024)
# An axis stays undivided if it exceeds the tile size by less than this factor...
_MAX_UNDIVIDED_RATIO = 1.4
# ...and dividing it would multiply the work by more than this one.
_MAX_OVERHEAD = 1.25


class TileInterval(NamedTuple):
    """A tile covers `size` pixels from `start`, and is valid for the pixels `image_slice`."""

    start: int
    size: int
    image_slice: slice

    @property
    def valid_slice(self) -> slice:
        """`image_slice`, relative to the tile."""
        return slice(self.image_slice.start - self.start, self.image_slice.stop - self.start)


def round_up(value: int, multiple: int) -> int:
    """Returns the smallest multiple of `multiple` that is at least `value`."""
    return -(-value // multiple) * multiple


def compute_tile_intervals(
    length: int, tile_size: int, halo: int, size_multiple: int, pad: bool = True
) -> list[TileInterval]:
    """Covers an axis with tiles of equal size.

    The padded length depends on `length` alone, and the last tile ends with it. A network
    therefore sees the same borders at every tile size.

    Args:
        length: of the axis.
        tile_size: the approximate size of a tile, including its halo.
        halo: the minimum distance from a valid pixel to an interior tile border.
        size_multiple: divides the start and the size of each tile.
        pad: if false, the last tile ends with the axis; `size_multiple` divides only starts.

    Returns:
        Intervals whose `image_slice`s partition the axis.
    """
    padded = round_up(next((size for size in TILE_SIZES if size >= length), length), size_multiple)
    remainder = 0 if pad else length % size_multiple
    padded = padded if pad else length - remainder
    overlap = round_up(2 * halo, size_multiple)
    max_size = round_up(max(tile_size, 3 * halo, overlap + 1), size_multiple)
    undivided = [TileInterval(0, padded + remainder, slice(0, length))]
    if max_size >= padded:
        return undivided

    def count_tiles(size: int) -> int:
        return math.ceil((padded - overlap) / (size - overlap))

    # A smaller size that needs no more tiles wastes less on the overlap of the last one.
    count = count_tiles(max_size)
    smaller = [round_up(size, size_multiple) for size in TILE_SIZES if overlap < size < max_size]
    size = min([max_size] + [size for size in smaller if count_tiles(size) == count])
    is_small = length <= TILE_SIZES[-1] and padded < _MAX_UNDIVIDED_RATIO * tile_size
    if is_small and count * size > _MAX_OVERHEAD * padded:
        return undivided
    starts = [min(i * (size - overlap), padded - size) for i in range(count)]
    cuts = [0, *(min(start + overlap // 2, length) for start in starts[1:]), length]
    return [
        TileInterval(start, size + remainder, slice(low, high))
        for start, (low, high) in zip(starts, itertools.pairwise(cuts), strict=True)
        if high > low
    ]
