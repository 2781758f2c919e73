"""A Bayer sensor's mosaic, and the usual ways to interpolate it."""

import jax
import jax.numpy as jnp

from pdjax.ops.draws import Draws
from pdjax.ops.filters import correlate, smooth
from pdjax.ops.fusion import materialize

_AXES = (-3, -2)


def bayer_sites(draw: Draws, height: int, width: int) -> jax.Array:
    """(H, W, 3), one-hot: the colour that each photosite sees. Both sides must be even."""
    rows = (jnp.arange(height)[:, None] + draw.chance(0.5)) % 2
    columns = (jnp.arange(width) + draw.chance(0.5)) % 2
    return jax.nn.one_hot(rows + columns, 3)


def _smoother_across(raw: jax.Array) -> jax.Array:
    down, across = (
        jnp.abs(correlate(raw, (-1, 0, 1), axis, "reflect"))
        + jnp.abs(correlate(raw, (-1, 0, 2, 0, -1), axis, "reflect"))
        for axis in _AXES
    )
    return smooth(down - across, (1, 1, 1)) > 0


def _malvar_correction(mosaic: jax.Array, curves: list[jax.Array], sites: jax.Array) -> jax.Array:
    """What Malvar, He and Cutler add to bilinear red and blue, given the mosaic's curvatures."""
    down, across = curves
    corners = mosaic - smooth(mosaic, (0.5, 0, 0.5), "reflect")
    return (
        jnp.roll(sites, 1, -3) * (corners / 2 + down / 4 - across / 8)
        + jnp.roll(sites, 1, -2) * (corners / 2 + across / 4 - down / 8)
        + jnp.roll(sites, (1, 1), _AXES) * (down + across) * 3 / 8
    )


def demosaic(draw: Draws, noise: jax.Array, raw: jax.Array, sites: jax.Array) -> jax.Array:
    """Interpolates a mosaic of noise, (H, W, 1), by a method drawn at random.

    The methods are bilinear, Malvar's, and by differences from green, which mostly follows the
    edges of `raw` and may be refined.
    """
    method = draw.uniform()
    corrected, guided, directed = method > 0.1, method > 0.45, method > 0.55
    curves = [correlate(noise, (-0.5, 0, 1, 0, -0.5), axis, "reflect") for axis in _AXES]
    down, across = (
        correlate(noise, (0.5, 0, 0.5), axis, "reflect") + corrected * curve / 2
        for axis, curve in zip(_AXES, curves, strict=True)
    )
    weight = jnp.where(directed, _smoother_across(raw), 0.5)
    green = jnp.where(sites[..., 1:2], noise, weight * across + (1 - weight) * down)
    guide = green * guided
    others = guide + smooth((noise - guide) * sites[..., ::2], (0.5, 1, 0.5), "reflect")
    others += (corrected & ~guided) * _malvar_correction(noise, curves, sites[..., ::2])
    rgb = materialize(jnp.concatenate([others[..., :1], green, others[..., 1:]], -1))

    # Smoothing the colour differences, while each photosite keeps its value, turns fine noise gray.
    differences = smooth(rgb - green, (1 / 3,) * 3, "reflect")
    refined = differences + noise - (differences * sites).sum(-1, keepdims=True)
    return rgb + (refined - rgb) * draw.uniform(0.3, 1) * (guided & draw.chance(0.35))
