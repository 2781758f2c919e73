"""Scans of halftone prints, whose dots are content."""

import jax
import jax.numpy as jnp

from pdjax.noise.sampling import ScalarSampler
from pdjax.ops.color import to_luma
from pdjax.ops.filters import gaussian_blur

_PERIOD_RANGE = (3, 14)
_DIAGONAL_PROBABILITY, _LINE_SCREEN_PROBABILITY, _COLOR_PROBABILITY = 0.5, 0.15, 0.35
_EDGE_GAIN_RANGE = (0.5, 1.5)  # Times the period, so that a dot's edge is about one pixel wide.
_SCANNER_BLUR_RANGE = (0.3, 0.9)
_INK_RANGE, _PAPER_RANGE = (0, 0.3), (0.65, 1)


def simulate_halftone(sampler: ScalarSampler, image: jax.Array) -> jax.Array:
    """Prints (H, W, 3) with one screen, or with one for each ink, and scans it."""
    is_color = sampler.sample_bernoulli(_COLOR_PROBABILITY)
    period, angle = sampler.sample_log_uniform(_PERIOD_RANGE), sampler.sample_uniform((0, jnp.pi))
    angle = jnp.where(sampler.sample_bernoulli(_DIAGONAL_PROBABILITY), jnp.pi / 4, angle)
    angles = angle + is_color * jnp.array([-1, 0, 1]) * jnp.pi / 6
    # The period is measured along the axes of the image for a diagonal screen.
    rows, columns = (x[..., None] * 2 * jnp.pi / period for x in jnp.indices(image.shape[:2]))
    along = jnp.cos(rows * jnp.cos(angles) + columns * jnp.sin(angles))
    across = jnp.cos(rows * jnp.sin(angles) - columns * jnp.cos(angles))
    across = jnp.where(sampler.sample_bernoulli(_LINE_SCREEN_PROBABILITY), along, across)
    excess = jnp.where(is_color, image, to_luma(image)) - 0.5 - (along + across) / 4
    paper = jax.nn.sigmoid(4 * excess * period * sampler.sample_uniform(_EDGE_GAIN_RANGE))
    paper = gaussian_blur(paper, sampler.sample_uniform(_SCANNER_BLUR_RANGE), 2)
    black, white = map(sampler.sample_uniform, (_INK_RANGE, _PAPER_RANGE))
    return black + (white - black) * paper
