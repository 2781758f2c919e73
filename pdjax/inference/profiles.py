"""Estimates that several images share: the noise profile, and whether channels are colours."""

from collections.abc import Iterable

import numpy as np

from pdjax.inference.transparency import hide_transparent_pixels
from pdjax.models.texture.model import TextureModel
from pdjax.models.texture.noise_profile import NoiseProfile
from pdjax.models.texture.statistics import plan_noise_estimate
from pdjax.ops.working_space import WorkingSpace
from pdjax.tiling import arrays
from pdjax.tiling.block_sampling import MAX_BLOCK_COUNT, replace_hidden_blocks, sample_stored_blocks
from pdjax.tiling.host_image import HostImage
from pdjax.tiling.statistics import run_plan
from pdjax.tiling.value_range import ValueRange, select_value_range

ColorsAndAlpha = tuple[np.ndarray, np.ndarray | None]


def convert_profile(profile: NoiseProfile, value_range: ValueRange) -> NoiseProfile:
    """Returns the profile of the values that `value_range` normalises."""
    return profile.replace(range_transform=value_range.convert_transform(profile.range_transform))


def _sample_visible_blocks(colors: np.ndarray, alpha: np.ndarray | None) -> np.ndarray:
    blocks = sample_stored_blocks(colors)
    opacity = None if alpha is None else sample_stored_blocks(alpha[..., None])[..., 0]
    with hide_transparent_pixels(blocks, opacity) as is_hidden:
        return blocks if is_hidden is None else replace_hidden_blocks(blocks, is_hidden)


def sample_images(images: Iterable[ColorsAndAlpha], image_count: int = 1) -> np.ndarray:
    """Returns blocks, (B, H, W, C), from the visible pixels of at most `image_count` `images`."""
    max_block_count = max(MAX_BLOCK_COUNT // image_count, 1)

    def sample_image(index: int, image: ColorsAndAlpha) -> np.ndarray:
        blocks = _sample_visible_blocks(*image)
        step = -(-len(blocks) // max_block_count)
        # The offset makes successive images contribute different columns of the grid.
        return blocks[index % step :: step].copy()

    blocks = np.concatenate([sample_image(*item) for item in enumerate(images)])
    return blocks[:: -(-len(blocks) // MAX_BLOCK_COUNT)]


def _convert_blocks(
    model: TextureModel, blocks: np.ndarray, space: WorkingSpace | None
) -> tuple[HostImage, np.ndarray]:
    """Returns the arguments of `run_plan` for a result of `sample_images`."""
    rows = blocks.reshape(len(blocks), -1, blocks.shape[-1])
    blocks = blocks[..., :1] if arrays.is_gray(rows) else blocks
    model.check_channels(blocks.shape[-1])
    value_range = select_value_range(rows, model.rescales_overshoot)
    image = HostImage(rows, space=space, value_range=value_range)
    return image, image.convert_pixels(blocks)


def estimate_shared_profile(
    model: TextureModel, blocks: np.ndarray, space: WorkingSpace | None
) -> NoiseProfile:
    """Estimates the profile of a result of `sample_images`, in its own units."""
    image, blocks = _convert_blocks(model, blocks, space)
    profile, _ = run_plan(plan_noise_estimate(model), image, blocks)
    return convert_profile(profile, image.value_range.invert()) if image.value_range else profile


def detect_unrelated_channels(
    model: TextureModel, blocks: np.ndarray, space: WorkingSpace | None
) -> bool:
    """Returns whether a result of `sample_images` is of three unrelated measurements."""
    image, blocks = _convert_blocks(model, blocks, space)
    return blocks.shape[-1] == 3 and run_plan(model.plan_channel_separation(), image, blocks)
