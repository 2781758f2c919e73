"""Collections of images from which training crops are sampled."""

import abc
import functools
import itertools
import logging
import math
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

import cachetools
import numpy as np

from pdjax.data.pairs import Pair
from pdjax.errors import InputError
from pdjax.image_io.reading import read_colors, read_size
from pdjax.tiling.arrays import get_color_channels, to_float
from pdjax.utils.text import summarize_error

_LOG = logging.getLogger(__name__)
_CACHE_BYTES = 2**31
# An image occurs once in each epoch for every this many pixels, up to a limit.
_PIXELS_PER_REPEAT = 2**15
_MAX_REPEAT_COUNT = 128
_MAX_SIZE_WARNINGS = 10
ImageGenerator = Callable[[np.random.Generator, int], np.ndarray]


class _SmallImageError(InputError):
    """An image is smaller than a patch, as a large part of a data set can be."""


class Source(abc.ABC):
    """An infinite sequence of crops. Patches of `pixels_per_crop` in total are cut from each."""

    is_paired = False
    pixels_per_crop = 2**20

    @abc.abstractmethod
    def sample_crop(self, seed: int, index: int, rng: np.random.Generator, size: int) -> np.ndarray:
        """Returns float32 RGB of at most `size` x `size`. A pair is clean RGB, then noisy RGB."""


class GeneratedSource(Source):
    """Images from one of `generators`, chosen by their probabilities."""

    pixels_per_crop = 2**21  # Generating an image is slower than decoding one.

    def __init__(self, generators: dict[ImageGenerator, float]) -> None:
        self._generators, self._probabilities = list(generators), list(generators.values())

    def sample_crop(self, seed: int, index: int, rng: np.random.Generator, size: int) -> np.ndarray:
        choice = rng.choice(len(self._generators), p=self._probabilities)
        return self._generators[choice](rng, size)


def _to_rgb(pixels: np.ndarray) -> np.ndarray:
    return pixels.repeat(3, -1) if pixels.shape[-1] == 1 else pixels


def concatenate_pair(noisy: np.ndarray, clean: np.ndarray) -> np.ndarray:
    """Returns (H, W, 6): clean RGB, then noisy RGB."""
    if noisy.dtype != clean.dtype:
        noisy, clean = to_float(noisy), to_float(clean)
    return np.concatenate([_to_rgb(clean), _to_rgb(noisy)], -1)


class ImageDataset(Source):
    """Stored images, shuffled for each epoch and decoded on demand.

    An image that is unreadable or smaller than a patch is logged once and skipped.
    """

    def __init__(self, title: str, names: Sequence[object], patch_size: int) -> None:
        self._title, self._names, self._patch_size = title, names, patch_size
        self._skipped: dict[int, object] = {}
        self._small_counter = itertools.count(1)
        self._read_cached = cachetools.cached(
            cachetools.LRUCache(_CACHE_BYTES, lambda pixels: pixels.nbytes),
            condition=threading.Condition(),
        )(self._read_image)
        self._shuffle_cached = functools.lru_cache(2)(self._shuffle_epoch)
        indices = range(len(names))
        self._epoch_indices = np.repeat(indices, [*map(self._count_repeats, indices)])
        self._check_not_empty()

    def __len__(self) -> int:
        return len(self._names) - len(self._skipped)

    @abc.abstractmethod
    def _read_image(self, index: int) -> np.ndarray:
        """Returns (H, W, C), where C is 1, 3 or, for a pair, 6."""

    def _read_size(self, index: int) -> tuple[int, ...]:
        """Returns the height and the width, if they are known without decoding."""
        return self._patch_size, self._patch_size

    def _count_repeats(self, index: int) -> int:
        try:
            height, width = self._read_size(index)
            self._check_size(index, height, width)
        except InputError as error:
            self._skip_image(index, error)
            return 0
        return min(math.ceil(height * width / _PIXELS_PER_REPEAT), _MAX_REPEAT_COUNT)

    def _check_size(self, index: int, height: int, width: int) -> None:
        if min(height, width) < self._patch_size:
            raise _SmallImageError(
                f"{self._names[index]}: {width} x {height} is smaller than a patch of "
                f"{self._patch_size}"
            )

    def _skip_image(self, index: int, error: InputError) -> None:
        token = object()  # Of two threads that fail on one image, only the first logs it.
        if self._skipped.setdefault(index, token) is not token:
            return
        small_count = next(self._small_counter) if isinstance(error, _SmallImageError) else 0
        if small_count <= _MAX_SIZE_WARNINGS:
            _LOG.warning("skipping %s", error)
        elif small_count == _MAX_SIZE_WARNINGS + 1:
            _LOG.warning("skipping more small images of %s, which are not listed", self._title)

    def _check_not_empty(self) -> None:
        if not len(self):
            raise InputError(f"{self._title} contains no images that can be trained on")

    def _shuffle_epoch(self, seed: int, epoch: int) -> np.ndarray:
        return np.random.default_rng([seed, 2, epoch]).permutation(self._epoch_indices)

    def _read_usable_image(self, index: int, rng: np.random.Generator) -> np.ndarray:
        while True:
            try:
                if index not in self._skipped:
                    pixels = self._read_cached(index)
                    self._check_size(index, *pixels.shape[:2])
                    return pixels
            except InputError as error:
                self._skip_image(index, error)
            self._check_not_empty()
            index = int(rng.choice(self._epoch_indices))

    def sample_crop(self, seed: int, index: int, rng: np.random.Generator, size: int) -> np.ndarray:
        epoch, offset = divmod(index, len(self._epoch_indices))
        pixels = self._read_usable_image(int(self._shuffle_cached(seed, epoch)[offset]), rng)
        top, left = rng.integers(np.maximum(np.subtract(pixels.shape[:2], size), 0) + 1)
        return _to_rgb(to_float(pixels[top : top + size, left : left + size]))


