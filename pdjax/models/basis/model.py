"""Inference with the basis method."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.typing import ArrayLike

from pdjax.errors import InputError
from pdjax.models.base import GUIDE_FACTOR, ImageContext, Model, Network
from pdjax.models.basis import impulse_gate
from pdjax.models.basis.network import BasisNet
from pdjax.models.basis.statistics import (
    compute_map_guide,
    compute_map_statistics,
    select_image_stride,
)
from pdjax.noise.synthetic import MAX_RATIO, MAX_SIGMA, noise_maps
from pdjax.ops.filters import upsample_nearest
from pdjax.ops.sharding import map_batch_shards
from pdjax.ops.validation import (
    check_broadcastable,
    check_choice,
    check_range,
    check_sigma,
    check_static_integer,
)
from pdjax.pixel_shuffle.refinement import Variant, refine_at_stride
from pdjax.pixel_shuffle.stride import compute_level_histogram, compute_smooth_level_histogram
from pdjax.pixel_shuffle.sub_images import split_sub_images
from pdjax.tiling.host_image import HostImage

_MAX_TILED_STRIDE = 8


class BasisContext(ImageContext):
    """`flat_maps` are those of Eq. 6, and `known_maps` are the user's levels: (2C,) each."""

    stride: int = struct.field(pytree_node=False)
    variant: Variant = struct.field(pytree_node=False)
    blend: ArrayLike | None
    flat_maps: ArrayLike | None
    known_maps: np.ndarray | None


@jax.jit
def _estimate_maps(image: jax.Array, model: Model) -> jax.Array:
    maps = model.apply_network(model.to_batch(image), method="estimate_maps")
    return model.from_batch(maps.clip(0, 1), image, group_count=2)


@jax.jit
def _denoise(image: jax.Array, model: Model, maps: jax.Array | None) -> jax.Array:
    maps = _estimate_maps(image, model) if maps is None else maps
    maps = jnp.broadcast_to(maps, (*image.shape[:-1], 2 * image.shape[-1]))
    noise = model.apply_network(model.to_batch(image), model.to_batch(maps, group_count=2))
    return model.subtract_noise(image, noise)


