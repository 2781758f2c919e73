"""The block sample of `ops.blocks`, for host images."""

from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np

from pdjax.ops.blocks import BLOCK_SIZE, MAX_BLOCKS_PER_AXIS, select_block_indices
from pdjax.tiling.host_image import HostImage
from pdjax.tiling.tiles import WORKER_COUNT
from pdjax.utils.prefetch import prefetch_map

MAX_BLOCK_COUNT = MAX_BLOCKS_PER_AXIS**2
_CPU_BATCH_SIZE = 64
# Results are padded to one of these counts, so that few shapes are compiled.
_PADDED_COUNTS = (256, MAX_BLOCK_COUNT)

Tree = TypeVar("Tree")


def sample_stored_blocks(pixels: np.ndarray) -> np.ndarray:
    """Samples (H, W, C), giving (B, BLOCK_SIZE, BLOCK_SIZE, C) of the same dtype."""
    padding = [(0, max(BLOCK_SIZE - length, 0)) for length in pixels.shape[:2]]
    padded = np.pad(pixels, [*padding, (0, 0)], "reflect") if np.any(padding) else pixels
    rows, columns = (select_block_indices(length, np) for length in pixels.shape[:2])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (BLOCK_SIZE,) * 2, (0, 1))
    grid = np.moveaxis(windows[::BLOCK_SIZE, ::BLOCK_SIZE], 2, -1)
    return grid[np.ix_(rows, columns)].reshape(-1, *grid.shape[2:])


def replace_hidden_blocks(blocks: np.ndarray, is_hidden: np.ndarray) -> np.ndarray:
    """Copies `blocks`, replacing those with a hidden pixel by the others, if there are any."""
    indices = np.arange(len(blocks))
    if not (is_excluded := is_hidden.any((1, 2))).all():
        indices[is_excluded] = np.resize(indices[~is_excluded], is_excluded.sum())
    return blocks[indices]


def sample_blocks(image: HostImage) -> np.ndarray:
    """Samples the visible blocks, with the values that `image.read_window` gives."""
    blocks = sample_stored_blocks(image.pixels)
    if image.is_hidden is not None:
        is_hidden = sample_stored_blocks(image.is_hidden[..., None])[..., 0]
        blocks = replace_hidden_blocks(blocks, is_hidden)
    return image.convert_pixels(blocks)


def map_blocks(function: Callable[[np.ndarray], Tree], blocks: np.ndarray) -> Tree:
    """Applies a jitted `function` to `blocks` in batches of a fixed shape.

    Returns:
        The concatenated results, padded with NaN along the first axis.
    """
    count = len(blocks)
    padded_count = next(size for size in _PADDED_COUNTS if size >= count)
    batch_size = _CPU_BATCH_SIZE if jax.default_backend() == "cpu" else padded_count
    first, *rest = np.resize(blocks, (-(-count // batch_size), batch_size, *blocks.shape[1:]))

    def concatenate_and_pad(*parts: np.ndarray) -> np.ndarray:
        padded = np.full((padded_count, *parts[0].shape[1:]), np.nan, np.float32)
        padded[:count] = np.concatenate(parts)[:count]
        return padded

    first_result = function(first)  # Compiles before the threads start.
    results = prefetch_map(
        lambda batch: jax.device_get(function(batch)),
        rest,
        buffer_size=len(rest),
        worker_count=WORKER_COUNT,
    )
    return jax.tree.map(concatenate_and_pad, first_result, *results)
