"""Corrupt files and metadata are processed or rejected, and never raise another exception."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pdjax.image_io.plain_text import is_image_free
from tests.image_io.builders import encode_image, encode_tiff, make_pixels
from tests.image_io.fuzzing import insert_metadata, process_file
from tests.image_io.test_preservation import RESOURCES, build_exif, build_xmp

PIXELS = make_pixels(4, 4, 3)
METADATA = build_exif(), build_xmp(), RESOURCES
FILES = {
    **{
        format: encode_image(PIXELS, format, exif=b"Exif\0\0" + build_exif()[:514], dpi=(72, 72))
        for format in ("JPEG", "PNG", "WEBP")
    },
    "TIFF": encode_tiff(PIXELS, extratags=[(34377, "B", 40, RESOURCES[:40])]),
    "OME": encode_tiff(make_pixels(2, 4, 4), ome=True),
}


def mutate(content, seed):
    rng, mutated = np.random.default_rng(seed), np.frombuffer(content, np.uint8).copy()
    count = rng.integers(1, 6)
    mutated[rng.integers(min(len(mutated), 900), size=count)] = rng.integers(256, size=count)
    return mutated.tobytes()


@pytest.mark.parametrize("name", FILES)
def test_mutated_file_is_processed_or_rejected(name, tmp_path):
    assert process_file(FILES[name], tmp_path)
    for seed in range(25):
        process_file(mutate(FILES[name], seed), tmp_path)


@pytest.mark.parametrize("kind", range(len(METADATA)))
def test_mutated_metadata_never_makes_a_file_unreadable(kind, tmp_path):
    for seed in range(25):
        assert process_file(insert_metadata(kind, mutate(METADATA[kind], seed)), tmp_path)


@given(st.integers(0, 2**32), st.integers(200, 5000))
def test_random_bytes_are_never_image_free(seed, size):
    data = np.random.default_rng(seed).bytes(size)
    assert not any(map(is_image_free, (data, data.hex().encode())))


def test_caption_is_image_free():
    caption = "Ein Café in 東京, see https://example.org/a/b?c=d. " * 20
    assert is_image_free(caption.encode()) and is_image_free("A title. ".encode("utf-16") * 30)
