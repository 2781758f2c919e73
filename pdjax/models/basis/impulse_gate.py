"""A learned first stage that removes impulses.

Cancelling an impulse means multiplying its full amplitude by an indicator. Stacked ReLU layers
learn such a product slowly, so this module computes it explicitly.

Each value is compared with an estimate of the clean one, initially the local median. Each
refinement step reads the image as corrected so far, in all channels, and updates the estimate.
"""

import dataclasses
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from pydantic import NonNegativeFloat

from pdjax.models.backbones.base import ForwardOptions
from pdjax.noise.sampling import Probability
from pdjax.noise.synthetic import MAX_SIGMA
from pdjax.ops import filters
from pdjax.ops.fusion import materialize

SIZE_MULTIPLE = 2
_HALO_PER_STEP = 4
_PRIOR_RATIO_FLOOR, _PRIOR_LOGIT_OFFSET = 0.005, -3


def compute_halo(refinement_count: int) -> int:
    """Returns the gate's receptive field radius."""
    return _HALO_PER_STEP * (1 + refinement_count)


@dataclasses.dataclass(frozen=True)
class OutlierRule:
    """Raises the impulse maps of each cell that contains an outlier.

    A few defective pixels do not change a median estimate, and the gate is inactive where the map
    is 0. A floor on all cells would instead make R take camera noise for white noise.

    Attributes:
        offset, sigma_count: an outlier differs from its local median by this offset plus this
            many standard deviations.
        impulse_map: the least map of its cell. 0.05 is about one value in a cell of 8 x 8.
    """

    kind: ClassVar[str] = "outlier-rule"
    offset: NonNegativeFloat = 0.05
    sigma_count: NonNegativeFloat = 5
    impulse_map: Probability = 0.05

    def mark_cells(self, noisy: jax.Array, maps: jax.Array, cell_size: int) -> jax.Array:
        """Applies the rule to the `maps` of `noisy`, (N, H, W, C)."""
        _, height, width, _ = noisy.shape
        deviation = materialize(jnp.abs(noisy - filters.median_filter_3x3(noisy)))
        peak = filters.split_cells(filters.pad_to_multiple(deviation, cell_size), cell_size)
        sigma, ratio = jnp.split(maps[:, ::cell_size, ::cell_size], 2, -1)
        threshold = self.offset + self.sigma_count * MAX_SIGMA * sigma
        has_outlier = (peak.max(2).max(3) > threshold).any(-1, keepdims=True)
        cells = jnp.concatenate([sigma, jnp.maximum(ratio, has_outlier * self.impulse_map)], -1)
        return filters.upsample_nearest(materialize(cells), cell_size)[:, :height, :width]


class ImpulseGate(nn.Module):
    width: int
    refinement_count: int = 0

    @nn.compact
    def __call__(
        self, noisy: jax.Array, maps: jax.Array, scale: jax.Array, forward_options: ForwardOptions
    ) -> tuple[jax.Array, jax.Array]:
        """Returns the impulse noise of (N, H, W, C), and each value's probability of an impulse."""
        _, height, width, channels = noisy.shape
        noisy, maps, scale = (
            filters.pad_to_multiple(x, SIZE_MULTIPLE) for x in (noisy, maps, scale)
        )
        maps, unit = materialize((maps[:, ::2, ::2], scale[:, ::2, ::2] / 2))
        cells = materialize(filters.space_to_depth(noisy))
        deviation = materialize(filters.space_to_depth(noisy - filters.median_filter_3x3(noisy)))
        prior = (
            jnp.tile(jnp.log(maps[..., channels:] + _PRIOR_RATIO_FLOOR), 4) + _PRIOR_LOGIT_OFFSET
        )

        def compute_features(name: str, *inputs: jax.Array) -> jax.Array:
            layer = nn.Conv(self.width, (3, 3), dtype=forward_options.dtype, name=name)
            return nn.relu(layer(jnp.concatenate([*inputs, maps], -1)))

        def compute_probability(logits: jax.Array, deviation: jax.Array) -> jax.Array:
            return materialize(nn.sigmoid(2 * logits + 2 * jnp.abs(deviation) / unit + prior))

        normalized = materialize(deviation / unit)
        features = compute_features("in", normalized, jnp.abs(normalized))
        logits = nn.Dense(4 * channels, dtype=forward_options.dtype, name="out")(features)
        probability = compute_probability(logits, deviation)
        for i in range(self.refinement_count):
            corrected = materialize(cells - probability * deviation)
            _, mean = filters.compute_cell_means(corrected)
            detail = materialize((corrected - jnp.tile(mean, 4)) / unit)
            context = compute_features(f"revise{i}", detail, probability)
            inputs = jnp.concatenate([context, features, materialize(deviation / unit)], -1)
            features = nn.relu(
                nn.Dense(self.width, dtype=forward_options.dtype, name=f"mix{i}")(inputs)
            )
            update = nn.Dense(
                8 * channels,
                dtype=forward_options.dtype,
                kernel_init=nn.initializers.zeros,
                name=f"out{i}",
            )(jnp.concatenate([features, context], -1))
            deviation = materialize(deviation + update[..., : 4 * channels] * unit)
            logits += update[..., 4 * channels :]
            probability = compute_probability(logits, deviation)
        impulses, probability = (
            filters.depth_to_space(x)[:, :height, :width]
            for x in (probability * deviation, probability)
        )
        return materialize((impulses, probability))
