"""Pixel-shuffle refinement (Zhou et al., Figure 5): a white-noise denoiser on real noise."""

import functools
from collections.abc import Callable
from typing import Any, Literal, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from pdjax.errors import InputError
from pdjax.ops.sharding import map_batch_shards
from pdjax.ops.validation import (
    check_choice,
    check_range,
    check_static_integer,
    is_below,
    is_traced,
    validate_image,
)
from pdjax.pixel_shuffle.lag_ratios import MAX_STRIDE
from pdjax.pixel_shuffle.noise_maps import check_map_denoiser
from pdjax.pixel_shuffle.stride_selection import select_default_stride
from pdjax.pixel_shuffle.sub_images import compute_phase_indices, merge_sub_images, split_sub_images

Variant = Literal["full", "I", "DI"]
DenoiseFunction = Callable[..., Any]
# On an accelerator, the refilled images form one batch if it is smaller than this.
_MAX_REFILL_BATCH_ELEMENTS = 2**24
_TRACING_ERRORS = (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError)


@runtime_checkable
class _Model(Protocol):
    """A pdjax model: a pytree that denoises (..., H, W, C) and clips its own result."""

    def validate_input(self, noisy: ArrayLike) -> jax.Array: ...


def call_user_denoiser(function: DenoiseFunction, image: jax.Array) -> jax.Array:
    """Calls `function`, with a NumPy array outside a trace, and validates its result."""
    try:
        result = function(image if is_traced(image) else np.array(image))
    except _TRACING_ERRORS:
        raise InputError(
            "the denoiser is not a JAX function; only pd_refine outside jit, vmap and grad "
            "accepts a NumPy function"
        ) from None
    if np.shape(result) != image.shape:
        raise InputError(f"the denoiser turned shape {image.shape} into {np.shape(result)}")
    return validate_image(result, "the denoiser's result").astype(image.dtype)


def _denoise_with_function(function: DenoiseFunction, batched: bool, x: jax.Array) -> jax.Array:
    """Applies a user's function to (..., H, W, C)."""
    images, call = x.reshape(-1, *x.shape[-3:]), functools.partial(call_user_denoiser, function)
    if batched:
        result = call(images)
    elif is_traced(images) and images.shape[0] != 1:
        result = jax.vmap(call)(images)
    else:
        result = jnp.stack([call(image) for image in images])
    # The paper clips each pass to [0, 1]. An image on another scale must keep its values.
    is_unit_range = ((x >= 0) & (x <= 1)).all((-3, -2, -1), keepdims=True)
    result = result.reshape(x.shape)
    return jnp.where(is_unit_range, result.clip(0, 1), result)


def _compute_textured_result(
    denoise: DenoiseFunction, noisy: jax.Array, coarse: jax.Array, stride: int, variant: Variant
) -> jax.Array:
    """Runs the steps that follow `coarse`, the merge of the denoised sub-images."""
    if variant == "DI":
        return denoise(coarse)
    if variant == "I" or stride == 1:
        return coarse
    phases = compute_phase_indices(noisy.shape, stride)

    zeros = jnp.zeros_like(coarse, jnp.promote_types(noisy.dtype, jnp.float32))

    def refill(phase: ArrayLike) -> jax.Array:
        return jnp.where(phases == phase, noisy, coarse)

    def add_pass(phase: ArrayLike, total: jax.Array) -> jax.Array:
        return total + denoise(refill(phase))

    def sum_in_loop() -> jax.Array:
        return lax.fori_loop(0, stride**2, jax.checkpoint(add_pass), zeros)

    def sum_as_batch() -> jax.Array:
        return denoise(jax.vmap(refill)(jnp.arange(stride**2))).sum(0, zeros.dtype)

    if not is_traced(coarse):
        total = functools.reduce(lambda x, phase: add_pass(phase, x), range(stride**2), zeros)
    elif is_below(stride**2 * noisy.size, _MAX_REFILL_BATCH_ELEMENTS):
        total = lax.platform_dependent(cpu=sum_in_loop, default=sum_as_batch)
    else:
        total = sum_in_loop()
    return (total / stride**2).astype(noisy.dtype)


