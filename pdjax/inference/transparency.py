"""The exclusion of transparent pixels, whose colours are arbitrary."""

import contextlib
from collections.abc import Iterator

import numpy as np


@contextlib.contextmanager
def hide_transparent_pixels(
    colors: np.ndarray, alpha: np.ndarray | None
) -> Iterator[np.ndarray | None]:
    """Temporarily replaces the colours where `alpha`, (..., H, W), is 0 by a constant.

    Yields:
        The mask of those pixels, or None if there are none.
    """
    if alpha is None or alpha.all() or not alpha.any():
        yield None
        return
    is_hidden = alpha == 0
    hidden_colors = colors[is_hidden]
    colors[is_hidden] = colors.mean(where=~is_hidden[..., None], dtype=np.float64)
    try:
        yield is_hidden
    finally:
        colors[is_hidden] = hidden_colors
