"""A labelled before/after image: an overview, and enlarged crops."""

import dataclasses

import numpy as np
import pyvips

from pdjax.image_io import vips
from pdjax.image_io.color_profiles import get_icc_profile
from pdjax.image_io.conversion import expand_palette, quantize_pixels
from pdjax.image_io.editing import apply_orientation
from pdjax.image_io.image_page import ImagePage
from pdjax.tiling.value_range import ValueRange, select_value_range

_PANEL_SIZE = 768
_CROP_COUNT = 3
_CROP_ZOOM = 3
_GAP = 8
_LABEL_HEIGHT, _FONT_SIZE = 40, 26


def _convert_for_display(page: ImagePage, value_range: ValueRange | None) -> pyvips.Image:
    page = apply_orientation(expand_palette(page))
    colors = value_range.normalize(page.colors) if value_range else page.colors
    if colors.dtype.kind == "f":
        colors = quantize_pixels(colors, np.dtype("uint16"))
    opaque = dataclasses.replace(page, pixels=colors, extra_samples=())
    return vips.convert_to_srgb(opaque, get_icc_profile(page))


def _render_label(text: str) -> pyvips.Image:
    from PIL import Image, ImageDraw

    image = Image.new("RGB", (_PANEL_SIZE, _LABEL_HEIGHT), "white")
    center = _PANEL_SIZE / 2, _LABEL_HEIGHT / 2
    ImageDraw.Draw(image).text(center, text, "black", anchor="mm", font_size=_FONT_SIZE)
    return pyvips.Image.new_from_array(np.asarray(image), interpretation="srgb")


def _find_most_changed(
    before: pyvips.Image, after: pyvips.Image, size: int
) -> list[tuple[int, int]]:
    """Returns the left and top of the square that changed most in each third of the longer axis."""
    rows, columns = before.height // size, before.width // size
    change = (before - after).abs().bandmean().crop(0, 0, columns * size, rows * size)
    scores = change.shrink(size, size).numpy().reshape(rows, columns)
    cells = sorted(np.ndindex(rows, columns), key=lambda cell: cell[columns > rows])
    thirds: list[np.ndarray] = np.array_split(np.array(cells), min(_CROP_COUNT, len(cells)))
    best = (part[scores[tuple(part.T)].argmax()] for part in thirds)
    return [(int(column) * size, int(row) * size) for row, column in best]


def render_comparison(before: ImagePage, after: ImagePage) -> bytes:
    """Returns a PNG with `before` on the left and `after` on the right."""
    value_range = select_value_range(before.colors, rescales_overshoot=False)
    pages = {"before": before, "after": after}
    images = {label: _convert_for_display(page, value_range) for label, page in pages.items()}
    displayed_size = _PANEL_SIZE // _CROP_COUNT
    size = min(displayed_size // _CROP_ZOOM, *before.pixels.shape[:2])
    corners, panels = _find_most_changed(images["before"], images["after"], size), []
    for label, image in images.items():
        zoom = displayed_size / size
        crops = [
            image.crop(*corner, size, size).resize(zoom, kernel="nearest") for corner in corners
        ]
        overview = image.resize(_PANEL_SIZE / max(image.width, image.height))
        panel = _render_label(label)
        for part in (overview, pyvips.Image.arrayjoin(crops, shim=_GAP, background=255)):
            panel = panel.join(
                part, "vertical", expand=True, shim=_GAP, background=255, align="centre"
            )
        panels.append(panel)
    return pyvips.Image.arrayjoin(panels, shim=3 * _GAP, background=255).pngsave_buffer(keep="none")
