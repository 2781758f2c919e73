"""Experts: several sets of weights for a network's backbones, stacked along a leading axis.

Each function accepts any pytree whose paths contain the parameter paths, such as variables or an
optimizer state. With one expert, there is no such axis.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from pdjax.ops.fusion import Tree

_EXPERT_KEYS = {jax.tree_util.DictKey(name) for name in ("backbone", "siamese", "coarse_backbone")}


def _map_expert_leaves(function: Callable[..., Any], tree: Tree, *others: Any) -> Tree:
    return jax.tree.map_with_path(
        lambda path, leaf, *rest: function(leaf, *rest) if _EXPERT_KEYS & set(path) else leaf,
        tree,
        *others,
    )


def stack_experts(tree: Tree, expert_count: int) -> Tree:
    """Gives each of `expert_count` experts a copy of the single one in `tree`."""
    if expert_count == 1:
        return tree
    return _map_expert_leaves(lambda leaf: jnp.stack([leaf] * expert_count), tree)


def select_expert(tree: Tree, expert_count: int, index: ArrayLike) -> Tree:
    """Returns the tree of the expert `index`, which may be traced."""
    if expert_count == 1:
        return tree
    return _map_expert_leaves(lambda leaf: jnp.asarray(leaf)[index], tree)


def store_expert(stacked: Any, expert_count: int, index: ArrayLike, tree: Tree) -> Tree:
    """Inverts `select_expert`. The other experts come from `stacked`."""
    if expert_count == 1:
        return tree
    return _map_expert_leaves(lambda leaf, old: old.at[index].set(leaf), tree, stacked)


def average_over_experts(values: Sequence[float], weights: Any) -> Any:
    """Reduces `weights`, (..., K), to the mean of `values`, which repeat if they are fewer."""
    return (weights * np.resize(np.array(values, np.float32), weights.shape[-1])).sum(-1)


def replace_experts(weights: Any, replacements: Sequence[int]) -> Any:
    """Moves each of `weights`, (K,), to its index in `replacements`, if there are K of those."""
    if weights is None or len(weights) != len(replacements):
        return weights
    return np.float32(
        np.bincount(np.clip(replacements, 0, len(weights) - 1), weights, len(weights))
    )


def blend_experts(
    predict: Callable[[Any], jax.Array], weights: jax.Array | None, template: jax.Array
) -> jax.Array:
    """Averages the predictions of the experts, and skips those that no image uses.

    Args:
        predict: maps an expert's index to an array like `template`.
        weights: (N, K), or None for a network without experts.
        template: (N, H, W, F).
    """
    if weights is None:
        return predict(0)

    def add_expert(index: jax.Array, total: jax.Array) -> jax.Array:
        weight = weights[:, index, None, None, None]
        return jax.lax.cond(weight.any(), lambda: total + weight * predict(index), lambda: total)

    return jax.lax.fori_loop(0, weights.shape[-1], add_expert, jnp.zeros_like(template))
