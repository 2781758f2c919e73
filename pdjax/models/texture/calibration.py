"""The fitted constants of a texture model. All but `halo` need a noise estimator."""

import dataclasses
from typing import Annotated, ClassVar

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from pdjax.models.configs import Calibration, Halo
from pdjax.noise.sampling import Interval, Probability


@dataclasses.dataclass(frozen=True)
class VotingCalibration:
    """Adapts a `voting` estimator to real photographs.

    Attributes:
        luma_offset, chroma_offset: added to the log levels of weak noise.
        texture_bias: the weight of an intermediate level as evidence of texture.
        weak_noise_bias: the weight of a low luma level as evidence of noise.
    """

    kind: ClassVar[str] = "voting-calibration"
    luma_offset: float = 0.25
    chroma_offset: float = 0.25
    texture_bias: float = 0
    weak_noise_bias: float = 0


@dataclasses.dataclass(frozen=True)
class TextureCalibration(Calibration):
    """Levels are RMS values in 8-bit levels.

    Attributes:
        coarse_halo: is `halo` for `net.coarse_backbone`, in its own pixels.
        logit_ramp: the logits of noise at which removal starts and is complete.
        probability_ramp: replaces `logit_ramp` by a ramp on the probability.
        margin_start_level, margin_slope, max_margin: above this level, a decision for noise needs
            a logit margin that grows with the log of the level. The training cost of denoising a
            clean image saturates there, and the damage does not.
        margin_factor_by_expert: scales that margin. Texture resembles some kinds of noise more.
        level_gain_by_expert: scales the levels. Real photographs score higher above 1.
        rounding_ramp: the levels between which noise becomes distinct from 8-bit rounding.
        local_gain_precision: of the prior that the noise has the profile's level everywhere.
        expert_ramp: the probabilities at which an expert starts to contribute, and does alone.
        clipping_by_expert: if not empty, local means are conserved. Each value is the probability
            that the noise of an image of that expert is clipped at 0 and 1.
        min_color_correlation_by_expert: below this `ChannelCorrelation`, the channels of an image
            of that expert are no colours, and `denoise` treats each as an image of its own.
        max_8_bit_count: 8-bit data below this level is stretched like deeper data.
        high_range_experts: the expert that replaces each one in data whose peaks are far above its
            background. Undoing the stretch amplifies any error there.
        protects_peaks: apply `RangeTransform.compute_peak_attenuation` to stretched data.
        reads_mosaics: the weights are for stabilised raw data, which always has noise and needs
            no stretch. Its experts are for Bayer, for other patterns, and for no pattern.
        voting: for the `voting` estimator.
    """

    kind: ClassVar[str] = "texture-calibration"
    coarse_halo: Halo | None = None
    logit_ramp: Interval = (-2, 2)
    probability_ramp: Interval | None = None
    margin_start_level: PositiveFloat = 4.5
    margin_slope: NonNegativeFloat = 0
    max_margin: NonNegativeFloat = 0
    margin_factor_by_expert: Annotated[tuple[Probability, ...], Field(min_length=1)] = (1,)
    level_gain_by_expert: Annotated[tuple[PositiveFloat, ...], Field(min_length=1)] = (1,)
    rounding_ramp: Interval = (0.45, 0.75)
    local_gain_precision: PositiveFloat = 50
    expert_ramp: Interval = (0.25, 0.75)
    clipping_by_expert: tuple[Probability, ...] = ()
    min_color_correlation_by_expert: tuple[Probability, ...] = ()
    max_8_bit_count: Annotated[int, Field(ge=0, le=256)] = 0
    high_range_experts: tuple[NonNegativeInt, ...] = ()
    protects_peaks: bool = False
    reads_mosaics: bool = False
    voting: VotingCalibration = dataclasses.field(default_factory=VotingCalibration)
