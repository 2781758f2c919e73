"""A fusion barrier for XLA's CPU backend.

On a CPU, XLA inlines a chain of elementwise operations into each of its consumers, so a few
filters in sequence recompute the first one hundreds of times. It drops an optimization barrier
before fusing, but it cannot fuse across a call that is not inlined. Such a call copies nothing.

The barrier is a primitive so that the platform is chosen at lowering time, and so that tracing,
differentiation and sharding treat it as the identity.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Tree = TypeVar("Tree")


def _call_identity(x: jax.Array) -> jax.Array:
    with set_xla_metadata(inlineable=False):
        return jax.jit(lambda y: y)(x)


_barrier = Primitive("pdjax_fusion_barrier")
_barrier.def_impl(lambda x: x)
_barrier.def_abstract_eval(lambda x: x)
ad.deflinear2(_barrier, lambda cotangent, _: [_barrier.bind(cotangent)])
batching.defvectorized(_barrier)
mlir.register_lowering(_barrier, lambda _, x: [x])
mlir.register_lowering(_barrier, mlir.lower_fun(_call_identity, False), "cpu")


def materialize(values: Tree) -> Tree:
    """Returns the pytree `values`. On a CPU, each array is computed once and stored."""
    return jax.tree.map(lambda x: _barrier.bind(jnp.asarray(x)), values)


def select_tree(condition: jax.Array, if_true: Any, if_false: Tree) -> Tree:
    """Applies `jnp.where` to the leaves of two pytrees, and materializes the result."""
    return materialize(jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false))


def run_branch(
    condition: jax.Array, if_true: Callable[[], Tree], if_false: Callable[[], Tree]
) -> Tree:
    """Is `lax.cond` with a materialized result. Under vmap, both branches run."""
    return materialize(jax.lax.cond(condition, if_true, if_false))
