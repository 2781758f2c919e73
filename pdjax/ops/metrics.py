"""Image quality metrics. Each returns one value for each image."""

import math
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from pdjax.errors import InputError
from pdjax.ops.filters import filter_separable
from pdjax.ops.texture_maps import compute_gradient_magnitude
from pdjax.ops.validation import check_choice, validate_image_pair

Region = Literal["all", "flat", "texture"]
_SSIM_WINDOW_SIZE = 11
_SSIM_WINDOW_SIGMA = 1.5
_SSIM_K1, _SSIM_K2 = 0.01, 0.03
GRADIENT_BIN_COUNT = 100
# The Sobel magnitude of a step from black to white. Larger values fall into the last bin.
MAX_GRADIENT = 4.0
_MAX_SQUARED_DIFFERENCE = 0.001


@jax.jit
def _compute_psnr(clean: jax.Array, estimate: jax.Array) -> jax.Array:
    # Averaging row by row limits the rounding error of a long float32 sum.
    mse = jnp.square(clean - estimate).mean((-2, -1)).mean(-1)
    return jnp.where(mse == 0, jnp.inf, -10 * jnp.log10(jnp.where(mse == 0, 1, mse)))


def psnr(clean: ArrayLike, estimate: ArrayLike) -> jax.Array:
    """Computes the peak signal-to-noise ratio over all channels.

    Args:
        clean: (..., H, W, C), in [0, 1].
        estimate: of the same shape.

    Returns:
        Decibels, (...). For equal images the value is infinite and the gradient is 0.

    >>> round(float(psnr(jnp.zeros((2, 2, 3)), jnp.full((2, 2, 3), 0.1))), 3)
    20.0
    """
    return _compute_psnr(*validate_image_pair({"clean": clean, "estimate": estimate}))


@jax.jit
def _compute_ssim(x: jax.Array, y: jax.Array) -> jax.Array:
    radius = _SSIM_WINDOW_SIZE // 2
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / _SSIM_WINDOW_SIGMA) ** 2)

    def average_window(z: jax.Array) -> jax.Array:
        averaged = filter_separable(z, (taps / taps.sum()).tolist())
        return averaged[..., radius:-radius, radius:-radius, :]

    mean_x, mean_y = average_window(x), average_window(y)
    product, squares = mean_x * mean_y, mean_x**2 + mean_y**2
    covariance, variances = average_window(x * y) - product, average_window(x**2 + y**2) - squares
    luminance = (2 * product + _SSIM_K1**2) / (squares + _SSIM_K1**2)
    structure = (2 * covariance + _SSIM_K2**2) / (variances + _SSIM_K2**2)
    return (luminance * structure).mean((-2, -1)).mean(-1)


def ssim(clean: ArrayLike, estimate: ArrayLike) -> jax.Array:
    """Computes the structural similarity, with an 11 x 11 Gaussian window of sigma 1.5.

    Args:
        clean: (..., H, W, C), in [0, 1], with H and W at least 11.
        estimate: of the same shape.

    Returns:
        The mean over the channels and over the windows inside the image, (...).

    >>> round(float(ssim(jnp.ones((11, 11, 1)), jnp.ones((11, 11, 1)))), 3)
    1.0
    """
    x, y = validate_image_pair({"clean": clean, "estimate": estimate})
    if min(x.shape[-3:-1]) < _SSIM_WINDOW_SIZE:
        raise InputError(
            f"SSIM needs {_SSIM_WINDOW_SIZE} pixels along each axis, not {x.shape[-3:-1]}"
        )
    return _compute_ssim(x.astype(jnp.float32), y.astype(jnp.float32))


def compute_histogram(
    values: jax.Array, bin_count: int, maximum: float, where: jax.Array | bool = True
) -> jax.Array:
    """Computes a normalised histogram for each channel.

    Args:
        values: (..., H, W, C).
        bin_count: the number of equal bins from 0 to `maximum`.
        maximum: larger values fall into the last bin.
        where: a mask of the pixels to count.

    Returns:
        (..., C, bin_count).
    """
    *batch, _, _, channels = values.shape
    shape = *batch, channels, bin_count + 1  # The extra bin collects the masked pixels.
    bins = (values * (bin_count / maximum)).astype(jnp.int32).clip(0, bin_count - 1)
    # One flat array of counts is several times as fast as one for each channel.
    offsets = np.arange(0, math.prod(shape), bin_count + 1).reshape(*batch, 1, 1, channels)
    indices = offsets + jnp.where(where, bins, bin_count)
    indices = indices.astype(np.min_scalar_type(math.prod(shape))).ravel()
    counts = jnp.zeros(math.prod(shape), jnp.int32).at[indices].add(1, mode="promise_in_bounds")
    counts = counts.reshape(shape)[..., :bin_count]
    return counts / jnp.maximum(counts.sum(-1, keepdims=True), 1)


@jax.jit
def compute_gradient_histogram(image: jax.Array, where: jax.Array | bool = True) -> jax.Array:
    """Returns the histogram, (..., GRADIENT_BIN_COUNT), of the Sobel magnitude of `image`."""
    magnitude = compute_gradient_magnitude(image)
    return compute_histogram(magnitude, GRADIENT_BIN_COUNT, MAX_GRADIENT, where)[..., 0, :]


@jax.jit(static_argnums=2)
def _compute_gd_err(clean: jax.Array, estimate: jax.Array, region: Region) -> jax.Array:
    magnitude = compute_gradient_magnitude(clean)
    is_texture = magnitude > magnitude.mean((-3, -2), keepdims=True)
    mask: jax.Array | bool = {"all": True, "texture": is_texture, "flat": ~is_texture}[region]
    expected, actual = (compute_gradient_histogram(image, mask) for image in (clean, estimate))
    return jnp.square(expected - actual).sum(-1)


def gd_err(clean: ArrayLike, estimate: ArrayLike, *, region: Region = "all") -> jax.Array:
    """Computes GD_err (Woo et al., Eq. 7), the distance between two gradient distributions.

    Args:
        clean: (..., H, W, 1 or 3).
        estimate: of the same shape.
        region: "texture" counts the pixels where the gradient of `clean` is above its mean, and
            "flat" the others.

    Returns:
        The summed squared difference, (...), of the normalised histograms of the gray Sobel
        magnitude, with 100 bins over [0, 4]. Its derivative is 0.

    >>> step = jnp.array([[0.0, 0.0, 0.5, 0.5]])[..., None]
    >>> float(gd_err(step, jnp.zeros_like(step)))
    0.5
    """
    check_choice(region, "region", Region)
    x, y = validate_image_pair({"clean": clean, "estimate": estimate}, channels=(1, 3))
    return _compute_gd_err(x, y, region)


def difference_map(full: ArrayLike, preserved: ArrayLike) -> jax.Array:
    """Computes I_d (Woo et al., Eq. 4), which shows where texture was preserved.

    Args:
        full: an image denoised at c = 1, (..., H, W, C).
        preserved: the same image denoised at a lower c.

    Returns:
        min((full - preserved)**2, 0.001), of the inputs' shape.

    >>> difference_map(jnp.zeros((1, 1, 1)), jnp.ones((1, 1, 1)))
    Array([[[0.001]]], dtype=float32)
    """
    x, y = validate_image_pair({"full": full, "preserved": preserved})
    return jnp.minimum(jnp.square(x - y), _MAX_SQUARED_DIFFERENCE)
