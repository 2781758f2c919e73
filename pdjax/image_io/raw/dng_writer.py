"""DNG output: tiles of lossless JPEG, and no preview."""

import functools
import itertools
from typing import BinaryIO

import imagecodecs
import numpy as np

from pdjax.image_io import ifd
from pdjax.image_io.raw.raw_image import RawImage
from pdjax.utils.cores import count_usable_cores
from pdjax.utils.prefetch import prefetch_map

_MAX_TILE_SIZE, _TILE_SIZE_MULTIPLE = 256, 16
_CFA, _LINEAR_RAW, _LOSSLESS_JPEG = 32803, 34892, 7


def _encode_tile(size: int, samples: np.ndarray) -> bytes:
    padding = [(0, size - length) for length in samples.shape[:2]]
    tile = np.pad(samples, [*padding, (0, 0)])
    if tile.shape[-1] == 1:  # With two components, each photosite is predicted from its colour.
        tile = tile.reshape(size, -1, 2)
    settings = {"colorspace": "unknown", "outcolorspace": "unknown", "bitspersample": 16}
    return bytes(imagecodecs.jpeg8_encode(tile, lossless=True, predictor=1, **settings))  # type: ignore[arg-type]


def write_dng(raw: RawImage, file: BinaryIO) -> None:
    """Writes the samples and the tags of `raw`. A maker note keeps its offset."""
    (height, width, sample_count), layout = raw.samples.shape, raw.layout
    writer = ifd.DirectoryWriter(file, layout, ifd.find_maker_note(raw.directory))
    # LibRaw misreads a tile that is wider than the image.
    size = min(max(width // _TILE_SIZE_MULTIPLE, 1) * _TILE_SIZE_MULTIPLE, _MAX_TILE_SIZE)
    tiles = (
        raw.samples[top : top + size, left : left + size]
        for top, left in itertools.product(*(range(0, n, size) for n in (height, width)))
    )
    worker_count = min(count_usable_cores(), 4)
    encoded = prefetch_map(
        functools.partial(_encode_tile, size), tiles, buffer_size=16, worker_count=worker_count
    )
    offsets, sizes = zip(*((writer.append_data(data), len(data)) for data in encoded), strict=True)
    encoding = {
        254: (ifd.LONG, 0),
        256: (ifd.LONG, width),
        257: (ifd.LONG, height),
        258: (ifd.SHORT, *[16] * sample_count),
        259: (ifd.SHORT, _LOSSLESS_JPEG),
        262: (ifd.SHORT, _LINEAR_RAW if raw.pattern is None else _CFA),
        277: (ifd.SHORT, sample_count),
        284: (ifd.SHORT, 1),
        322: (ifd.LONG, size),
        323: (ifd.LONG, size),
        324: (ifd.LONG, *offsets),
        325: (ifd.LONG, *sizes),
    }
    writer.append_directory(
        raw.directory | {code: layout.pack_entry(*values) for code, values in encoding.items()}
    )