def refine_at_stride(
    denoiser: Any,
    noisy: jax.Array,
    stride: int,
    blend: ArrayLike | None = None,
    variant: Variant = "full",
    max_maps: ArrayLike | None = None,
    sub_image_maps: jax.Array | None = None,
) -> jax.Array:
    """Is `pd_refine` without validation, for a `denoiser` that accepts (..., H, W, C).

    A tile passes the whole image's maximum for Eq. 6 as `max_maps`, (2C,), and may pass E's
    result for its sub-images as `sub_image_maps`.
    """
    sub_images = split_sub_images(noisy, stride)
    arguments = (sub_images,) if sub_image_maps is None else (sub_images, sub_image_maps)
    coarse = merge_sub_images(denoiser(*arguments), stride, noisy.shape)
    textured = _compute_textured_result(denoiser, noisy, coarse, stride, variant)
    if blend is None:
        return textured
    if max_maps is None:
        maps = merge_sub_images(denoiser.estimate_noise(sub_images), stride, noisy.shape)
        max_maps = maps.max((-3, -2))
    flat = denoiser.denoise_flat(sub_images, jnp.asarray(max_maps)[..., None, None, None, :])
    flat = merge_sub_images(flat, stride, noisy.shape)
    return (blend * flat + (1 - blend) * textured).astype(noisy.dtype)


def _refine_batch(
    noisy: jax.Array, denoiser: Any, blend: ArrayLike | None, stride: int | None, variant: Variant
) -> jax.Array:
    """Refines (..., H, W, C). Without a `stride`, each image runs at its own."""
    if stride is not None:
        return refine_at_stride(denoiser, noisy, stride, blend, variant)

    def refine_image(image: jax.Array) -> jax.Array:
        branches = [
            functools.partial(refine_at_stride, denoiser, image, stride, blend, variant)
            for stride in range(1, MAX_STRIDE + 1)
        ]
        index = select_default_stride(denoiser, image, MAX_STRIDE) - 1
        return lax.switch(index, branches) if is_traced(index) else branches[int(index)]()

    images = noisy.reshape(-1, *noisy.shape[-3:])
    if is_traced(images):
        return lax.map(refine_image, images).reshape(noisy.shape)
    return jnp.stack([refine_image(image) for image in images]).reshape(noisy.shape)


@jax.jit(static_argnums=(3, 4))
def _refine_with_model(
    noisy: jax.Array, model: Any, blend: ArrayLike | None, stride: int | None, variant: Variant
) -> jax.Array:
    refine = functools.partial(_refine_batch, stride=stride, variant=variant)
    return map_batch_shards(refine, noisy, model, blend)


def pd_refine(
    denoiser: DenoiseFunction,
    noisy: ArrayLike,
    *,
    stride: int | Literal["auto"] = 2,
    blend: ArrayLike | None = None,
    variant: Variant = "full",
    batched: bool = False,
) -> jax.Array:
    """Removes spatially correlated noise with a denoiser for white noise.

    The sub-images are denoised and merged. Then the noisy pixels of each sub-image are restored
    in turn, each refilled image is denoised at full size, and the results are averaged.

    Args:
        denoiser: a model, or any function from one (H, W, C) image to another. A NumPy function
            works outside jit. A function is not a pytree: under jit, close over it or wrap it in
            `jax.tree_util.Partial`.
        noisy: (..., H, W, C), in [0, 1]. With a function it may be in [-1, 1], and is then not
            clipped.
        stride: s, static under jit. "auto" applies `select_stride` to each image; under vmap that
            runs every stride, so pass a batch as leading axes instead.
        blend: k in [0, 1], the weight of a smoother result for flat regions (Eq. 6).
        variant: as in Table 4, static under jit. "I" stops at the denoised sub-images, and "DI"
            denoises their merge once more.
        batched: whether the function takes (N, H, W, C) instead; static under jit.

    Returns:
        An array of the shape and dtype of `noisy`.

    >>> halve = lambda image: image / 2
    >>> float(pd_refine(halve, jnp.ones((2, 2, 1)))[0, 0, 0])
    0.3125
    """
    check_choice(variant, "variant", Variant)
    fixed_stride = None
    if not (isinstance(stride, str) and stride == "auto"):
        check_static_integer(stride, "stride")
        fixed_stride = int(stride)
    if blend is not None:
        check_map_denoiser(denoiser, "blend")
        check_range(blend, "blend", 0, 1, scalar=True)
        blend = blend if is_traced(blend) or blend else None
    if isinstance(denoiser, _Model):
        image = denoiser.validate_input(noisy)
        return _refine_with_model(image, denoiser, blend, fixed_stride, variant)
    if not callable(denoiser):
        raise InputError(f"denoiser must be a model or a function, not {denoiser!r}")
    denoise = functools.partial(_denoise_with_function, denoiser, batched)
    return map_batch_shards(
        lambda shard: _refine_batch(shard, denoise, None, fixed_stride, variant),
        validate_image(noisy, "noisy"),
    )
