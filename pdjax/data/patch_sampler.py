"""An infinite sequence of training patches, in which patch n depends only on the seed and n.

Patches are cut from a window that slides along a shuffled sequence of crops. Only the window is
in memory, and each crop yields many patches. All expensive work is done on the crop, so that a
patch costs one copy.
"""

import threading
from collections.abc import Sequence
from typing import NamedTuple

import cachetools
import numpy as np

from pdjax.data.augmentation import Augmentation
from pdjax.data.datasets import Source
from pdjax.ops.color import LUMA_WEIGHTS

_MIN_CROP_SIZE = 256
_CROP_TO_PATCH_RATIO = 1.25
_MAX_PATCHES_PER_CROP = 128
# A window spans this many patches, unless one patch from each crop exceeds _WINDOW_PIXELS.
_WINDOW_PATCHES = 24_576
_WINDOW_PIXELS = 2**24
_VALIDATION_START = 2**48


class Patches(NamedTuple):
    """A batch of uint16 patches.

    Attributes:
        clean: (N, H, W, C).
        noisy: of the same shape, and valid where `is_paired`. None if no source has pairs.
        is_paired: (N,).
    """

    clean: np.ndarray
    noisy: np.ndarray | None
    is_paired: np.ndarray


class PatchSampler:
    """Samples patches from weighted sources. It is thread-safe."""

    def __init__(
        self,
        sources: Sequence[tuple[Source, float]],
        *,
        patch_size: int,
        channels: int,
        augmentation: Augmentation,
        seed: int,
    ) -> None:
        self._sources = [source for source, _ in sources]
        self._probabilities = np.array([probability for _, probability in sources])
        self._patch_size, self._channels = patch_size, channels
        self._augmentation, self._seed = augmentation, seed
        pixel_counts = np.array([source.pixels_per_crop for source in self._sources])
        self._patches_per_crop = (pixel_counts // patch_size**2).clip(1, _MAX_PATCHES_PER_CROP)
        self._window_sizes = np.minimum(
            _WINDOW_PATCHES // self._patches_per_crop, _WINDOW_PIXELS // patch_size**2 + 1
        ) * np.sqrt(self._probabilities)
        cache: cachetools.LRUCache = cachetools.LRUCache(1.5 * self._window_sizes.sum() + 16)
        self._get_crop = cachetools.cached(cache, condition=threading.Condition())(self._load_crop)

    def sample_batch(self, start: int, count: int) -> Patches:
        """Returns the patches with indices `start` to `start + count - 1`."""
        # Each value of Philox's counter gives four numbers, which are those of one patch.
        uniform = np.random.Generator(np.random.Philox(self._seed, start)).random((count, 4))
        sources = np.searchsorted(self._probabilities.cumsum()[:-1], uniform[:, 0])
        crops_per_patch = (self._probabilities / self._patches_per_crop)[sources]
        window_starts = (start + np.arange(count)) * crops_per_patch
        indices = (window_starts + uniform[:, 1] * self._window_sizes[sources]).astype(np.int64)
        patches, size = [], self._patch_size
        for source, index, (y, x) in zip(
            sources.tolist(), indices.tolist(), uniform[:, 2:].tolist(), strict=True
        ):
            crop = self._get_crop(source, index)
            top, left = int(y * (crop.shape[0] - size + 1)), int(x * (crop.shape[1] - size + 1))
            patches.append(crop[top : top + size, left : left + size])
        batch, channels = np.stack(patches), self._channels
        is_paired = np.array([source.is_paired for source in self._sources])
        noisy = batch[..., channels:] if is_paired.any() else None
        return Patches(batch[..., :channels], noisy, is_paired[sources])

    def sample_validation_batch(self, count: int) -> Patches:
        """Returns patches with indices that no run reaches."""
        return self.sample_batch(_VALIDATION_START, count)

    def _load_crop(self, source_index: int, index: int) -> np.ndarray:
        source, patch_size = self._sources[source_index], self._patch_size
        rng = np.random.default_rng([self._seed, 1, source_index, index])
        size = max(_MIN_CROP_SIZE, int(_CROP_TO_PATCH_RATIO * patch_size))
        if source.is_paired:
            crop = source.sample_crop(self._seed, index, rng, size)
        else:
            zoom = self._augmentation.sample_zoom(rng)
            crop = source.sample_crop(self._seed, index, rng, int(size / zoom))
            crop = self._augmentation.apply(rng, crop, max(zoom, patch_size / min(crop.shape[:2])))
            if any(other.is_paired for other in self._sources):
                crop = np.tile(crop, 2)
        if self._channels == 1:
            crop = crop.reshape(*crop.shape[:2], -1, 3) @ LUMA_WEIGHTS
        quantized = (crop.clip(0, 1) * 65535 + 0.5).astype(np.uint16)
        flipped = quantized[:, :: rng.choice([-1, 1])]
        return np.ascontiguousarray(np.rot90(flipped, int(rng.integers(4))))
