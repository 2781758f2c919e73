"""The samples of a raw file, with their description."""

import dataclasses
from typing import Any

import numpy as np

from pdjax.image_io import ifd
from pdjax.image_io.raw import tags

Region = tuple[slice, slice]


@dataclasses.dataclass
class RawImage:
    """One raw image.

    Attributes:
        libraw: the open `rawpy.RawPy`, whose own buffer `samples` is a view of.
        content: the file. LibRaw keeps a pointer into it, from which it reads the preview, but
            rawpy releases its own reference after decoding.
        samples: uint16, (H, W, 1) for a mosaic or a monochrome sensor and (H, W, 3) for linear
            data. It includes any masked border that `directory` describes.
        visible: the part of `samples` that is exposed, and at which `pattern` starts.
        pattern: the colour of each photosite in one period, from 0 for red to 2 for blue. It is
            None if there is no colour filter array.
        black_level: (rows, columns, samples), for one period.
        white_level: the value at which the sensor clips.
        neutral: the sensor's response to white, (3,), where green is 1.
        directory: DNG tags, without those of the encoding.
        layout: of `directory`.
        is_dng: whether the source is a DNG.
        is_regular: whether `pattern` describes the samples. Otherwise only LibRaw can use them.
        dropped_features: the names of what no output will have.
    """

    libraw: Any
    content: bytes
    samples: np.ndarray
    visible: Region
    pattern: np.ndarray | None
    black_level: np.ndarray
    white_level: int
    neutral: np.ndarray
    directory: ifd.Directory
    layout: ifd.Layout
    is_dng: bool
    is_regular: bool = True
    dropped_features: list[str] = dataclasses.field(default_factory=list)

    def get_numbers(self, code: int) -> list[float]:
        """Returns the values of a numeric tag, or none if it is absent."""
        return self.layout.unpack_numbers(self.directory.get(code))

    @property
    def active_origin(self) -> tuple[int, int]:
        """The top and the left of DNG's active area, in `samples`."""
        top, left, *_ = *map(int, self.get_numbers(tags.ACTIVE_AREA)), 0, 0
        return top, left

    @property
    def default_crop(self) -> Region:
        """The part of `samples` that an editor shows."""
        origin, size = (self.get_numbers(code)[::-1] for code in (tags.CROP_ORIGIN, tags.CROP_SIZE))
        if len(origin) != 2 or len(size) != 2:
            return self.visible
        starts = np.rint(np.add(origin, self.active_origin)).astype(int)
        rows, columns = (
            slice(max(start, part.start), min(start + round(length), part.stop))
            for start, length, part in zip(starts.tolist(), size, self.visible, strict=True)
        )
        is_empty = rows.start >= rows.stop or columns.start >= columns.stop
        return self.visible if is_empty else (rows, columns)
