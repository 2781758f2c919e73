"""Inference with the texture method."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from pdjax.errors import InputError
from pdjax.models.base import GUIDE_FACTOR, ImageContext, Model
from pdjax.models.configs import Calibration, Network, Objective
from pdjax.models.experts import average_over_experts, blend_experts
from pdjax.models.texture import statistics
from pdjax.models.texture.calibration import TextureCalibration
from pdjax.models.texture.local_gain import interpolate_log_gain
from pdjax.models.texture.network import Guide, TextureNet, downscale_for_guide
from pdjax.models.texture.noise_profile import NoiseProfile
from pdjax.models.texture.objective import TextureObjective
from pdjax.noise.synthetic import MAX_SIGMA
from pdjax.ops.color import from_ycbcr, to_luma
from pdjax.ops.fusion import materialize
from pdjax.ops.local_means import restore_local_means
from pdjax.ops.range_transform import normalize_range
from pdjax.ops.sharding import map_batch_shards
from pdjax.ops.validation import check_range, check_sigma
from pdjax.tiling.statistics import Plan


class TextureContext(ImageContext):
    noise_profile: NoiseProfile | None
    texture: ArrayLike


def _denoise_shard(images: jax.Array, model: "TextureModel", texture: ArrayLike) -> jax.Array:
    return model._denoise_blind(images, texture)


class TextureModel(Model):
    network_class: ClassVar[type[Network]] = TextureNet
    objective_class: ClassVar[type[Objective]] = TextureObjective
    calibration_class: ClassVar[type[Calibration]] = TextureCalibration

    @property
    def options(self) -> tuple[str, ...]:
        return ("texture", "sigma", "noise_profile") if self.net.estimator else ("texture",)

    @property
    def reads_mosaics(self) -> bool:
        return self.calibration.reads_mosaics

    @property
    def separates_channels(self) -> bool:
        """Whether `plan_channel_separation` can be true."""
        return any(self.calibration.min_color_correlation_by_expert)

    def __call__(self, noisy: ArrayLike, *, texture: ArrayLike = 1.0) -> jax.Array:
        """Denoises (..., H, W, C), removing the fraction `texture` (c) of luma texture noise."""
        image = self.validate_input(noisy)
        self.check_options(texture=texture)
        return map_batch_shards(_denoise_shard, image, self, texture)

    def check_options(self, **options: Any) -> None:
        check_range(options.get("texture", 1), "texture", 0, 1, scalar=True)
        check_sigma(options.get("sigma", 0), MAX_SIGMA, scalar=True)
        if "noise_profile" in options and not isinstance(options["noise_profile"], NoiseProfile):
            raise InputError("noise_profile must be a result of estimate_noise_profile")
        if options.keys() >= {"sigma", "noise_profile"}:
            raise InputError("sigma and noise_profile cannot be combined")

    def plan_image(self, shape: tuple[int, ...], **options: Any) -> Plan[TextureContext]:
        net, profile, guide = self.net, None, Guide()
        backbones = [backbone for backbone in (net.backbone, net.siamese) if backbone]
        halo = max(map(self.calibration.get_halo, backbones))
        multiples = [backbone.size_multiple for backbone in backbones]
        if net.estimator:
            halo += net.estimator.halo
            multiples.append(net.estimator.size_multiple)
            own_profile, deviations = yield from statistics.plan_noise_estimate(self)
            profile = options.get("noise_profile", own_profile)
            weights: list[Any] = [profile.expert_weights, own_profile.expert_weights]
            if np.shape(weights[0]) != np.shape(weights[1]):
                profile = profile.replace(expert_weights=own_profile.expert_weights)
            if "expert" in options and self.reads_mosaics and net.expert_count > 1:
                is_selected = np.arange(net.expert_count) == options["expert"] % net.expert_count
                profile = profile.replace(expert_weights=np.float32(is_selected))
            if "sigma" in options:
                profile = jax.device_get(profile.with_sigma(options["sigma"]))
                deviations = np.zeros_like(deviations)
            if profile.has_noise and net.uses_guide:
                guide = yield from self._plan_guide(shape, profile, deviations)
        return TextureContext(
            halo=halo,
            size_multiple=math.lcm(*multiples),
            is_identity=profile is not None and not profile.has_noise,
            guide=guide,
            clipping=self._average_experts(self.calibration.clipping_by_expert, profile),
            noise_profile=profile,
            texture=np.float32(options.get("texture", 1)),
        )

    def plan_channel_separation(self) -> Plan[bool]:
        """Decides whether three channels are unrelated measurements, and not colours."""
        thresholds = self.calibration.min_color_correlation_by_expert
        correlation = yield statistics.ChannelCorrelation()
        if correlation >= max(thresholds):
            return False
        profile, _ = yield from statistics.plan_noise_estimate(self)
        return profile.has_noise and bool(correlation < self._average_experts(thresholds, profile))

    def _plan_guide(
        self, shape: tuple[int, ...], profile: NoiseProfile, deviations: np.ndarray
    ) -> Plan[Guide]:
        calibration, coarse = self.calibration, self.net.coarse_backbone
        precision = calibration.local_gain_precision
        log_gain = interpolate_log_gain(deviations[None], shape[0], shape[1], precision, np)[0]
        if coarse is None:
            return Guide(log_gain)
        coarse_noise = yield statistics.CoarseNoiseMap(
            self,
            profile,
            halo=coarse.halo if calibration.coarse_halo is None else calibration.coarse_halo,
            size_multiple=coarse.size_multiple,
            input_factor=GUIDE_FACTOR,
            side_input=log_gain,
        )
        return Guide(log_gain, coarse_noise)

    def _average_experts(self, values: tuple[float, ...], profile: NoiseProfile | None) -> Any:
        """Averages any `values` of the experts, for one profile or for each of a batch."""
        if not values:
            return None
        if profile is None or profile.expert_weights is None:
            return np.float32(max(values))
        return average_over_experts(values, profile.expert_weights)

    def denoise_tile(self, tile: jax.Array, context: TextureContext) -> jax.Array:
        if context.noise_profile is None:
            return self._denoise(tile, None, Guide(), context.texture)
        transform = context.noise_profile.range_transform
        guide = jax.tree.map(lambda x: x[None], context.guide)
        noisy = normalize_range(tile, transform)
        profile = statistics.add_batch_axis(context.noise_profile)
        clean = self._denoise(noisy, profile, guide, context.texture)
        if transform is None:
            return clean
        if self.calibration.protects_peaks:
            clean = noisy + transform.compute_peak_attenuation(noisy) * (clean - noisy)
        return tile + (transform.invert(clean) - transform.invert(noisy))

    def denoise_tile_amplified(self, tile: jax.Array, context: Any, strength: Any) -> jax.Array:
        """Amplifies the profile. Luma has its own pass, which chroma's strength cannot affect."""
        if context.noise_profile is None:
            return super().denoise_tile_amplified(tile, context, strength)

        def denoise_at(factors: jax.Array) -> jax.Array:
            profile = context.noise_profile.amplify(factors)
            return self.denoise_tile(tile, context.replace(noise_profile=profile))

        clean, luma_factors = denoise_at(strength), jnp.full(2, strength[0])
        for_luma = jax.lax.cond(
            strength[0] == strength[1], lambda _: clean, denoise_at, luma_factors
        )
        return clean + to_luma(for_luma - clean)

    @jax.jit
    def _denoise(
        self, image: jax.Array, profile: NoiseProfile | None, guide: Guide, texture: ArrayLike
    ) -> jax.Array:
        batch = self.to_batch(image)

        def predict_noise(expert: Any) -> jax.Array:
            total, textured = self.apply_network(batch, profile, guide, expert=expert)
            # Luma contributes equally to red, green and blue.
            return from_ycbcr(total) - materialize(textured[..., :1] * jnp.subtract(1, texture))

        weights = None if profile is None else profile.expert_weights
        return self.subtract_noise(image, blend_experts(predict_noise, weights, batch))

    def _estimate_guide(self, batch: jax.Array, profile: NoiseProfile, deviations: Any) -> Guide:
        """Is `_plan_guide` for traced images, (N, H, W, C)."""
        _, height, width, _ = batch.shape
        precision = self.calibration.local_gain_precision
        log_gain = interpolate_log_gain(deviations, height, width, precision)
        if self.net.coarse_backbone is None:
            return Guide(log_gain)
        downscaled = downscale_for_guide(batch)
        return Guide(log_gain, statistics.predict_coarse_noise(self, downscaled, profile, log_gain))

    @jax.jit
    def _denoise_blind(self, image: jax.Array, texture: ArrayLike) -> jax.Array:
        def denoise_mapped(mapped: jax.Array, scale: Any) -> jax.Array:
            profile, guide = None, Guide()
            if self.net.estimator:
                statistic = statistics.NoiseStatistic(self)
                profile, deviations = statistic.unpack(statistic.compute_for_batch(mapped))
                if self.net.uses_guide:
                    guide = self._estimate_guide(self.to_batch(mapped), profile, deviations)
            clean = self._denoise(mapped, profile, guide, texture)
            if (
                clipping := self._average_experts(self.calibration.clipping_by_expert, profile)
            ) is None:
                return clean
            pair = mapped.astype(jnp.float32), clean.astype(jnp.float32)
            # Noise that leaves [0, 1] is not clipped.
            restored = restore_local_means(
                *pair, jnp.reshape(clipping, (-1, 1, 1, 1)) * (scale == 1)
            )
            return restored.clip(0, 1).astype(mapped.dtype)

        batch = image.reshape(-1, *image.shape[-3:])
        return self.denoise_in_unit_range(denoise_mapped, batch).reshape(image.shape)
