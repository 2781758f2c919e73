"""Tiled denoising of whole images of any size and dtype."""

import collections
import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from pdjax.errors import InputError
from pdjax.inference.ensemble import average_over_symmetries
from pdjax.inference.function_denoiser import FunctionDenoiser
from pdjax.models.base import GUIDE_FACTOR, ImageContext, Model, TileDenoiser
from pdjax.models.texture.estimation import estimate_host_noise
from pdjax.models.texture.model import TextureModel
from pdjax.models.texture.noise_profile import NoiseProfile
from pdjax.ops.strength import SHRINKAGE_HALO, scale_residual
from pdjax.ops.validation import check_range, check_static_integer
from pdjax.ops.working_space import WorkingSpace
from pdjax.serialization.loading import ModelSource, resolve_model
from pdjax.tiling import arrays
from pdjax.tiling.block_sampling import MAX_BLOCK_COUNT, sample_blocks
from pdjax.tiling.host_image import HostImage, to_unit_range
from pdjax.tiling.tiles import WHOLE_IMAGE, Region, Tile, map_tiles, plan_tiles
from pdjax.utils.trace_cache import jit_with_trace_cache

MAX_STRENGTH = 4
ColorsAndAlpha = tuple[np.ndarray, np.ndarray | None]
ProgressCallback = Callable[[float], object]
"""Receives the fraction of the image that each tile completes."""


@jit_with_trace_cache("ensemble", "output_dtype")
def _denoise_tile(
    model: TileDenoiser,
    context: ImageContext,
    pixels: jax.Array,
    space: WorkingSpace | None,
    attenuation: jax.Array | None,
    gain: jax.Array | None,
    *,
    ensemble: bool,
    output_dtype: np.dtype,
) -> jax.Array:
    """Maps a tile's stored pixels to its final pixels."""
    stored = to_unit_range(pixels)
    unclipped = stored if space is None else space.apply(stored)
    noisy = unclipped if space is None else unclipped.clip(0, 1)
    denoise = model.denoise_tile
    if gain is not None:
        denoise = functools.partial(model.denoise_tile_with_gain, gain=gain)
    clean = (
        average_over_symmetries(denoise, noisy, context) if ensemble else denoise(noisy, context)
    )
    if gain is not None:
        clean = clean.clip(0, 1)
    if attenuation is not None:
        clean = scale_residual(noisy, clean, attenuation)
    if space is not None:
        clean = space.invert(unclipped + clean - noisy)
    if output_dtype.kind == "u":
        return jnp.round(clean.clip(0, 1) * arrays.get_full_scale(output_dtype)).astype(
            output_dtype
        )
    return clean


@contextlib.contextmanager
def hide_transparent_pixels(
    colors: np.ndarray, alpha: np.ndarray | None
) -> Iterator[np.ndarray | None]:
    """Temporarily replaces the colours where `alpha`, (H, W), is 0 by a constant.

    Yields:
        The mask of those pixels, or None if there are none.
    """
    if alpha is None or alpha.all() or not alpha.any():
        yield None
        return
    is_hidden = alpha == 0
    hidden_colors = colors[is_hidden]
    colors[is_hidden] = colors.mean(where=~is_hidden[..., None], dtype=np.float64)
    try:
        yield is_hidden
    finally:
        colors[is_hidden] = hidden_colors


def _sample_visible_blocks(colors: np.ndarray, alpha: np.ndarray | None) -> np.ndarray:
    arrays.check_overshoot(colors)
    colors = colors if alpha is None else colors.copy()  # The user's array may be read-only.
    with hide_transparent_pixels(colors, alpha) as is_hidden:
        return sample_blocks(HostImage(colors, is_hidden=is_hidden))


