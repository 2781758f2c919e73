import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pdjax.tiling.host_image import HostImage
from pdjax.tiling.tiles import plan_tiles


@given(st.integers(1, 3000), st.integers(1, 900), st.integers(0, 70), st.sampled_from([1, 8, 24]))
@pytest.mark.parametrize("pad", [True, False])
def test_plan_tiles_covers_image_once_with_halo(pad, length, size, halo, multiple):
    image = HostImage(np.arange(length, dtype=np.float32).reshape(-1, 1, 1), size)
    tiles = plan_tiles(image, halo, multiple, pad=pad)
    assert pad or tiles[-1].rows.start + tiles[-1].rows.size == length
    np.testing.assert_array_equal(
        np.concatenate([t.read(image)[t.valid_slice] for t in tiles]), image.pixels
    )
    assert len({tile.read(image).shape for tile in tiles}) == 1
    assert all(tile.rows.valid_slice.start >= halo for tile in tiles[1:])
    assert all(tile.rows.start % multiple == 0 for tile in tiles)


@given(st.integers(1, 300), st.integers(1, 9))
def test_downscale_averages_cells(rows, columns):
    pixels = np.random.default_rng(0).integers(256, size=(4 * rows, 4 * columns, 3), dtype=np.uint8)
    expected = pixels.reshape(rows, 4, columns, 4, 3).mean((1, 3)) / 255
    np.testing.assert_allclose(HostImage(pixels).downscale(4), expected, atol=1e-6)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="accelerators use larger tiles")
@pytest.mark.parametrize("shape", [(512, 512), (321, 481), (481, 321)])
def test_plan_tiles_bisects_medium_image(shape):
    image = HostImage(np.zeros((*shape, 3), np.uint8))
    first, second = plan_tiles(image, 24, 8)
    assert first.read(image).shape == second.read(image).shape
    assert first.read(image).size < 0.75 * image.pixels.size
