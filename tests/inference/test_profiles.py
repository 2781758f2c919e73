import numpy as np
import pytest

from pdjax.inference.profiles import sample_images
from pdjax.ops.blocks import BLOCK_SIZE
from pdjax.tiling.block_sampling import MAX_BLOCK_COUNT


@pytest.mark.parametrize("image_count", [1, 3, 16])
def test_sample_is_bounded_and_draws_equally_from_each_image(image_count):
    shape = 40 * BLOCK_SIZE, 40 * BLOCK_SIZE, 1
    images = ((np.full(shape, index, np.uint8), None) for index in range(image_count))
    counts = np.bincount(sample_images(images, image_count)[:, 0, 0, 0])
    assert len(counts) == image_count and np.ptp(counts) <= 1
    assert MAX_BLOCK_COUNT // 2 < counts.sum() <= MAX_BLOCK_COUNT


def test_sample_of_a_stack_covers_every_column():
    image = np.broadcast_to(
        np.arange(32).repeat(BLOCK_SIZE)[:, None], (32 * BLOCK_SIZE, 32 * BLOCK_SIZE, 1)
    )
    assert len(np.unique(sample_images([(image, None)] * 16, 16))) == 32


def test_sample_of_more_images_than_blocks_is_bounded():
    images = [(np.zeros((BLOCK_SIZE, BLOCK_SIZE, 1), np.uint8), None)] * (MAX_BLOCK_COUNT + 1)
    assert 0 < len(sample_images(images, len(images))) <= MAX_BLOCK_COUNT
