"""Colour descriptions: ICC profiles, CICP code points, and the working space for each."""

from typing import NamedTuple

import numpy as np
import pyvips

from pdjax.image_io.image_page import ImagePage
from pdjax.ops.working_space import WorkingSpace, decode_srgb
from pdjax.tiling.arrays import to_float

# The xy coordinates of white, red, green and blue, by ITU-T H.273 code point.
_D65, _P3 = (0.3127, 0.329), (0.68, 0.32, 0.265, 0.69, 0.15, 0.06)
_CHROMATICITIES = {
    1: (*_D65, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06),
    5: (*_D65, 0.64, 0.33, 0.29, 0.6, 0.15, 0.06),
    6: (*_D65, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07),
    9: (*_D65, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046),
    11: (0.314, 0.351, *_P3),
    12: (*_D65, *_P3),
}
_GAMMA_BY_TRANSFER = {4: 2.2, 5: 2.8, 8: 1.0, 17: 2.6}
_PQ, _HLG = 16, 18
_PQ_REFERENCE_WHITE, _HLG_REFERENCE_WHITE = 203 / 10_000, 0.265
_CURVE_SIZE = 1024
# A higher gamma differs from sRGB's curve no more than the tone curves of cameras do.
_MIN_SRGB_LIKE_GAMMA = 2.0
_SAMPLES_PER_AXIS = 256
_MAX_OUT_OF_GAMUT_FRACTION = 0.002


class ColorDescription(NamedTuple):
    """Colour without an ICC profile. A `gamma` of None means sRGB's curve, or that of `cicp`."""

    chromaticities: tuple[float, ...] = _CHROMATICITIES[1]
    gamma: float | None = None
    cicp: tuple[int, int] | None = None

    @classmethod
    def from_cicp(cls, primaries: int, transfer: int) -> "ColorDescription":
        """Interprets the code points of a PNG's cICP chunk, or of a HEIF's nclx box."""
        chromaticities = _CHROMATICITIES.get(primaries, _CHROMATICITIES[1])
        return cls(chromaticities, _GAMMA_BY_TRANSFER.get(transfer), (primaries, transfer))

    @property
    def is_hdr(self) -> bool:
        return self.cicp is not None and self.cicp[1] in (_PQ, _HLG)

    @property
    def is_srgb(self) -> bool:
        has_srgb_curve = not self.is_hdr and abs((self.gamma or 2.2) - 2.2) < 0.1
        return has_srgb_curve and np.allclose(self.chromaticities, _CHROMATICITIES[1], atol=0.002)

    def _compute_curve(self) -> np.ndarray:
        """Returns linear light at evenly spaced code values. HDR is clipped at reference white."""
        x = np.linspace(0, 1, _CURVE_SIZE)
        if self.cicp and self.cicp[1] == _PQ:
            root = x ** (32 / 2523)
            light = ((root - 107 / 128).clip(0) / (2413 / 128 - 2392 / 128 * root)) ** (8192 / 1305)
            return (light / _PQ_REFERENCE_WHITE).clip(0, 1)
        if self.is_hdr:
            upper = (np.exp((x - 0.55991073) / 0.17883277) + 0.28466892) / 12
            return (np.where(x > 0.5, upper, x**2 / 3) / _HLG_REFERENCE_WHITE).clip(0, 1)
        return x**self.gamma if self.gamma else decode_srgb(x, np)

    def build_icc_profile(self, color_count: int) -> bytes:
        """Returns the equivalent ICC profile for a gray or an RGB image."""
        import imagecodecs

        white, *primaries = ((x, y, 1) for x, y in np.reshape(self.chromaticities, (4, 2)))
        return imagecodecs.cms_profile(
            "rgb" if color_count == 3 else "gray",
            whitepoint=white,
            primaries=np.ravel(primaries).tolist() if color_count == 3 else None,
            transferfunction=np.rint(self._compute_curve() * 65535).astype(np.uint16),
        )


def get_icc_profile(page: ImagePage, *, for_denoising: bool = False) -> bytes | None:
    """Returns the page's own ICC profile, or one for its description. None means sRGB."""
    description, profile = page.get_metadata("color"), page.get_metadata("icc")
    if description is None or (profile and not description.cicp):
        return profile
    if for_denoising:  # PQ and HLG are perceptually uniform already.
        description = description._replace(cicp=None)
    return profile if description.is_srgb else description.build_icc_profile(page.color_count)


def _measure_profile(profile: bytes, channels: int) -> tuple[float, np.ndarray]:
    """Returns the gamma of an ICC profile, and the matrix from its primaries to those of sRGB."""
    colors = np.vstack([np.full(channels, 0.5), np.ones(channels), np.eye(channels)])
    probe = pyvips.Image.new_from_array((colors[None] * 65535).astype(np.uint16))
    probe = probe.copy(interpretation="rgb16" if channels == 3 else "grey16")
    probe.set_type(pyvips.GValue.blob_type, "icc-profile-data", profile)
    linear = probe.icc_import(embedded=True, pcs="xyz", intent="relative").colourspace("scrgb")
    gray, white, *primaries = linear.numpy()[0]
    matrix = np.transpose(primaries) if channels == 3 else np.eye(3)
    return -np.log2(gray.sum() / white.sum()), matrix / matrix.sum(1, keepdims=True)


def select_working_space(page: ImagePage) -> WorkingSpace | None:
    """Returns the space in which to denoise `page`, or None for its own.

    A wide gamut is moved towards sRGB's primaries only as far as no colour is clipped.
    """
    if page.color_count == 4 or not (profile := get_icc_profile(page, for_denoising=True)):
        return None
    try:
        gamma, matrix = _measure_profile(profile, page.color_count)
    except pyvips.Error:  # Viewers also treat a file with an unusable profile as sRGB.
        return None
    curve = np.float32(gamma) if 0.5 < gamma < _MIN_SRGB_LIKE_GAMMA else None
    if np.abs(matrix - np.eye(3)).max() > 0.02:
        count = _SAMPLES_PER_AXIS
        rows, columns = (np.arange(count) * length // count for length in page.pixels.shape[:2])
        sample = to_float(page.colors[np.ix_(rows, columns)])
        for weight in (1, 0.75, 0.5, 0.25):
            space = WorkingSpace(curve, np.float32(weight * matrix + (1 - weight) * np.eye(3)))
            is_out_of_gamut = np.abs(np.asarray(space.apply(sample)) - 0.5) > 0.51
            if is_out_of_gamut.mean() < _MAX_OUT_OF_GAMUT_FRACTION:
                return space
    return None if curve is None else WorkingSpace(curve, np.eye(3, dtype=np.float32))
