"""A model with validated settings, for whole images of any size, dtype and units."""

import functools
import math
import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from pdjax.errors import InputError
from pdjax.inference.function_denoiser import FunctionDenoiser
from pdjax.inference.profiles import (
    convert_profile,
    detect_unrelated_channels,
    estimate_shared_profile,
    sample_images,
)
from pdjax.inference.replication import detect_replication
from pdjax.inference.tile_functions import Strength
from pdjax.inference.tiled_pass import ProgressCallback, run_tiled_pass
from pdjax.inference.transparency import hide_transparent_pixels
from pdjax.models.base import Model, TileDenoiser
from pdjax.models.texture.model import TextureModel
from pdjax.models.texture.noise_profile import NoiseProfile
from pdjax.noise.synthetic import MAX_SIGMA
from pdjax.ops.validation import check_range, check_static_integer
from pdjax.ops.working_space import WorkingSpace
from pdjax.serialization.loading import ModelSource, resolve_model
from pdjax.tiling import arrays
from pdjax.tiling.host_image import HostImage
from pdjax.tiling.statistics import run_plan
from pdjax.tiling.tiles import WHOLE_IMAGE, Region
from pdjax.tiling.value_range import select_value_range

MAX_STRENGTH = 4


class Denoiser:
    """A model with validated settings. See `pdjax.denoise` for their meaning.

    `native_sigma_factor` multiplies `sigma` for an image that is in its own units.
    """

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
        independent_channels: bool = False,
        native_sigma_factor: float = 1,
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
        # The upper bound of sigma depends on the units of each image.
        check_range(self._options.get("sigma", 0), "sigma", 0, math.inf, scalar=True)
        self.model.check_options(**{k: 0 if k == "sigma" else v for k, v in self._options.items()})
        self._native_sigma_factor = native_sigma_factor
        self.independent_channels = bool(independent_channels)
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
    def has_known_noise(self) -> bool:
        """Whether the user has given the noise, which describes a developed image."""
        return bool(self._options.keys() & {"sigma", "impulse", "noise_profile"})

    @property
    def estimates_noise_profile(self) -> bool:
        """Whether denoising needs a noise profile, and none was supplied."""
        is_used = "noise_profile" in self.model.options and not self.is_disabled
        return is_used and "noise_profile" not in self._options

    def estimate_noise_profile(
        self, blocks: np.ndarray, space: WorkingSpace | None = None
    ) -> NoiseProfile:
        """Estimates the profile of a result of `sample_images`."""
        if not isinstance(self.model, TextureModel) or not self.model.net.estimator:
            raise InputError(f"{self.name} has no noise profile; photo and photo-large do")
        return estimate_shared_profile(self.model, blocks, space)

    def group_channels(
        self, count: int, sample: Callable[[], np.ndarray], space: WorkingSpace | None = None
    ) -> list[slice]:
        """Returns the groups of `count` channels that are denoised together: all, or each alone.

        `sample` returns a result of `sample_images`. It is called only if the pixels decide.
        """
        is_separate = self.independent_channels or (
            count == 3
            and self.estimates_noise_profile
            and isinstance(self.model, TextureModel)
            and self.model.separates_channels
            and detect_unrelated_channels(self.model, sample(), space)
        )
        return [slice(i, i + 1) for i in range(count)] if is_separate else [slice(0, count)]

    def __call__(self, image: ArrayLike) -> np.ndarray:
        result = arrays.validate_host_images(image, self.independent_channels).copy()
        for index in np.ndindex(result.shape[:-3]):
            colors, alpha = result[index], None
            if not self.independent_channels:
                colors, alpha = arrays.get_color_channels(colors), arrays.get_alpha(colors)
            sample = functools.partial(sample_images, [(colors, alpha)])
            for channels in self.group_channels(colors.shape[-1], sample):
                with hide_transparent_pixels(colors[..., channels], alpha) as is_hidden:
                    self.denoise_in_place(colors[..., channels], is_hidden=is_hidden)
        return result.reshape(np.shape(image))

    def _convert_options(
        self, noise_profile: NoiseProfile | None, image: HostImage
    ) -> dict[str, Any]:
        """Returns the model's options, in the units in which it reads `image`."""
        value_range = image.value_range
        options: dict[str, Any] = dict(self._options)
        if noise_profile:
            options["noise_profile"] = noise_profile
        if value_range and "noise_profile" in options:
            options["noise_profile"] = convert_profile(options["noise_profile"], value_range)
        if "sigma" in options:
            scale = value_range.scale if value_range else 1
            if value_range and not arrays.is_on_display_scale(image.pixels):
                options["sigma"] = options["sigma"] * self._native_sigma_factor
            options["sigma"] = options["sigma"] / scale
            if value_range and options["sigma"] > MAX_SIGMA:
                raise InputError(f"sigma must be at most {MAX_SIGMA * scale:.3g} for this image")
            self.model.check_options(sigma=options["sigma"])
        return options

    def denoise_in_place(
        self,
        colors: np.ndarray,
        space: WorkingSpace | None = None,
        region: Region = WHOLE_IMAGE,
        on_progress: ProgressCallback = lambda fraction: None,
        noise_profile: NoiseProfile | None = None,
        is_hidden: np.ndarray | None = None,
        mosaic_expert: int | None = None,
    ) -> bool:
        """Denoises the tiles of `colors`, (H, W, 1 or 3), that intersect `region`.

        Returns:
            False if the strength is 0 or the model found no noise, and nothing was changed.
        """
        is_gray = self.model.accepts_any_layout and arrays.is_gray(colors)
        value_range = select_value_range(colors, self.model.rescales_overshoot)
        pixels = colors[..., :1] if is_gray else colors
        image = HostImage(pixels, self._tile_size, space, is_hidden, value_range)
        self.model.check_channels(pixels.shape[-1])
        options = self._convert_options(noise_profile, image)
        if mosaic_expert is not None:
            options["expert"] = mosaic_expert
        elif self.model.reads_mosaics:
            raise InputError(f"{self.name} takes only the samples of a raw file", "model")
        if self.is_disabled:
            return False
        context = run_plan(self.model.plan_image(pixels.shape, **options), image)
        if context.is_identity:
            return False
        # Only after noise was found: reduced, a clean graphic such as a QR code resembles noise.
        is_blind = self.estimates_noise_profile and not noise_profile and mosaic_expert is None
        if is_blind and (replication := detect_replication(colors)):
            reduced = replication.reduce_image(colors)
            is_hidden = None if is_hidden is None else replication.reduce_image(is_hidden)
            if self.denoise_in_place(reduced, space, on_progress=on_progress, is_hidden=is_hidden):
                colors[...] = replication.enlarge_image(reduced)
                return True
        if value_range and value_range.offset and context.clipping is not None:
            context = context.replace(clipping=np.float32(0))  # Its minimum is no black level.
        strength = Strength(
            self._strength.clip(max=1) if self._strength.min() < 1 else None,
            self._strength.clip(min=1) if self._strength.max() > 1 else None,
        )
        run_tiled_pass(
            *(self.model, context, image, colors),
            region=region,
            strength=strength,
            ensemble=self._ensemble,
            on_progress=on_progress,
        )
        return True
