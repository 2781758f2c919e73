"""A bounded, evenly spaced sample of small blocks, for whole-image statistics."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from pdjax.ops.filters import pad_to_multiple, split_cells

BLOCK_SIZE = 32
MAX_BLOCKS_PER_AXIS = 40


def select_block_indices(length: int, array_module: Any = jnp) -> Any:
    """Returns the indices of at most MAX_BLOCKS_PER_AXIS blocks along an axis of `length`."""
    total = jax.core.max_dim(length // BLOCK_SIZE, 1)
    count = jax.core.min_dim(total, MAX_BLOCKS_PER_AXIS)
    gap_count = jax.core.max_dim(count - 1, 1)
    return (2 * array_module.arange(count) * (total - 1) + gap_count) // (2 * gap_count)


def extract_blocks(images: jax.Array) -> jax.Array:
    """Samples (N, H, W, C), giving (N, B, BLOCK_SIZE, BLOCK_SIZE, C)."""
    rows, columns = map(select_block_indices, images.shape[1:3])
    cells = split_cells(pad_to_multiple(images, BLOCK_SIZE), BLOCK_SIZE).swapaxes(2, 3)
    if (rows.shape[0], columns.shape[0]) != cells.shape[1:3]:
        cells = cells[:, rows][:, :, columns]
    return cells.reshape(images.shape[0], -1, *cells.shape[3:])


class BlockStatistic(struct.PyTreeNode):
    """A whole-image value that is pooled from a sample of blocks.

    Both stages are pure, and return arrays or dicts of arrays. `compute_for_batch` runs them on
    traced images, and `tiling.statistics` on a host image of any size.
    """

    def describe_blocks(self, blocks: jax.Array) -> Any:
        """Maps each of `blocks`, (..., BLOCK_SIZE, BLOCK_SIZE, C), independently."""
        raise NotImplementedError

    def pool_descriptions(self, descriptions: Any) -> Any:
        """Reduces arrays (N, B, ...) to (N, ...). Blocks that only pad B are NaN."""
        raise NotImplementedError

    def compute_for_batch(self, images: jax.Array) -> Any:
        """Returns the statistic of each of `images`, (N, H, W, C)."""
        return self.pool_descriptions(self.describe_blocks(extract_blocks(images)))
