"""The stride-1 convolution of all backbones."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from pdjax.ops.filters import space_to_depth
from pdjax.ops.fusion import materialize
from pdjax.ops.validation import is_below
from pdjax.ops.winograd import (
    compute_kernel_gradient,
    convolve_direct,
    convolve_rows,
    convolve_tiles,
)

# Below these sizes, the transforms and the longer compilation cost more than they save.
_MIN_NARROWER_CHANNELS, _MIN_WIDER_CHANNELS, _MIN_TWO_AXIS_CHANNELS = 16, 24, 48
_MIN_WINOGRAD_ELEMENTS = 2**16


def _is_large(x: jax.Array) -> bool:
    """Whether `x` is worth transforming, and has the constant shape that strips need."""
    return not jax.export.is_symbolic_dim(x.size) and x.size >= _MIN_WINOGRAD_ELEMENTS


def _convolve_on_cpu(x: jax.Array, kernel: jax.Array) -> jax.Array:
    if is_below(x.size, _MIN_WINOGRAD_ELEMENTS):
        return convolve_direct(x, kernel)
    is_wide = min(kernel.shape[2:]) >= _MIN_TWO_AXIS_CHANNELS
    uses_tiles = is_wide and not jax.export.is_symbolic_dim(x.size)
    return (convolve_tiles if uses_tiles else convolve_rows)(x, kernel)


def _transpose_input(cotangent: jax.Array, _: Any, kernel: jax.Array) -> jax.Array:
    return _convolution.bind(cotangent, kernel[::-1, ::-1].swapaxes(2, 3))


def _transpose_kernel(cotangent: jax.Array, x: jax.Array, kernel: Any) -> jax.Array:
    def transpose_direct(x: jax.Array, cotangent: jax.Array) -> jax.Array:
        example = jnp.zeros_like(x, shape=kernel.aval.shape)
        return jax.linear_transpose(functools.partial(convolve_direct, x), example)(cotangent)[0]

    on_cpu = compute_kernel_gradient if _is_large(x) else transpose_direct
    return lax.platform_dependent(x, cotangent, cpu=on_cpu, default=transpose_direct)


def _batch_convolution(arguments: Any, axes: Any) -> tuple[jax.Array, int]:
    if axes[1] is not None:
        return jax.vmap(convolve_direct, axes)(*arguments), 0
    x = jnp.moveaxis(arguments[0], axes[0], 0)
    result = _convolution.bind(x.reshape(-1, *x.shape[2:]), arguments[1])
    return result.reshape(*x.shape[:-1], -1), 0


# A primitive selects the algorithm at lowering time, in the backward pass too. The gradient
# through `lax.platform_dependent` is six times slower on a CPU.
_convolution = Primitive("pdjax_convolution")
_convolution.def_impl(convolve_direct)
_convolution.def_abstract_eval(lambda x, kernel: x.update(shape=(*x.shape[:-1], kernel.shape[-1])))
ad.defbilinear(_convolution, _transpose_input, _transpose_kernel)
batching.primitive_batchers[_convolution] = _batch_convolution
mlir.register_lowering(_convolution, mlir.lower_fun(convolve_direct, False))
mlir.register_lowering(_convolution, mlir.lower_fun(_convolve_on_cpu, False), "cpu")


def convolve(
    x: jax.Array, kernel: jax.Array, *, winograd: bool = True, precision: str | None = None
) -> jax.Array:
    """Convolves with zero padding, by the fastest algorithm for the platform.

    Args:
        x: (N, H, W, C).
        kernel: (K, K, C, F), of the same dtype.
        winograd: whether a CPU may use Winograd's algorithm, which is slow to compile.
        precision: "highest" keeps an accelerator from rounding float32 operands.

    Returns:
        (N, H, W, F).
    """
    if kernel.shape[0] == 1:
        return jnp.matmul(x, kernel[0, 0], precision=precision)
    narrower, wider = sorted(kernel.shape[2:])
    is_narrow = narrower < _MIN_NARROWER_CHANNELS or wider < _MIN_WIDER_CHANNELS
    if kernel.shape[0] != 3 or x.dtype != jnp.float32 or is_narrow or precision or not winograd:
        return convolve_direct(x, kernel, precision=precision)
    # Under shard_map, the product makes the kernel vary over the same mesh axes as `x`.
    return _convolution.bind(x, kernel * jnp.ones_like(x, shape=()))


def convolve_cells(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Convolves (N, H, W, C) with (K, K, C, F) at a stride of 2, without padding.

    H, W and K are even. As a convolution of 2 x 2 cells, it is several times as fast on a CPU.
    It measures noise, a small difference of large values, so it has full precision on any backend.
    """
    taps = space_to_depth(kernel.transpose(3, 0, 1, 2)).transpose(1, 2, 3, 0)
    return convolve_direct(materialize(space_to_depth(x)), taps.astype(x.dtype), "VALID", "highest")
