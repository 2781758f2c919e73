"""Noise profiles as JSON files."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pydantic
from pydantic import Field

from pdjax.errors import InputError
from pdjax.models.texture.noise_profile import BRIGHTNESS_BIN_COUNT, LEVEL_COUNT, NoiseProfile
from pdjax.ops.range_transform import RangeTransform
from pdjax.utils.atomic import write_bytes

_Fraction = Annotated[float, Field(ge=0, le=1)]
_Row = Annotated[list[_Fraction], Field(min_length=LEVEL_COUNT, max_length=LEVEL_COUNT)]


class _RangeSchema(pydantic.BaseModel, allow_inf_nan=False):
    black: float
    white: float
    knee: pydantic.PositiveFloat

    @pydantic.model_validator(mode="after")
    def check_order(self) -> "_RangeSchema":
        if self.white <= self.black:
            raise ValueError("white must be above black")
        return self


class _ProfileSchema(pydantic.BaseModel, extra="forbid", allow_inf_nan=False):
    format_version: Literal[1]
    levels: list[_Row] = Field(min_length=BRIGHTNESS_BIN_COUNT, max_length=BRIGHTNESS_BIN_COUNT)
    variation: pydantic.NonNegativeFloat
    confidence: _Fraction
    range_transform: _RangeSchema | None
    expert_weights: list[_Fraction] | None = None

    @pydantic.field_validator("expert_weights")
    @classmethod
    def check_sum(cls, weights: list[float] | None) -> list[float] | None:
        if weights is not None and abs(sum(weights) - 1) > 1e-3:
            raise ValueError(f"the sum must be 1, not {sum(weights):g}")
        return weights


def write_noise_profile(profile: NoiseProfile, path: Path) -> None:
    """Writes the profile of one image."""
    transform: Any = profile.range_transform
    schema = _ProfileSchema(
        format_version=1,
        levels=profile.levels.tolist(),
        variation=float(profile.variation),
        confidence=float(profile.confidence),
        expert_weights=None if profile.expert_weights is None else profile.expert_weights.tolist(),
        range_transform=transform
        and _RangeSchema(**{k: float(v) for k, v in vars(transform).items()}),
    )
    write_bytes(path, schema.model_dump_json(indent=1).encode())


def read_noise_profile(path: Path) -> NoiseProfile:
    """Reads a file that `write_noise_profile` wrote."""
    try:
        schema = _ProfileSchema.model_validate(json.loads(path.read_bytes()))
    except pydantic.ValidationError as error:
        field, cause = ".".join(map(str, error.errors()[0]["loc"])), error.errors()[0]["msg"]
        raise InputError(f"{path} is not a noise profile: {field}: {cause}") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    bounds = schema.range_transform
    transform = RangeTransform(**{name: np.float64(x) for name, x in bounds}) if bounds else None
    fields = schema.model_dump(include={"levels", "variation", "confidence", "expert_weights"})
    arrays: dict[str, Any] = {
        name: np.array(value, np.float32) for name, value in fields.items() if value is not None
    }
    return NoiseProfile(**arrays, range_transform=transform)
