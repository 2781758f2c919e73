"""Detection of an image that was enlarged by repeating its rows and columns."""

from typing import NamedTuple

import numpy as np

_MIN_RUN_COUNT = 16
# Of the runs of equal rows. Longer ones are the cells of a graphic or a constant frame.
_MIN_REPEATED_FRACTION, _MAX_RUN_LENGTH = 0.25, 4
_SAMPLED_COLUMN_COUNT = 32


class Replication(NamedTuple):
    """The lengths of the runs of equal rows, and of equal columns."""

    row_counts: np.ndarray
    column_counts: np.ndarray

    def reduce_image(self, image: np.ndarray) -> np.ndarray:
        """Keeps one row and one column of each run."""
        return image[np.ix_(*(counts.cumsum() - 1 for counts in self))]

    def enlarge_image(self, image: np.ndarray) -> np.ndarray:
        """Inverts `reduce_image`."""
        return image.repeat(self.column_counts, 1).repeat(self.row_counts, 0)


def _measure_row_runs(image: np.ndarray) -> np.ndarray | None:
    """Returns the lengths of the runs of equal rows, if they are those of an enlargement."""
    starts = np.flatnonzero((image[1:] != image[:-1]).any((1, 2))) + 1
    lengths = np.diff(starts, prepend=0, append=len(image))
    is_repeated = (lengths > 1) & (lengths <= _MAX_RUN_LENGTH)
    is_enlarged = len(lengths) >= _MIN_RUN_COUNT and is_repeated.mean() >= _MIN_REPEATED_FRACTION
    return lengths if is_enlarged else None


def detect_replication(image: np.ndarray) -> Replication | None:
    """Returns how (H, W, C) was enlarged, by a factor of 1.25 to 4, or None if it was not."""
    # A few columns reject almost every other image, without a pass over all pixels.
    if _measure_row_runs(image[:, :: -(-image.shape[1] // _SAMPLED_COLUMN_COUNT)]) is None:
        return None
    rows, columns = map(_measure_row_runs, (image, image.swapaxes(0, 1)))
    return None if rows is None or columns is None else Replication(rows, columns)
