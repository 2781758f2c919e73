"""The default stride rule, which measures the correlation length of the noise in the pixels.

The second difference of white noise has the same magnitude at every lag. That of correlated noise
grows until the lag exceeds the correlation length. Image content adds growth of its own, so the
rule uses the lower quartile of the blocks.
"""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax

from pdjax.ops.blocks import BLOCK_SIZE, BlockStatistic
from pdjax.ops.color import to_luma, to_ycbcr
from pdjax.ops.filters import box_blur
from pdjax.ops.fusion import materialize

MAX_STRIDE = 4
MAX_LAG = BLOCK_SIZE // 2 - 2
# The lag ratio below which stride 1, stride 2 and any larger stride suffice. Above 3, a stride
# loses more detail than it removes noise, unless the noise is very coarse.
DEFAULT_THRESHOLDS = (1.4, 1.2, 2.5)
# 8-bit rounding is white too, and must not be mistaken for the noise.
_ROUNDING_SIGMA = 0.3 / 255
_BLOCK_QUANTILE, _SKEWNESS_QUANTILE = 0.25, 0.1


def _differentiate_twice(x: jax.Array, lag: int, axis: int) -> jax.Array:
    length = x.shape[axis] - 2 * lag
    a, b, c = (lax.slice_in_dim(x, i * lag, i * lag + length, axis=axis) for i in range(3))
    return a - 2 * b + c


@jax.jit(static_argnums=1)
def compute_second_differences(blocks: jax.Array, max_lag: int) -> jax.Array:
    """Maps blocks (..., H, W, C) to magnitudes (..., C, max_lag): sigma for white noise."""
    planes = materialize(jnp.moveaxis(to_ycbcr(blocks.astype(jnp.float32)), -1, -3))
    differences = (
        _differentiate_twice(_differentiate_twice(planes, lag, -2), lag, -1)
        for lag in range(1, max_lag + 1)
    )
    magnitudes = jnp.stack([jnp.abs(difference).mean((-2, -1)) for difference in differences], -1)
    return magnitudes * (np.sqrt(np.pi / 2) / 6)


def compute_lag_ratios(magnitudes: jax.Array) -> jax.Array:
    """Maps the magnitudes of B blocks, (..., B, C, S), to ratios of successive lags, (..., S - 1).

    Constant blocks and channels are ignored. If all are constant, the ratio is 1.
    """
    shorter, longer = magnitudes[..., :-1], magnitudes[..., 1:]
    ratios = (longer + _ROUNDING_SIGMA) / (shorter + 1e-6)
    ratios = jnp.where(longer > _ROUNDING_SIGMA / 10, ratios, jnp.nan)
    return jnp.nan_to_num(jnp.nanmean(jnp.nanquantile(ratios, _BLOCK_QUANTILE, axis=-3), -2), nan=1)


def compute_detail_skewness(blocks: jax.Array) -> jax.Array:
    """Maps blocks (..., H, W, C) to the skewness of their fine luma detail, or NaN if constant."""
    luma = to_luma(blocks.astype(jnp.float32))
    detail = luma - box_blur(luma, 3)
    second, third = ((detail**power).mean((-3, -2, -1)) for power in (2, 3))
    return jnp.where(second > (_ROUNDING_SIGMA / 10) ** 2, third / second**1.5, jnp.nan)


class StrideStatistic(BlockStatistic):
    """The first lag, up to `max_stride`, at which the second differences stop growing.

    Attributes:
        thresholds: the lag ratio below which stride 1, 2, ... suffices. The last one repeats.
        max_skewness: above this skewness in nine blocks of ten, the stride is at least 2. Such
            noise is of a few photons, whose long tail one pass of a Gaussian denoiser leaves.
    """

    thresholds: tuple[float, ...] = DEFAULT_THRESHOLDS
    max_skewness: float | None = None
    max_stride: int = struct.field(pytree_node=False, default=MAX_STRIDE)

    def describe_blocks(self, blocks: jax.Array) -> dict[str, jax.Array]:
        colors = blocks if blocks.shape[-1] in (1, 3) else blocks.mean(-1, keepdims=True)
        descriptions = {"magnitudes": compute_second_differences(colors, self.max_stride)}
        if self.max_skewness is not None:
            descriptions["skewness"] = compute_detail_skewness(colors)
        return descriptions

    def pool_descriptions(self, descriptions: dict[str, jax.Array]) -> jax.Array:
        indices = np.arange(self.max_stride - 1).clip(max=len(self.thresholds) - 1)
        ratios = compute_lag_ratios(descriptions["magnitudes"])
        stride = (ratios > jnp.array(self.thresholds)[indices]).cumprod(-1).sum(-1) + 1
        if self.max_skewness is None:
            return stride
        skewness = jnp.nanquantile(descriptions["skewness"], _SKEWNESS_QUANTILE, -1)
        return jnp.where(skewness > self.max_skewness, stride.clip(2, self.max_stride), stride)
