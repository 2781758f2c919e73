"""Inference with the basis method."""

import math
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.typing import ArrayLike

from pdjax.errors import InputError
from pdjax.models.base import GUIDE_FACTOR, ImageContext, Model
from pdjax.models.basis import impulse_gate
from pdjax.models.basis.calibration import BasisCalibration
from pdjax.models.basis.network import BasisNet
from pdjax.models.basis.objective import BasisObjective
from pdjax.models.basis.residual_limits import limit_residual
from pdjax.models.basis.statistics import NoiseMapGuide, plan_map_statistics, plan_stride
from pdjax.models.configs import Calibration, Network, Objective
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
from pdjax.pixel_shuffle.histograms import compute_level_histogram, compute_smooth_level_histogram
from pdjax.pixel_shuffle.lag_ratios import StrideStatistic
from pdjax.pixel_shuffle.refinement import Variant, refine_at_stride
from pdjax.pixel_shuffle.sub_images import split_sub_images
from pdjax.tiling.statistics import Plan

_MAX_TILED_STRIDE = 8


class BasisContext(ImageContext):
    """`max_maps` are the maximum of Eq. 6, and `known_maps` are the user's levels: (2C,) each."""

    stride: int = struct.field(pytree_node=False)
    variant: Variant = struct.field(pytree_node=False)
    blend: ArrayLike | None
    max_maps: ArrayLike | None
    known_maps: np.ndarray | None


@jax.jit
def _estimate_maps(image: jax.Array, model: Model) -> jax.Array:
    batch, rule = model.to_batch(image), model.calibration.outlier_rule
    maps = model.apply_network(batch, method="estimate_maps")
    if rule:
        maps = rule.mark_cells(batch, maps, model.net.estimator.output_cell_size)
    return model.from_batch(maps.clip(0, 1), image, group_count=2)


@jax.jit(static_argnames="is_known")
def _denoise(image: jax.Array, model: Model, maps: Any, is_known: bool = False) -> jax.Array:
    """Runs R. `is_known` means that `maps` are the user's, and not derived from E."""

    def denoise_mapped(mapped: jax.Array, scale: Any) -> jax.Array:
        if maps is None:
            full_maps = _estimate_maps(mapped, model)
        else:
            shape = *image.shape[:-1], 2 * image.shape[-1]
            sigma, ratio = jnp.split(jnp.broadcast_to(maps, shape), 2, -1)
            full_maps = jnp.concatenate([sigma / scale, ratio], -1)
        batch, batch_maps = model.to_batch(mapped), model.to_batch(full_maps, group_count=2)
        residual = model.apply_network(batch, batch_maps)
        if is_known and model.calibration.limits_residual:
            sigma, ratio = jnp.split(batch_maps, 2, -1)
            limited = limit_residual(batch, residual, MAX_SIGMA * sigma)
            residual = jnp.where(ratio.any(-1, keepdims=True), residual, limited)
        return model.subtract_noise(mapped, residual)

    return model.denoise_in_unit_range(denoise_mapped, image)


def _denoise_with_user_maps(image: jax.Array, model: Model, maps: ArrayLike | None) -> jax.Array:
    return _denoise(image, model, maps, is_known=maps is not None)