class BasisModel(Model):
    network_class: ClassVar[type[Network]] = BasisNet

    @property
    def options(self) -> tuple[str, ...]:
        return ("stride", "blend", "variant", "sigma", "impulse")

    @property
    def stride_2_threshold(self) -> float:
        return self.net.stride_2_threshold

    def __call__(
        self,
        noisy: ArrayLike,
        maps: ArrayLike | None = None,
        *,
        sigma: ArrayLike | None = None,
        impulse: ArrayLike | None = None,
    ) -> jax.Array:
        """Runs one pass, which is blind unless `maps`, `sigma` or `impulse` is given.

        Args:
            noisy: (..., H, W, C), in [0, 1].
            maps: noise maps that broadcast to (..., H, W, 2C), with a last axis of 2C.
            sigma: the Gaussian standard deviation, up to 75 / 255; it broadcasts to `noisy`.
            impulse: the impulse ratio, likewise. If only one level is given, the other is 0.

        Returns:
            An array of the shape and dtype of `noisy`.
        """
        image = self.validate_input(noisy)
        if sigma is not None or impulse is not None:
            if maps is not None:
                raise InputError("pass either maps, or sigma and impulse")
            sigma, impulse = (0.0 if level is None else level for level in (sigma, impulse))
            check_sigma(sigma, MAX_SIGMA)
            check_range(impulse, "impulse", 0, self.net.max_ratio)
            ratio = jnp.asarray(impulse) * (MAX_RATIO / self.net.max_ratio)
            maps = noise_maps(image, sigma=sigma, ratio=ratio)
        elif maps is not None:
            shape, actual_shape = (*image.shape[:-1], 2 * image.shape[-1]), jnp.asarray(maps).shape
            if actual_shape[-1:] != shape[-1:]:
                raise InputError(
                    f"maps must have a last axis of {shape[-1]}, not the shape {actual_shape}; "
                    "for a noise level, use the keyword, as in sigma=25 / 255"
                )
            check_broadcastable(maps, "maps", shape)
            check_range(maps, "maps", 0, 1, "; see pdjax.noise_maps")
            maps = jnp.asarray(maps)
        return map_batch_shards(_denoise, image, self, maps)

    def estimate_noise(self, noisy: ArrayLike) -> jax.Array:
        """Is `pdjax.estimate_noise` for this model."""
        return map_batch_shards(_estimate_maps, self.validate_input(noisy), self)

    def compute_level_histogram(self, maps: jax.Array, where: ArrayLike = True) -> jax.Array:
        """Returns the histograms of Eq. 5, (..., C, 10), of E's `maps` at the pixels `where`."""
        if not self.net.smooth_histogram:
            return compute_level_histogram(maps, jnp.asarray(where))
        step = self.net.estimator.output_cell_size
        cells = (x[..., ::step, ::step, :] for x in (maps, jnp.atleast_3d(where)))
        return compute_smooth_level_histogram(*cells)

    def compute_flat_maps(self, max_maps: ArrayLike) -> jax.Array:
        """Returns the maps of Eq. 6's smoother pass, from the maximum of E's maps, (..., 2C)."""
        sigma, ratio = jnp.split(jnp.asarray(max_maps), 2, -1)
        return jnp.concatenate([jnp.minimum(self.net.flat_sigma_gain * sigma, 1), ratio], -1)

    def check_options(self, **options: Any) -> None:
        if options.get("stride", "auto") != "auto":
            check_static_integer(options["stride"], "stride")
            check_range(options["stride"], "stride", 1, _MAX_TILED_STRIDE)
        check_choice(options.get("variant", "full"), "variant", Variant)
        check_range(options.get("blend", 0), "blend", 0, 1, scalar=True)
        check_sigma(options.get("sigma", 0), MAX_SIGMA, scalar=True)
        check_range(options.get("impulse", 0), "impulse", 0, self.net.max_ratio, scalar=True)

    def compute_image_context(self, image: HostImage, **options: Any) -> BasisContext:
        net, blend = self.net, options.get("blend") or None
        stride = options.get("stride", "auto")
        stride = select_image_stride(self, image) if stride == "auto" else int(stride)
        known_maps = flat_maps = None
        if options.keys() & {"sigma", "impulse"}:
            levels = options.get("sigma", 0) / MAX_SIGMA, options.get("impulse", 0) / net.max_ratio
            known_maps = np.repeat(levels, image.pixels.shape[-1]).astype(np.float32)
            flat_maps = self.compute_flat_maps(known_maps) if blend else None
        elif blend:
            flat_maps = self.compute_flat_maps(compute_map_statistics(self, image, stride).maximum)
        gate_multiple = impulse_gate.SIZE_MULTIPLE if net.gate_width else 1
        multiple = math.lcm(net.backbone.size_multiple, net.estimator.size_multiple, gate_multiple)
        is_constant_on_guide_cells = net.estimator.output_cell_size % GUIDE_FACTOR == 0
        needs_guide = is_constant_on_guide_cells and stride > 1 and known_maps is None
        return BasisContext(
            # The receptive field of both passes is larger, but adds far less than an 8-bit level.
            halo=max(stride * net.denoiser_halo, net.denoiser_halo + net.estimator.halo),
            size_multiple=stride * multiple,
            guide=compute_map_guide(self, image, stride, stride * multiple)
            if needs_guide
            else None,
            stride=stride,
            variant=options.get("variant", "full"),
            blend=None if blend is None else np.float32(blend),
            flat_maps=flat_maps,
            known_maps=known_maps,
        )

    def denoise_tile(self, tile: jax.Array, context: BasisContext) -> jax.Array:
        def denoise(image: jax.Array, maps: Any = context.known_maps) -> jax.Array:
            return _denoise(image, self, maps)

        maps = context.guide
        if maps is not None:
            maps = upsample_nearest(split_sub_images(maps, context.stride), GUIDE_FACTOR)
        return refine_at_stride(
            denoise, tile, context.stride, context.blend, context.variant, context.flat_maps, maps
        )
