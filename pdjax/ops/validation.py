"""Validation of user arguments: shapes and dtypes always, values unless they are traced."""

import math
import numbers
import typing
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from pdjax.errors import InputError

# Unclipped Gaussian noise at the highest level that any model is trained on stays within this.
_MAX_PIXEL_VALUE = 4.0
MAX_CHANNELS = 4


def is_traced(value: Any) -> bool:
    """Returns whether `value` is a JAX tracer."""
    return isinstance(value, jax.core.Tracer)


def is_below(size: Any, limit: int) -> bool:
    """Returns `size < limit`. A symbolic dimension of `jax.export` counts as large."""
    return not jax.export.is_symbolic_dim(size) and size < limit


def validate_image(
    image: ArrayLike, name: str, *, channels: tuple[int, ...] = (), check_values: bool = True
) -> jax.Array:
    """Converts `image` to a JAX array, or raises InputError.

    Args:
        image: expected to be floats of shape (..., H, W, C), on a scale of 0 to 1.
        name: the parameter's name, for error messages.
        channels: the allowed values of C; by default any that does not look like a width.
        check_values: false for an operation that is correct on any scale.

    Returns:
        An array of the same shape.
    """
    x = image if isinstance(image, (jax.Array, np.ndarray)) else np.asarray(image)
    if not jnp.issubdtype(x.dtype, jnp.floating):
        raise InputError(
            f"{name} must be floats in [0, 1], not the integer or other dtype {x.dtype}; "
            "divide 8-bit values by 255"
        )
    if x.ndim < 3 or x.size == 0:
        raise InputError(
            f"{name} must have a non-empty shape (..., H, W, C), not {x.shape}; "
            "a gray image is (H, W, 1)"
        )
    if x.shape[-1] not in channels:
        check_channels_last(x.shape, name)
        if channels:
            allowed = " or ".join(map(str, channels))
            raise InputError(f"{name} must have {allowed} channels, not {x.shape[-1]}")
    if check_values and not is_traced(x):
        with jax.ensure_compile_time_eval():
            check_pixel_range(float(x.min()), float(x.max()), name)
    return jnp.asarray(x)


def validate_image_pair(
    images: dict[str, ArrayLike], *, channels: tuple[int, ...] = ()
) -> tuple[jax.Array, jax.Array]:
    """Applies `validate_image` to two images, keyed by parameter name, of one shape."""
    x, y = (validate_image(image, name, channels=channels) for name, image in images.items())
    if x.shape != y.shape:
        first_name, second_name = images
        raise InputError(f"{first_name} has shape {x.shape} but {second_name} has shape {y.shape}")
    return x, y


def check_broadcastable(value: ArrayLike, name: str, shape: tuple[int, ...]) -> None:
    """Raises InputError unless `value` broadcasts to `shape`."""
    actual_shape = jnp.asarray(value).shape
    sizes = zip(actual_shape[::-1], shape[::-1], strict=False)
    if len(actual_shape) > len(shape) or any(size not in (1, expected) for size, expected in sizes):
        raise InputError(f"{name} of shape {actual_shape} does not broadcast to {shape}")


def check_channels_last(shape: tuple[int, ...], name: str) -> None:
    """Raises InputError if `shape` looks like (..., C, H, W)."""
    if shape[-1] > MAX_CHANNELS and is_below(shape[-3], MAX_CHANNELS + 1):
        raise InputError(
            f"{name} of shape {shape} looks channels-first; move the channels to the last axis"
        )


def check_pixel_range(minimum: float, maximum: float, name: str) -> None:
    """Raises InputError if float pixels with these extremes cannot be on a scale of 0 to 1."""
    if not (math.isfinite(minimum) and math.isfinite(maximum)):
        raise InputError(f"{name} contains NaN or infinite values")
    if maximum > _MAX_PIXEL_VALUE or minimum < 1 - _MAX_PIXEL_VALUE:
        raise InputError(
            f"{name} ranges from {minimum:g} to {maximum:g}, but floats must be on a scale of 0 "
            "to 1; divide values of 0 to 255 by 255, and tone-map HDR values first"
        )


def check_choice(value: Any, name: str, choices: Any) -> None:
    """Raises InputError unless the Literal type `choices` lists `value`."""
    if value not in typing.get_args(choices):
        raise InputError(f"{name} must be one of {typing.get_args(choices)}, not {value!r}")


def check_range(
    value: ArrayLike, name: str, low: float, high: float, hint: str = "", *, scalar: bool = False
) -> None:
    """Raises InputError, ending in `hint`, unless all of `value` is in [`low`, `high`]."""
    if scalar and np.ndim(value):
        raise InputError(f"{name} must be a scalar, not of shape {np.shape(value)}")
    if is_traced(value):
        return
    values = np.asarray(value)
    if values.dtype.kind not in "iufV" or not np.all((values >= low) & (values <= high)):
        actual = f", not {value!r}" if values.ndim == 0 else ""
        raise InputError(f"{name} must be in [{low:g}, {high:g}]{actual}{hint}")


def check_static_integer(value: Any, name: str, minimum: int = 1) -> None:
    """Raises InputError unless `value` is an untraced integer of at least `minimum`."""
    if is_traced(value):
        raise InputError(f"{name} must be static under jit: pass static_argnames={name!r}")
    is_integer = isinstance(value, numbers.Integral) or (
        isinstance(value, (jax.Array, np.ndarray)) and value.ndim == 0 and value.dtype.kind in "iu"
    )
    if not is_integer or isinstance(value, bool) or value < minimum:
        raise InputError(f"{name} must be an integer of at least {minimum}, not {value!r}")


def check_sigma(sigma: ArrayLike, maximum: float, *, scalar: bool = False) -> None:
    """Raises InputError unless the noise level `sigma` is in [0, `maximum`]."""
    hint = f" on a scale of 0 to 1 ({255 * maximum:g} in 8-bit levels)"
    check_range(sigma, "sigma", 0, maximum, hint, scalar=scalar)
