"""The texture method's network."""

from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from pdjax.errors import InputError
from pdjax.models.backbones.base import Backbone, ForwardOptions
from pdjax.models.base import GUIDE_FACTOR
from pdjax.models.configs import Network
from pdjax.models.texture.block_estimator import NoiseEstimator
from pdjax.models.texture.calibration import TextureCalibration
from pdjax.models.texture.noise_estimator import LearnedNoiseEstimator
from pdjax.models.texture.noise_profile import NoiseProfile
from pdjax.ops.blocks import extract_blocks
from pdjax.ops.color import to_ycbcr
from pdjax.ops.filters import average_pool, pad_to_multiple, upsample_nearest

_GATE_LOGIT_GAIN = 4
_COARSE_NOISE_GAIN = 4


class Guide(NamedTuple):
    """Inputs at 1 / GUIDE_FACTOR of the resolution, which depend on more than one tile.

    Attributes:
        log_gain: of the local noise relative to the profile, (..., h, w, 1). None means 0.
        coarse_noise: from `predict_coarse_noise`, (..., h, w, C).
    """

    log_gain: Any = None
    coarse_noise: Any = None


def downscale_for_guide(images: jax.Array) -> jax.Array:
    """Averages the GUIDE_FACTOR x GUIDE_FACTOR cells of (N, H, W, C)."""
    return average_pool(pad_to_multiple(images, GUIDE_FACTOR), GUIDE_FACTOR)


class TextureNet(Network):
    """Predicts the flat noise and the texture noise in YCbCr.

    Attributes:
        siamese: a second backbone, for the texture noise.
        gated: predict the total noise and the fraction of it that is texture noise, a product
            that ReLU layers learn slowly. Two backbones are summed. One alone is always gated.
        shared_gate: use one such fraction for all channels, as the targets do.
        estimator: of the whole image's noise profile, which the backbones then read.
        coarse_backbone: predicts low-frequency noise at 1/4 of the resolution, as a further input
            of the backbones. It needs the `learned` estimator.
    """

    kind: ClassVar[str] = "texture"
    siamese: Backbone | None = None
    gated: bool = False
    shared_gate: bool = False
    estimator: NoiseEstimator | None = None
    coarse_backbone: Backbone | None = None

    def __post_init__(self) -> None:
        if self.coarse_backbone and not isinstance(self.estimator, LearnedNoiseEstimator):
            raise InputError("net.coarse_backbone needs net.estimator={kind: learned}")
        super().__post_init__()

    @property
    def expert_count(self) -> int:
        return getattr(self.estimator, "expert_count", 1)

    @property
    def uses_guide(self) -> bool:
        """Whether the network reads a `Guide`."""
        return isinstance(self.estimator, LearnedNoiseEstimator)

    def predict_coarse_noise(
        self,
        downscaled: jax.Array,
        profile: NoiseProfile,
        log_gain: jax.Array | None,
        forward_options: ForwardOptions,
    ) -> jax.Array:
        """Predicts the YCbCr noise of images that `downscale_for_guide` has reduced."""
        assert self.coarse_backbone and isinstance(self.estimator, LearnedNoiseEstimator)
        condition, scale, _ = self.estimator.compute_conditioning(profile, downscaled, log_gain, 1)
        image = to_ycbcr(downscaled)
        return self.coarse_backbone(image, self.channels, forward_options, condition, scale / 2)

    def __call__(
        self,
        noisy: jax.Array,
        profile: NoiseProfile | None,
        guide: Guide,
        forward_options: ForwardOptions,
    ) -> tuple[jax.Array, jax.Array]:
        """Returns the total noise of (N, H, W, C) and its texture part, both in YCbCr."""
        image, (_, height, width, _), (log_gain, coarse) = to_ycbcr(noisy), noisy.shape, guide
        inputs: tuple[Any, ...] = ()
        scale = factor = jnp.ones(())
        if self.estimator and profile is not None:
            condition, scale, factor = self.estimator.compute_conditioning(profile, noisy, log_gain)
            if self.coarse_backbone:
                coarse = upsample_nearest(coarse, GUIDE_FACTOR)[:, :height, :width]
                condition = jnp.concatenate([condition, _COARSE_NOISE_GAIN * coarse / scale], -1)
            inputs = condition, scale
        if self.siamese and not self.gated:
            textured = factor * self.siamese(image, self.channels, forward_options, *inputs)
            return factor * self.backbone(
                image, self.channels, forward_options, *inputs
            ) + textured, textured
        output_channels = self.channels + (1 if self.shared_gate else self.channels)
        outputs = self.backbone(image, output_channels, forward_options, *inputs)
        if self.siamese:
            outputs += self.siamese(image, output_channels, forward_options, *inputs)
        total, logits = jnp.split(outputs, [self.channels], -1)
        return factor * total, factor * total * nn.sigmoid(_GATE_LOGIT_GAIN * logits / scale)

    def run_all_layers(self, images: jax.Array, forward_options: ForwardOptions) -> Any:
        profile = coarse = None
        if self.estimator:
            estimates = self.estimator.estimate_blocks(extract_blocks(images))
            profile = self.estimator.estimate_profile(estimates, TextureCalibration())
            if self.coarse_backbone:
                downscaled = downscale_for_guide(images)
                coarse = self.predict_coarse_noise(downscaled, profile, None, forward_options)
        return self(images, profile, Guide(None, coarse), forward_options)
