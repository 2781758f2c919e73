"""What a model measures in one image, as text and as plots."""

import math
from typing import Any

import numpy as np
from matplotlib.ticker import AutoLocator

from pdjax.models.basis.model import BasisModel
from pdjax.models.basis.statistics import plan_changing_factors, plan_stride
from pdjax.models.texture.noise_profile import NoiseProfile
from pdjax.noise.synthetic import MAX_SIGMA
from pdjax.pixel_shuffle.lag_ratios import MAX_STRIDE
from pdjax.tiling.arrays import get_full_scale, to_float
from pdjax.tiling.host_image import HostImage, to_working_space
from pdjax.tiling.statistics import run_plan
from pdjax.tiling.tiles import stitch_tiles
from pdjax.utils import plotting
from pdjax.utils.text import format_table

_MAX_DISPLAYED_SIZE = 512


def _compute_display_step(image: HostImage) -> int:
    return math.ceil(max(image.pixels.shape[:2]) / _MAX_DISPLAYED_SIZE)


def draw_overview(axes: Any, image: HostImage, title: str) -> None:
    """Draws a subsampled copy of `image`."""
    pixels = image.get_sub_image(0, 0, _compute_display_step(image)).pixels
    plotting.draw_image(axes, to_float(image.convert_pixels(pixels)), title)


class ProfileInspection:
    """A noise profile, in the units of the image's samples."""

    panel_count = 1

    def __init__(self, profile: NoiseProfile, image: HostImage) -> None:
        self._profile, self._white = profile, get_full_scale(image.pixels.dtype)
        self._brightness = np.asarray(profile.brightness) * self._white
        self._sigmas = np.asarray(profile.compute_sigmas()) * self._white

    def format_text(self) -> str:
        """Returns the levels by brightness, and the decision."""
        values = np.column_stack([self._brightness, self._sigmas])
        table = format_table(
            (f"brightness (of {self._white})", "luma sigma", "chroma sigma"),
            [[f"{value:.4g}" for value in row] for row in values],
        )
        decision = f"{self._profile.confidence:.0%} of this noise is removed"
        if not self._profile.has_noise:
            decision = "no noise was found: these levels are texture, and the image is not changed"
        return f"{table}\n\n{decision}"

    def draw_panels(self, axes: list[Any]) -> None:
        """Plots the levels against brightness."""
        luma, chroma = self._sigmas.T
        labels = {"title": "noise profile", "xlabel": "brightness", "ylabel": "standard deviation"}
        plotting.draw_lines(
            axes[0], self._brightness.tolist(), {"luma": luma, "chroma": chroma}, **labels
        )
        axes[0].xaxis.set_major_locator(AutoLocator())


class MapInspection:
    """The maps of a basis model's estimator, r_s, and the selected stride."""

    panel_count = 3

    def __init__(self, model: BasisModel, image: HostImage) -> None:
        model.check_channels(image.pixels.shape[-1])
        self._model, self._image, self._stride = (
            model,
            image,
            run_plan(plan_stride(model, image.pixels.shape[-1]), image),
        )
        self._statistics, self._factors = run_plan(plan_changing_factors(model), image)

    def _convert_units(self, maps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the Gaussian sigma in 8-bit levels, and the impulse ratio in percent."""
        sigma, ratio = np.split(maps, 2, -1)
        return sigma * MAX_SIGMA * 255, ratio * self._model.net.max_ratio * 100

    def format_text(self) -> str:
        """Returns the mean levels and r_s at each stride, and the selected stride."""
        rows = []
        for stride, factor in enumerate(self._factors, 1):
            levels = self._convert_units(self._statistics[stride - 1].mean)
            cells = (" ".join(f"{value:4.1f}" for value in level) for level in levels)
            rows.append([str(stride), *cells, f"{factor:.4f}"])
        headings = "at stride", "Gaussian noise (of 255)", "impulses (%)", "r_s"
        return f"{format_table(headings, rows)}\n\nstride: {self._stride}"

    def draw_panels(self, axes: list[Any]) -> None:
        """Draws r_s, and the two maps at the selected stride."""
        image, estimator = self._image.get_sub_image(0, 0, self._stride), self._model.net.estimator
        maps = stitch_tiles(
            lambda pixels: self._model.estimate_noise(to_working_space(pixels, image.space)),
            image,
            estimator.halo,
            estimator.size_multiple,
            _compute_display_step(image),
        )
        sigma, ratio = self._convert_units(maps)
        labels = {
            "title": f"stride {self._stride} is selected",
            "xlabel": "stride s",
            "ylabel": "r_s",
        }
        plotting.draw_lines(axes[0], range(1, MAX_STRIDE + 1), {"r_s": self._factors}, **labels)
        plotting.draw_image(axes[1], sigma, "Gaussian noise (of 255)", max(sigma.max(), 1))
        plotting.draw_image(axes[2], ratio, "impulses (%)", max(ratio.max(), 1))
