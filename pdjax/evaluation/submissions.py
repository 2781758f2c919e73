"""The DND and SIDD sRGB benchmarks: readers of their MATLAB files, and submission writers."""

import base64
import contextlib
import io
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
from tqdm import tqdm

from pdjax.errors import InputError
from pdjax.evaluation.datasets import EvaluationExample, EvaluationSet
from pdjax.evaluation.scoring import DenoiseFunction
from pdjax.utils.atomic import check_output_path, write_bytes


@contextlib.contextmanager
def _translate_read_errors(path: Path) -> Iterator[None]:
    if not path.is_file():
        raise InputError(f"{path} is missing")
    try:
        yield
    except (OSError, KeyError, ValueError, scipy.io.matlab.MatReadError) as error:
        raise InputError(f"{path} is not in the published layout: {error}") from None


def _write_mat(path: Path, variables: dict[str, Any]) -> None:
    content = io.BytesIO()
    scipy.io.savemat(content, variables)
    write_bytes(path, content.getvalue())


def _to_cell_array(arrays: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Returns a MATLAB cell array."""
    return np.fromiter(arrays, object, len(arrays)).reshape(shape)


def _read_sidd_blocks(directory: Path, name: str) -> np.ndarray:
    """Returns (images, blocks, H, W, 3), uint8."""
    path = directory / f"{name}.mat"
    with _translate_read_errors(path):
        blocks = scipy.io.loadmat(path)[name]
        if blocks.ndim != 5 or blocks.dtype != np.uint8:
            raise InputError(f"{name} is {blocks.dtype} of shape {blocks.shape}")
        return blocks


def open_sidd_validation(directory: Path) -> EvaluationSet:
    """Opens the validation blocks in `directory`."""
    noisy, clean = (
        _read_sidd_blocks(directory, f"Validation{role}BlocksSrgb") for role in ("Noisy", "Gt")
    )
    if noisy.shape != clean.shape:
        raise InputError(
            f"{directory}: the noisy blocks are {noisy.shape}, the clean {clean.shape}"
        )
    indices = list(np.ndindex(noisy.shape[:2]))

    def load_example(index: int) -> EvaluationExample:
        i, j = indices[index]
        return EvaluationExample(f"{i + 1:02}_{j + 1:02}", noisy[i, j], clean[i, j])

    return EvaluationSet(f"sidd:{directory}", "real", len(indices), load_example)


def write_sidd_submission(
    directory: Path, denoise: DenoiseFunction, output_directory: Path, overwrite: bool
) -> None:
    """Writes SubmitSrgb.csv, for Kaggle, and SubmitSrgb.mat, for the benchmark's own site."""
    csv_path, mat_path = output_directory / "SubmitSrgb.csv", output_directory / "SubmitSrgb.mat"
    for path in (csv_path, mat_path):
        check_output_path(path, overwrite)
    noisy = _read_sidd_blocks(directory, "BenchmarkNoisyBlocksSrgb")
    start_time = time.perf_counter()
    blocks = [denoise(block) for block in tqdm(noisy.reshape(-1, *noisy.shape[2:]), disable=None)]
    seconds_per_megapixel = (time.perf_counter() - start_time) * 2**20 / noisy[..., 0].size
    rows = (b"%d,%s\n" % (i, base64.b64encode(block.tobytes())) for i, block in enumerate(blocks))
    write_bytes(csv_path, b"ID,BLOCK\n" + b"".join(rows))
    _write_mat(
        mat_path,
        {
            "DenoisedBlocksSrgb": _to_cell_array(blocks, noisy.shape[:2]),
            "TimeMPSrgb": seconds_per_megapixel,
        },
    )


def write_dnd_submission(
    directory: Path, denoise: DenoiseFunction, output_directory: Path, overwrite: bool
) -> None:
    """Writes one bundled file for each image. HDF5 shows MATLAB's arrays transposed."""
    try:
        import h5py
    except ImportError:
        raise InputError('reading DND needs an extra: pip install "pdjax[dnd]"') from None
    with _translate_read_errors(directory / "info.mat"), h5py.File(directory / "info.mat") as file:
        boxes = [np.array(file[entry], int).T for entry in file["info/boundingboxes"][0]]
    names = [f"{index + 1:04}.mat" for index in range(len(boxes))]
    for name in names:
        check_output_path(output_directory / name, overwrite)
    for name, image_boxes in zip(tqdm(names, disable=None), boxes, strict=True):
        path = directory / "images_srgb" / name
        with _translate_read_errors(path), h5py.File(path) as file:
            noisy = np.array(file["InoisySRGB"], np.float32).T
        # The corners count from 1, and both belong to the box.
        crops = [
            noisy[top - 1 : bottom, left - 1 : right] for top, left, bottom, right in image_boxes
        ]
        denoised = _to_cell_array([denoise(crop) for crop in crops], (len(crops),))
        _write_mat(
            output_directory / name, {"Idenoised": denoised, "israw": False, "eval_version": "1.0"}
        )


SUBMISSION_WRITERS = {"dnd": write_dnd_submission, "sidd": write_sidd_submission}