class BasisModel(Model):
    network_class: ClassVar[type[Network]] = BasisNet
    objective_class: ClassVar[type[Objective]] = BasisObjective
    calibration_class: ClassVar[type[Calibration]] = BasisCalibration

    @property
    def options(self) -> tuple[str, ...]:
        return ("stride", "blend", "variant", "sigma", "impulse")

    def build_stride_statistic(self, channels: int) -> StrideStatistic:
        """Returns the default stride rule for an image with this many channels."""
        calibration = self.calibration
        for_gray = calibration.gray_stride_thresholds if channels == 1 else None
        return StrideStatistic(for_gray or calibration.stride_thresholds, calibration.max_skewness)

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
        return map_batch_shards(_denoise_with_user_maps, image, self, maps)

    def estimate_noise(self, noisy: ArrayLike) -> jax.Array:
        """Is `pdjax.estimate_noise` for this model."""
        return map_batch_shards(_estimate_maps, self.validate_input(noisy), self)

    def compute_level_histogram(self, maps: jax.Array, where: ArrayLike = True) -> jax.Array:
        """Returns the histograms of Eq. 5, (..., C, 10), of E's `maps` at the pixels `where`."""
        if (kernel_sigma := self.calibration.histogram_kernel_sigma) is None:
            return compute_level_histogram(maps, jnp.asarray(where))
        step = self.net.estimator.output_cell_size
        cells, is_valid = (x[..., ::step, ::step, :] for x in (maps, jnp.atleast_3d(where)))
        return compute_smooth_level_histogram(cells, is_valid, kernel_sigma)

    def denoise_flat(self, image: jax.Array, max_maps: jax.Array) -> jax.Array:
        """Runs the smoother pass of Eq. 6, given the maximum of E's maps, (..., 1, 1, 2C)."""
        sigma, ratio = jnp.split(max_maps, 2, -1)
        sigma = (self.calibration.flat_sigma_gain * sigma).clip(max=1)
        return _denoise(image, self, jnp.concatenate([sigma, ratio], -1))

    def check_options(self, **options: Any) -> None:
        if options.get("stride", "auto") != "auto":
            check_static_integer(options["stride"], "stride")
            check_range(options["stride"], "stride", 1, _MAX_TILED_STRIDE)
        check_choice(options.get("variant", "full"), "variant", Variant)
        check_range(options.get("blend", 0), "blend", 0, 1, scalar=True)
        check_sigma(options.get("sigma", 0), MAX_SIGMA, scalar=True)
        check_range(options.get("impulse", 0), "impulse", 0, self.net.max_ratio, scalar=True)

    def plan_image(self, shape: tuple[int, ...], **options: Any) -> Plan[BasisContext]:
        net, blend = self.net, options.get("blend") or None
        stride = options.get("stride", "auto")
        stride = (yield from plan_stride(self, shape[-1])) if stride == "auto" else int(stride)
        gate_multiple = impulse_gate.SIZE_MULTIPLE if net.gate_width else 1
        multiple = math.lcm(net.backbone.size_multiple, net.estimator.size_multiple, gate_multiple)
        known_maps = max_maps = guide = None
        if options.keys() & {"sigma", "impulse"}:
            levels = options.get("sigma", 0) / MAX_SIGMA, options.get("impulse", 0) / net.max_ratio
            known_maps = max_maps = np.repeat(levels, shape[-1]).astype(np.float32)
        elif blend:
            max_maps = (yield from plan_map_statistics(self, stride)).maximum
        if net.estimator.output_cell_size % GUIDE_FACTOR == 0 and stride > 1 and known_maps is None:
            guide = yield NoiseMapGuide(
                self,
                stride,
                halo=stride * net.estimator.halo,
                size_multiple=stride * multiple,
                output_step=GUIDE_FACTOR,
            )
        denoiser_halo = self.calibration.get_halo(net.backbone) + net.gate_halo
        return BasisContext(
            # The receptive field of both passes is larger, but adds far less than an 8-bit level.
            halo=max(stride * denoiser_halo, denoiser_halo + net.estimator.halo),
            size_multiple=stride * multiple,
            guide=guide,
            stride=stride,
            variant=options.get("variant", "full"),
            blend=None if blend is None else np.float32(blend),
            max_maps=max_maps,
            known_maps=known_maps,
        )

    def denoise_tile(self, tile: jax.Array, context: BasisContext) -> jax.Array:
        maps = context.guide
        if maps is not None:
            maps = upsample_nearest(split_sub_images(maps, context.stride), GUIDE_FACTOR)
        denoiser = _TileDenoiser(self, context.known_maps)
        settings = context.stride, context.blend, context.variant, context.max_maps
        return refine_at_stride(denoiser, tile, *settings, maps)


class _TileDenoiser(NamedTuple):
    """A model whose passes default to the user's `known_maps`, if there are any."""

    model: BasisModel
    known_maps: np.ndarray | None

    def __call__(self, image: jax.Array, maps: Any = None) -> jax.Array:
        if self.known_maps is None:
            return _denoise(image, self.model, maps)
        return _denoise_with_user_maps(image, self.model, self.known_maps)

    def denoise_flat(self, image: jax.Array, max_maps: jax.Array) -> jax.Array:
        return self.model.denoise_flat(image, max_maps)
