"""The whole-image statistics that the texture method requests."""

from typing import Any

import jax
import jax.numpy as jnp

from pdjax.models.experts import blend_experts, replace_experts
from pdjax.models.texture.block_estimator import BlockNoiseEstimates
from pdjax.models.texture.local_gain import compute_block_deviations
from pdjax.models.texture.noise_profile import NoiseProfile
from pdjax.ops.blocks import BlockStatistic
from pdjax.ops.filters import average_pool
from pdjax.ops.range_transform import RangeTransform, normalize_range
from pdjax.tiling.range_estimation import RangeStatistic
from pdjax.tiling.statistics import MapStatistic, Plan

_STRUCTURE_CELL_SIZE = 8
_HIGH_RANGE = 30  # The largest value of stretched data, in units of its knee.
NoiseEstimate = tuple[NoiseProfile, Any]
"""A profile, and the result of `compute_block_deviations`."""


class NoiseStatistic(BlockStatistic):
    """The noise of an image after `range_transform`; `unpack` gives a `NoiseEstimate`."""

    model: Any
    range_transform: RangeTransform | None = None

    def _apply_estimator(self, method: str, *arguments: Any) -> Any:
        variables = {"params": self.model.variables["params"]["estimator"]}
        return self.model.net.estimator.apply(variables, *arguments, method=method)

    def describe_blocks(self, blocks: jax.Array) -> dict[str, jax.Array]:
        batch = self.model.to_batch(normalize_range(blocks, self.range_transform))
        batch = batch.reshape(*blocks.shape[:-1], -1)
        return self._apply_estimator("estimate_blocks", batch)._asdict()

    def pool_descriptions(self, descriptions: dict[str, jax.Array]) -> dict[str, Any]:
        estimates = BlockNoiseEstimates(**jax.tree.map(jnp.nan_to_num, descriptions))
        scale = jnp.where(estimates.weight[..., None] > 0, estimates.laplace_scale, 1)
        estimates = estimates._replace(laplace_scale=scale)
        profile = self._apply_estimator("estimate_profile", estimates, self.model.calibration)
        deviations = compute_block_deviations(estimates) * profile.confidence[:, None, None]
        return {"profile": vars(profile).copy(), "deviations": deviations}

    def unpack(self, value: dict[str, Any]) -> NoiseEstimate:
        """Converts a value of this statistic."""
        profile = NoiseProfile(**value["profile"]).replace(range_transform=self.range_transform)
        return profile, value["deviations"]


class ChannelCorrelation(BlockStatistic):
    """The largest magnitude of the correlation between two channels' coarse structure.

    It is near 1 for colours, and near 0 for a composite of unrelated measurements.
    """

    def describe_blocks(self, blocks: jax.Array) -> jax.Array:
        cells = average_pool(blocks, _STRUCTURE_CELL_SIZE)
        cells -= cells.mean((-3, -2), keepdims=True)
        return (cells[..., None] * cells[..., None, :]).sum((-4, -3))

    def pool_descriptions(self, descriptions: jax.Array) -> jax.Array:
        covariance = jnp.nansum(descriptions, -3)
        sigmas = jnp.sqrt(jnp.diagonal(covariance, 0, -2, -1))
        correlation = jnp.nan_to_num(covariance / (sigmas[..., None] * sigmas[..., None, :]))
        return jnp.abs(jnp.triu(correlation, 1)).max((-2, -1))


def plan_noise_estimate(model: Any) -> Plan[NoiseEstimate]:
    """Estimates the range and then the noise, from blocks alone."""
    transform = None
    if not model.calibration.reads_mosaics:
        transform = yield RangeStatistic(model.calibration.max_8_bit_count)
    statistic = NoiseStatistic(model, transform)
    profile, deviations = statistic.unpack((yield statistic))
    if transform is not None and transform.white - transform.black > _HIGH_RANGE * transform.knee:
        weights = replace_experts(profile.expert_weights, model.calibration.high_range_experts)
        profile = profile.replace(expert_weights=weights)
    return profile, deviations


def add_batch_axis(profile: NoiseProfile) -> NoiseProfile:
    """Returns the profile of one image as a network reads it."""
    return jax.tree.map(lambda x: x[None], profile.replace(range_transform=None))


def predict_coarse_noise(
    model: Any, downscaled: jax.Array, profile: NoiseProfile, log_gain: jax.Array
) -> jax.Array:
    """Runs the coarse backbone of each image's experts on a batch."""

    def predict(expert: Any) -> jax.Array:
        arguments = downscaled, profile, log_gain
        return model.apply_network(*arguments, method="predict_coarse_noise", expert=expert)

    return blend_experts(predict, profile.expert_weights, downscaled)


class CoarseNoiseMap(MapStatistic):
    """The low-frequency noise. Its side input is the log gain."""

    model: Any
    profile: NoiseProfile

    def compute_map(self, tile: jax.Array, side_input: Any) -> jax.Array:
        batch = self.model.to_batch(normalize_range(tile, self.profile.range_transform))
        profile = add_batch_axis(self.profile)
        return predict_coarse_noise(self.model, batch, profile, side_input[None])[0]
