"""Inference with the texture method."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from pdjax.errors import InputError
from pdjax.models.base import GUIDE_FACTOR, ImageContext, Model, Network
from pdjax.models.texture.estimation import estimate_batch_noise, estimate_host_noise
from pdjax.models.texture.local_gain import interpolate_log_gain
from pdjax.models.texture.network import Guide, TextureNet
from pdjax.models.texture.noise_profile import NoiseProfile
from pdjax.noise.synthetic import MAX_SIGMA
from pdjax.ops.color import from_ycbcr, to_luma
from pdjax.ops.fusion import materialize
from pdjax.ops.range_transform import normalize_range
from pdjax.ops.sharding import map_batch_shards
from pdjax.ops.validation import check_range, check_sigma
from pdjax.ops.working_space import WorkingSpace
from pdjax.tiling.block_sampling import sample_blocks
from pdjax.tiling.host_image import HostImage, to_working_space
from pdjax.tiling.tiles import stitch_tiles
from pdjax.utils.trace_cache import jit_with_trace_cache


class TextureContext(ImageContext):
    noise_profile: NoiseProfile | None
    texture: ArrayLike


def _add_batch_axis(profile: NoiseProfile) -> NoiseProfile:
    return NoiseProfile(profile.levels[None], profile.variation[None], profile.confidence[None])


class TextureModel(Model):
    network_class: ClassVar[type[Network]] = TextureNet

    @property
    def options(self) -> tuple[str, ...]:
        return ("texture", "sigma", "noise_profile") if self.net.estimator else ("texture",)

    def __call__(self, noisy: ArrayLike, *, texture: ArrayLike = 1.0) -> jax.Array:
        """Denoises (..., H, W, C), removing the fraction `texture` (c) of luma texture noise."""
        image = self.validate_input(noisy)
        self.check_options(texture=texture)
        return map_batch_shards(
            lambda x, model, c: model._denoise_blind(x, c), image, self, texture
        )

    def check_options(self, **options: Any) -> None:
        check_range(options.get("texture", 1), "texture", 0, 1, scalar=True)
        check_sigma(options.get("sigma", 0), MAX_SIGMA, scalar=True)
        if "noise_profile" in options and not isinstance(options["noise_profile"], NoiseProfile):
            raise InputError("noise_profile must be a result of estimate_noise_profile")
        if options.keys() >= {"sigma", "noise_profile"}:
            raise InputError("sigma and noise_profile cannot be combined")

    def compute_image_context(self, image: HostImage, **options: Any) -> TextureContext:
        net, profile, guide = self.net, None, Guide()
        backbones = [backbone for backbone in (net.backbone, net.siamese) if backbone]
        halo = max(backbone.halo for backbone in backbones)
        multiples = [backbone.size_multiple for backbone in backbones]
        if net.estimator:
            halo += net.estimator.halo
            multiples.append(net.estimator.size_multiple)
            profile, deviations = estimate_host_noise(self, sample_blocks(image), image.space)
            profile = options.get("noise_profile", profile)
            if "sigma" in options:
                profile = jax.device_get(profile.with_sigma(options["sigma"]))
                deviations = np.zeros_like(deviations)
            if profile.has_noise and net.uses_guide:
                guide = self._compute_guide(image, profile, deviations)
        return TextureContext(
            halo=halo,
            size_multiple=math.lcm(*multiples),
            is_identity=profile is not None and not profile.has_noise,
            guide=guide,
            noise_profile=profile,
            texture=np.float32(options.get("texture", 1)),
        )

    def _compute_guide(self, image: HostImage, profile: NoiseProfile, deviations: Any) -> Guide:
        height, width, _ = image.pixels.shape
        log_gain = interpolate_log_gain(deviations, height, width, np)[0]
        coarse = self.net.coarse_backbone
        if coarse is None:
            return Guide(log_gain)
        inputs = np.concatenate([image.downscale(GUIDE_FACTOR), log_gain], -1)
        coarse_noise = stitch_tiles(
            lambda pixels: self._predict_coarse_noise(pixels, image.space, profile),
            HostImage(inputs),  # The guide must not depend on the user's tile size.
            coarse.halo,
            coarse.size_multiple,
        )
        return Guide(log_gain, coarse_noise)

    def denoise_tile(self, tile: jax.Array, context: TextureContext) -> jax.Array:
        if context.noise_profile is None:
            return self._denoise(tile, None, Guide(), context.texture)
        transform = context.noise_profile.range_transform
        guide = jax.tree.map(lambda x: x[None], context.guide)
        noisy = normalize_range(tile, transform)
        clean = self._denoise(noisy, _add_batch_axis(context.noise_profile), guide, context.texture)
        if transform is None:
            return clean
        return tile + (transform.invert(clean) - transform.invert(noisy))

    def denoise_tile_with_gain(self, tile: jax.Array, context: Any, gain: jax.Array) -> jax.Array:
        """Amplifies the profile by `gain`. Luma has its own pass, which chroma cannot affect."""
        if context.noise_profile is None:
            return super().denoise_tile_with_gain(tile, context, gain)

        def denoise_amplified(pass_gain: jax.Array) -> jax.Array:
            profile = context.noise_profile.amplify(pass_gain)
            return self.denoise_tile(tile, context.replace(noise_profile=profile))

        luma_gain = jnp.full(2, gain[0])
        clean = denoise_amplified(gain)
        for_luma = jax.lax.cond(gain[0] == gain[1], lambda _: clean, denoise_amplified, luma_gain)
        return clean + to_luma(for_luma - clean)

    @jax.jit
    def _denoise(
        self,
        image: jax.Array,
        profile: NoiseProfile | None,
        guide: Guide,
        texture: ArrayLike,
    ) -> jax.Array:
        total, textured = self.apply_network(self.to_batch(image), profile, guide)
        # Luma contributes equally to red, green and blue.
        retained = materialize(textured[..., :1] * jnp.subtract(1, texture))
        return self.subtract_noise(image, from_ycbcr(total) - retained)

    @jax.jit
    def _denoise_blind(self, image: jax.Array, texture: ArrayLike) -> jax.Array:
        profile, guide = None, Guide()
        if self.net.estimator:
            profile, deviations = estimate_batch_noise(self, self.to_batch(image))
            if self.net.uses_guide:
                guide = Guide(interpolate_log_gain(deviations, *image.shape[-3:-1]))
        return self._denoise(image, profile, guide, texture)

    @jit_with_trace_cache()
    def _predict_coarse_noise(
        self, inputs: jax.Array, space: WorkingSpace | None, profile: NoiseProfile
    ) -> jax.Array:
        """The last channel of `inputs` is the log gain, and the others are downscaled pixels."""
        image = normalize_range(to_working_space(inputs[..., :-1], space), profile.range_transform)
        arguments = self.to_batch(image), _add_batch_axis(profile), inputs[None, ..., -1:]
        return self.apply_network(*arguments, method="predict_coarse_noise")[0]
