"""Stride selection, by the default rule or by the paper's."""

from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from pdjax.errors import InputError
from pdjax.ops.sharding import map_batch_shards
from pdjax.ops.validation import check_choice, check_range, check_static_integer, validate_image
from pdjax.pixel_shuffle import lag_ratios
from pdjax.pixel_shuffle.histograms import changing_factors
from pdjax.pixel_shuffle.lag_ratios import MAX_STRIDE, StrideStatistic
from pdjax.pixel_shuffle.noise_maps import MapDenoiser

Rule = Literal["default", "paper"]
_PAPER_THRESHOLD = 0.008


def select_stride_from_factors(
    factors: ArrayLike, threshold: ArrayLike = _PAPER_THRESHOLD
) -> jax.Array:
    """Returns the smallest s whose r_s, in (..., S), is below `threshold`, or else S."""
    return jnp.less(factors, threshold).at[..., -1].set(True).argmax(-1) + 1


@jax.jit
def _select_for_images(images: jax.Array, statistic: StrideStatistic) -> jax.Array:
    strides = statistic.compute_for_batch(images.reshape(-1, *images.shape[-3:]))
    return strides.reshape(images.shape[:-3])


def select_default_stride(denoiser: Any, images: jax.Array, max_stride: int) -> jax.Array:
    """Applies the default rule for any `denoiser` to (..., H, W, C), giving (...)."""
    statistic = StrideStatistic()
    if isinstance(denoiser, MapDenoiser):
        statistic = denoiser.build_stride_statistic(images.shape[-1])
    return map_batch_shards(_select_for_images, images, statistic.replace(max_stride=max_stride))


def select_stride(
    model: Any,
    noisy: ArrayLike,
    *,
    max_stride: int = MAX_STRIDE,
    rule: Rule = "default",
    threshold: ArrayLike | None = None,
) -> jax.Array:
    """Selects the stride at which the noise of each image is approximately white.

    Args:
        model: a basis model for the paper's rule. The default rule accepts any denoiser and runs
            none. It prefers stride 2 to 3 for the bundled `basis`.
        noisy: (..., H, W, C), in [0, 1].
        max_stride: the largest result, static under jit.
        rule: "default" measures the correlation length of the noise in the pixels. "paper"
            selects the smallest s whose r_s is below `threshold`.
        threshold: tau, for the paper's rule; 0.008 by default. See `calibrate_threshold`.

    Returns:
        Integers from 1 to `max_stride`, (...).

    >>> import pdjax
    >>> int(select_stride(pdjax.load("basis"), jnp.full((32, 32, 3), 0.5), max_stride=2))
    1
    """
    check_choice(rule, "rule", Rule)
    if rule == "paper":
        threshold = _PAPER_THRESHOLD if threshold is None else threshold
        check_range(threshold, "threshold", 0, 2)
        factors = changing_factors(model, noisy, max_stride=max_stride)
        return select_stride_from_factors(factors, threshold)
    if threshold is not None:
        raise InputError('threshold applies to rule="paper" only')
    check_static_integer(max_stride, "max_stride")
    check_range(max_stride, "max_stride", 1, lag_ratios.MAX_LAG)
    image = validate_image(noisy, "noisy", channels=(1, 3))
    return select_default_stride(model, image, int(max_stride))
