"""The fitted constants of a basis model."""

import dataclasses
from typing import Annotated, ClassVar

from pydantic import Field, PositiveFloat

from pdjax.models.basis.impulse_gate import OutlierRule
from pdjax.models.configs import Calibration
from pdjax.pixel_shuffle.lag_ratios import DEFAULT_THRESHOLDS

Thresholds = Annotated[tuple[PositiveFloat, ...], Field(min_length=1)]


@dataclasses.dataclass(frozen=True)
class BasisCalibration(Calibration):
    """The defaults are the paper's Eq. 5 and 6.

    Attributes:
        histogram_kernel_sigma: compute r_s from histograms that a kernel of this many bins
            smooths. An E that pools a wide window needs it, since its maps are nearly constant.
        flat_sigma_gain: a factor on the maximum Gaussian level in Eq. 6, for the same reason.
        stride_thresholds: the lag ratios up to which the default rule selects stride 1, 2 and any
            larger one. An R that is trained on camera noise tolerates more correlation.
        gray_stride_thresholds: replace those for a gray image, which may not be a camera's.
        max_skewness: of the noise, above which that rule selects at least stride 2.
        outlier_rule: applied to E's maps.
        limits_residual: apply `limit_residual` when the user gives a Gaussian level.
    """

    kind: ClassVar[str] = "basis-calibration"
    histogram_kernel_sigma: PositiveFloat | None = None
    flat_sigma_gain: PositiveFloat = 1
    stride_thresholds: Thresholds = DEFAULT_THRESHOLDS
    gray_stride_thresholds: Thresholds | None = None
    max_skewness: PositiveFloat | None = None
    outlier_rule: OutlierRule | None = None
    limits_residual: bool = False
