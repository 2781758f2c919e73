from pathlib import Path

import numpy as np
import pytest

import pdjax
from tests.support import add_white_noise, load_photograph, quantize, read_image, write_image

NOISY = quantize(add_white_noise(load_photograph(48, 64)))


def list_files(directory):
    return sorted(
        p.relative_to(directory).as_posix() for p in Path(directory).rglob("*") if p.is_file()
    )


def test_strength_zero_copies_jpeg(cli):
    source = write_image(Path("in.jpg"), NOISY)
    assert cli("denoise", source, "-o", "out.jpg", "--strength", 0).status == 0
    assert Path("out.jpg").read_bytes() == source.read_bytes()


def test_crop_matches_region_of_whole_result(cli):
    source = write_image(Path("in.png"), NOISY)
    assert cli("denoise", source, "-o", "out.png", "--crop", "8,4,40,30", "--compare").status == 0
    np.testing.assert_array_equal(
        read_image(Path("out.png")).numpy(), pdjax.denoise(NOISY)[4:34, 8:48]
    )
    before, after = np.array_split(read_image(Path("out.compare.png")).numpy().astype(float), 2, 1)
    assert np.abs(np.diff(after, axis=0)).mean() < np.abs(np.diff(before, axis=0)).mean()


@pytest.mark.slow
def test_basis_options_reach_model(cli):
    options = "--model basis --stride 1 --sigma 15 --impulse 0.01".split()  # noqa: SIM905
    assert cli("denoise", write_image(Path("in.png"), NOISY), "-o", "out.png", *options).status == 0
    expected = pdjax.denoise(NOISY, "basis", stride=1, sigma=15 / 255, impulse=0.01)
    np.testing.assert_array_equal(read_image(Path("out.png")).numpy(), expected)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("-o out.png --stride 2", "does not use the option stride"),
        ("-o out.png --model basis --stride two", "stride cannot be"),
        ("-o out.png --model phot", "photo"),
        ("-o out.png --quality 90", "JPEG and WebP"),
        ("-o out.png --crop 0,0,99,9", "64 x 48"),
        ("-o out.png --crop 9x9", "LEFT,TOP"),
        ("-o out.bmp", ".png"),
    ],
)
def test_denoise_rejects_invalid_option(cli, options, cause):
    assert cli("denoise", write_image(Path("in.png"), NOISY), *options.split()).is_rejection(cause)
    assert list_files(".") == ["in.png"]


def test_denoise_reports_that_no_noise_was_found(cli):
    source = write_image(Path("in.jpg"), np.full((64, 64, 3), 90, np.uint8))
    assert "no noise found" in cli("denoise", source, "-o", "out.jpg").err
    assert Path("out.jpg").read_bytes() == source.read_bytes()