class FileDataset(ImageDataset):
    """Clean image files."""

    def __init__(self, title: str, paths: Sequence[Path], patch_size: int) -> None:
        self._paths = paths
        super().__init__(title, paths, patch_size)

    def _read_size(self, index: int) -> tuple[int, ...]:
        return read_size(self._paths[index])

    def _read_image(self, index: int) -> np.ndarray:
        return read_colors(self._paths[index])


class PairDataset(ImageDataset):
    """Pairs of image files."""

    is_paired = True

    def __init__(self, title: str, pairs: Sequence[Pair], patch_size: int) -> None:
        self._pairs = pairs
        super().__init__(title, [pair.noisy for pair in pairs], patch_size)

    def _read_size(self, index: int) -> tuple[int, ...]:
        return read_size(self._pairs[index].noisy)

    def _read_image(self, index: int) -> np.ndarray:
        return concatenate_pair(*self._pairs[index].read())


class ArrayDataset(ImageDataset):
    """Images in memory: 1-tuples of a clean image, or (noisy, clean) tuples."""

    def __init__(self, items: Sequence[tuple[np.ndarray, ...]], patch_size: int) -> None:
        self._items, self.is_paired = items, len(items[0]) == 2
        super().__init__(
            "the list of arrays", [f"array {i}" for i in range(len(items))], patch_size
        )

    def _read_size(self, index: int) -> tuple[int, ...]:
        return self._items[index][0].shape[:2]

    def _read_image(self, index: int) -> np.ndarray:
        return concatenate_pair(*self._items[index]) if self.is_paired else self._items[index][0]


class TfdsDataset(ImageDataset):
    """The feature `hr` or `image` of the train split of a prepared tensorflow-datasets set."""

    def __init__(self, name: str, patch_size: int) -> None:
        import tensorflow_datasets as tfds

        try:
            builder = tfds.builder(name)
            is_prepared = builder.is_prepared()
            if is_prepared:  # Unlike tfds.data_source, this never downloads, and reads parquet.
                self._records = builder.as_data_source(split="train")
        except Exception as error:  # The exceptions of TFDS have no common base class.
            raise InputError(f"tfds:{name} cannot be opened: {summarize_error(error)}") from None
        if not is_prepared:
            raise InputError(
                f"tfds:{name} is not prepared; pdjax never downloads it, see tfds build"
            )
        names = [f"tfds:{name} record {index}" for index in range(len(self._records))]
        super().__init__(f"tfds:{name}", names, patch_size)

    def _read_image(self, index: int) -> np.ndarray:
        record = self._records[index]
        for feature in ("hr", "image"):
            if feature in record:
                return get_color_channels(np.atleast_3d(record[feature]))
        raise InputError(f"{self._names[index]}: it has no feature named hr or image")