class Denoiser:
    """A model with validated settings. See `pdjax.denoise` for their meaning."""

    def __init__(
        self,
        model: ModelSource | Callable[[jax.Array], jax.Array] = "photo",
        *,
        strength: float = 1.0,
        luma: float | None = None,
        chroma: float | None = None,
        ensemble: bool = False,
        tile: int | None = None,
        halo: int | None = None,
        **options: Any,
    ) -> None:
        self.model: TileDenoiser
        is_named = isinstance(model, (str, os.PathLike))
        self.name = f"the model {model}" if is_named else "this model"
        if callable(model) and not isinstance(model, Model):
            if halo is None:
                raise InputError("a function needs halo, the radius of its receptive field")
            self.model = FunctionDenoiser.wrap(model, halo)
        else:
            self.model = resolve_model(model)
            options["halo"] = halo
        self._options = {name: value for name, value in options.items() if value is not None}
        for name in sorted(self._options.keys() - set(self.model.options)):
            accepted = ", ".join(self.model.options) or "none"
            raise InputError(f"{self.name} does not use the option {name}; it uses {accepted}")
        self.model.check_options(**self._options)
        if tile is not None:
            check_static_integer(tile, "tile")
        for name, value in (("strength", strength), ("luma", luma), ("chroma", chroma)):
            if value is not None:
                check_range(value, name, 0, MAX_STRENGTH, scalar=True)
        self._strength = np.array([strength if s is None else s for s in (luma, chroma)], "f")
        self._ensemble, self._tile_size = bool(ensemble), tile

    @property
    def is_disabled(self) -> bool:
        """Whether the strength is 0."""
        return not self._strength.any()

    @property
    def estimates_noise_profile(self) -> bool:
        """Whether the model uses a noise profile, and none was supplied."""
        return "noise_profile" in self.model.options and "noise_profile" not in self._options

    def estimate_noise_profile(
        self, images: Iterable[ColorsAndAlpha], space: WorkingSpace | None = None
    ) -> NoiseProfile:
        """Estimates one profile from the visible pixels of all `images`."""
        if not isinstance(self.model, TextureModel) or not self.model.net.estimator:
            raise InputError(f"{self.name} has no noise profile; photo and photo-large do")
        blocks = np.concatenate([_sample_visible_blocks(*image) for image in images])
        if arrays.is_gray(blocks.reshape(len(blocks), -1, blocks.shape[-1])):
            blocks = blocks[..., :1]
        self.model.check_channels(blocks.shape[-1])
        return estimate_host_noise(
            self.model, blocks[:: -(-len(blocks) // MAX_BLOCK_COUNT)], space
        )[0]

    def __call__(self, image: ArrayLike) -> np.ndarray:
        result = arrays.validate_host_images(image).copy()
        for index in np.ndindex(result.shape[:-3]):
            pixels = result[index]
            colors = arrays.get_color_channels(pixels)
            with hide_transparent_pixels(colors, arrays.get_alpha(pixels)) as is_hidden:
                self.denoise_in_place(colors, is_hidden=is_hidden)
        return result.reshape(np.shape(image))

    def denoise_in_place(
        self,
        colors: np.ndarray,
        space: WorkingSpace | None = None,
        region: Region = WHOLE_IMAGE,
        on_progress: ProgressCallback = lambda fraction: None,
        noise_profile: NoiseProfile | None = None,
        is_hidden: np.ndarray | None = None,
    ) -> bool:
        """Denoises the tiles of `colors`, (H, W, 1 or 3), that intersect `region`.

        Returns:
            False if the strength is 0 or the model found no noise, and nothing was changed.
        """
        arrays.check_overshoot(colors)
        is_gray = self.model.accepts_any_layout and arrays.is_gray(colors)
        image = HostImage(colors[..., :1] if is_gray else colors, self._tile_size, space, is_hidden)
        self.model.check_channels(image.pixels.shape[-1])
        if self.is_disabled:
            return False
        options = self._options | (
            {} if noise_profile is None else {"noise_profile": noise_profile}
        )
        context = self.model.compute_image_context(image, **options)
        if context.is_identity:
            return False
        # A result is held back until no later tile's halo can need the pixels that it replaces.
        pending: collections.deque[tuple[Tile, np.ndarray]] = collections.deque()

        def store_results_above(row: int) -> None:
            while pending and pending[0][0].rows.image_slice.stop <= row:
                tile, pixels = pending.popleft()
                colors[tile.image_slice] = pixels[tile.valid_slice]

        for tile, pixels in self._denoise_tiles(image, context, region):
            store_results_above(tile.rows.start)
            pending.append((tile, pixels))
            on_progress(colors[tile.image_slice].size / colors[region].size)
        store_results_above(len(colors))
        return True

    def _denoise_tiles(
        self, image: HostImage, context: ImageContext, region: Region
    ) -> Iterator[tuple[Tile, np.ndarray]]:
        attenuation = self._strength.clip(max=1) if self._strength.min() < 1 else None
        gain = self._strength.clip(min=1) if self._strength.max() > 1 else None
        dtype = image.pixels.dtype.newbyteorder("=")
        shared = self.model, context.replace(guide=None)
        copy_to_device = functools.cache(lambda device: jax.device_put(shared, device))

        def denoise_tile(pixels: Any, tile: Tile, device: Any) -> jax.Array:
            model, tile_context = copy_to_device(device)
            guide = jax.tree.map(lambda x: tile.read(HostImage(x), GUIDE_FACTOR), context.guide)
            tile_context = tile_context.replace(guide=guide)
            arguments = model, tile_context, pixels, image.space, attenuation, gain
            return _denoise_tile(*arguments, ensemble=self._ensemble, output_dtype=dtype)

        halo = context.halo + SHRINKAGE_HALO * (gain is not None)
        tiles = plan_tiles(
            image, halo, context.size_multiple, region, self.model.accepts_any_layout
        )
        return map_tiles(denoise_tile, image, tiles)
