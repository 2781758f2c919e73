"""Figures, drawn without a display."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pdjax.utils.atomic import write_bytes

_MAX_MARKER_COUNT = 11


def create_figure(rows: int, columns: int) -> tuple[Figure, list[Any]]:
    """Returns a figure and its axes, in row-major order."""
    figure = Figure((4.4 * columns, 3.6 * rows), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def draw_lines(axes: Any, x: Sequence[Any], lines: Mapping[str, Any], **labels: Any) -> None:
    """Plots each of `lines` against `x`, and passes `labels` to matplotlib's `Axes.set`."""
    for name, y in lines.items():
        axes.plot(x, y, marker="o" * (len(x) <= _MAX_MARKER_COUNT), label=name)
    if len(x) <= _MAX_MARKER_COUNT:
        axes.set_xticks(x)
    axes.set(**labels)
    axes.grid(alpha=0.3)
    if len(lines) > 1:
        axes.legend()


def draw_image(axes: Any, image: np.ndarray, title: str, maximum: float | None = None) -> None:
    """Shows (H, W, C) as an image or, given a `maximum`, as a map with a colour bar."""
    if maximum is None:
        axes.imshow(
            np.broadcast_to(image, (*image.shape[:2], 3)).clip(0, 1), interpolation="nearest"
        )
    else:
        axes.figure.colorbar(axes.imshow(image.mean(-1), vmin=0, vmax=maximum), shrink=0.8)
    axes.set_title(title, parse_math=False)
    axes.set_axis_off()


def save_figure(figure: Figure, path: Path, max_mode: int = 0o666) -> None:
    """Writes `figure` atomically, in the format that the suffix of `path` names."""
    content = io.BytesIO()
    figure.savefig(content, format=path.suffix[1:] or "png", dpi=100)
    write_bytes(path, content.getvalue(), max_mode)
