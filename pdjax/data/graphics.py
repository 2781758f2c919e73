"""Generated clean images of text and user interfaces, in which an isolated pixel is content."""

import functools
import string
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_FONT_PATTERNS = (
    "DejaVuSans.*",
    "DejaVuSans-*",
    "DejaVuSansMono*",
    "DejaVuSerif.*",
    "STIXGeneral*",
)
_FONT_SIZE_RANGE, _FONT_SIZE_SKEW = (8, 48), 2
_LINE_SPACING_RANGE = (1.1, 2.2)
_CHARACTERS = list(2 * string.ascii_lowercase + string.ascii_uppercase + 2 * string.digits)
_CHARACTERS += list(" " * 18 + "." * 6 + ",:;!-'/|%")
_ALIASED_PROBABILITY = 0.25
_LIGHT_PROBABILITY = 0.65
_COLOR_PROBABILITY = 0.4
_MAX_COLOR_OFFSET = 130
_CHART_PROBABILITY = 0.2
_ROTATION_PROBABILITY = 0.2
_MAX_PANEL_COUNT = 4


@functools.cache
def _list_fonts() -> list[Path]:
    """Returns fonts that ship with matplotlib, so that the images are equal on every system."""
    import matplotlib

    directory = Path(matplotlib.get_data_path(), "fonts", "ttf")
    return sorted(path for pattern in _FONT_PATTERNS for path in directory.glob(pattern))


def _sample_color(rng: np.random.Generator, is_light: bool) -> tuple[int, ...]:
    channel_count = 3 if rng.random() < _COLOR_PROBABILITY else 1
    offsets = (rng.uniform(-0.3, 1, channel_count).clip(0) * _MAX_COLOR_OFFSET).astype(int)
    return tuple(np.resize(255 - offsets if is_light else offsets, 3).tolist())


def _draw_text(rng: np.random.Generator, panel: Image.Image, color: tuple[int, ...]) -> None:
    low, high = _FONT_SIZE_RANGE
    font_size = int(low * (high / low) ** (rng.random() ** _FONT_SIZE_SKEW))
    path = _list_fonts()[rng.integers(len(_list_fonts()))]
    font = ImageFont.truetype(path, font_size, layout_engine=ImageFont.Layout.BASIC)
    canvas = ImageDraw.Draw(panel)
    canvas.fontmode = "1" if rng.random() < _ALIASED_PROBABILITY else "L"
    for top in range(0, panel.height, int(font_size * rng.uniform(*_LINE_SPACING_RANGE))):
        length = int(2 * panel.width / font_size * rng.uniform(0.4, 1)) + 1
        canvas.text((rng.uniform(0, 8), top), "".join(rng.choice(_CHARACTERS, length)), color, font)


def _draw_chart(rng: np.random.Generator, panel: Image.Image, is_light: bool) -> None:
    canvas, color = ImageDraw.Draw(panel), _sample_color(rng, not is_light)
    for top in range(0, panel.height, int(rng.integers(12, 60))):
        canvas.point([(x, top) for x in range(0, panel.width, int(rng.integers(1, 5)))], color)
    canvas.point(rng.integers(0, panel.size, (rng.integers(1, 100), 2)).ravel().tolist(), color)
    for _ in range(rng.integers(4)):
        vertices = rng.integers(0, panel.size, (6, 2)).ravel().tolist()
        canvas.line(vertices, _sample_color(rng, not is_light), int(rng.integers(1, 3)))


def _draw_panel(rng: np.random.Generator, width: int, height: int) -> Image.Image:
    is_light = rng.random() < _LIGHT_PROBABILITY
    panel = Image.new("RGBA", (width, height), _sample_color(rng, is_light))
    if rng.random() < _CHART_PROBABILITY:
        _draw_chart(rng, panel, is_light)
    else:
        _draw_text(rng, panel, _sample_color(rng, not is_light))
    return panel


def generate_graphics(rng: np.random.Generator, size: int) -> np.ndarray:
    """Returns float32 RGB of shape (size, size, 3), in [0, 1]."""
    image = _draw_panel(rng, size, size)
    for _ in range(rng.integers(_MAX_PANEL_COUNT)):
        panel = _draw_panel(rng, *rng.integers(size // 4, 3 * size // 4, 2).tolist())
        if rng.random() < _ROTATION_PROBABILITY:
            panel = panel.rotate(rng.uniform(-45, 45), Image.Resampling.BICUBIC, expand=True)
        left, top = rng.integers(-size // 8, 3 * size // 4, 2).tolist()
        image.paste(panel, (left, top), panel)
    return np.asarray(image)[..., :3] / np.float32(255)
