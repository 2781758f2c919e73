"""Bayer DNGs, written from a clean image plus sensor noise."""

import sys
from pathlib import Path

import numpy as np
import pytest
import skimage.data
import tifffile

from pdjax.ops.working_space import decode_srgb
from tests.support import compute_psnr, load_photograph, quantize, read_exiftool_tags, write_image

rawpy = pytest.importorskip("rawpy")
BLACK, WHITE, NEUTRAL = 1024, 16383, (0.5, 1, 0.625)
XYZ_TO_SRGB = (32406, -15372, -4986, -9689, 18758, 415, 557, -2040, 10570)


def write_dng(path, shot, orientation=1, linear=None):
    if linear is None:
        linear = 0.02 + 0.9 * np.asarray(decode_srgb(skimage.data.astronaut() / 255))
    rows, columns = np.indices(linear.shape[:2])
    light = (linear * NEUTRAL)[rows, columns, rows % 2 + columns % 2]
    light += np.sqrt(shot * light + shot**2) * np.random.default_rng(0).normal(size=light.shape)
    tags = [
        (271, "s", 0, "Pinhole"),
        (272, "s", 0, "One"),
        (274, "H", 1, orientation),
        (33421, "H", 2, (2, 2)),
        (33422, "B", 4, (0, 1, 1, 2)),
        (50706, "B", 4, (1, 4, 0, 0)),
        (50714, "H", 1, BLACK),
        (50717, "H", 1, WHITE),
        (50721, "2i", 9, [n for value in XYZ_TO_SRGB for n in (value, 10_000)]),
        (50728, "2I", 3, [n for value in NEUTRAL for n in (int(1000 * value), 1000)]),
    ]
    mosaic = np.rint(BLACK + light * (WHITE - BLACK)).clip(0, WHITE).astype(np.uint16)
    tifffile.imwrite(path, mosaic, photometric="cfa", extratags=tags, metadata=None)


def develop(path, **options):
    with rawpy.imread(path) as raw:
        defaults = {"gamma": (2.4, 12.92), "highlight_mode": 2, "adjust_maximum_thr": 0}
        return raw.postprocess(
            output_bps=16, use_camera_wb=True, no_auto_bright=True, **defaults, **options
        )


def test_raw_denoising_beats_plain_development_and_libraw(cli):
    write_dng("clean.dng", 0), write_dng("noisy.dng", 8e-3)
    assert cli("denoise", "noisy.dng", "-o", "out.tif") == (0, "", "")
    clean = develop("clean.dng")
    # The wavelet option, noise_thr, corrupts memory in rawpy 0.28.
    libraw_results = (
        develop("noisy.dng", fbdd_noise_reduction=mode) for mode in rawpy.FBDDNoiseReductionMode
    )
    actual = compute_psnr(tifffile.imread("out.tif"), clean)
    assert actual > compute_psnr(develop("noisy.dng"), clean) + 6
    assert actual > max(compute_psnr(result, clean) for result in libraw_results)


def test_raw_files_become_upright_tiffs_without_collision(cli):
    write_image(Path("in/a.jpg"), quantize(load_photograph()))
    write_image(Path("in/b.tif"), quantize(load_photograph()))
    (
        write_dng("in/a.DNG", 1e-3, orientation=6, linear=np.full((192, 256, 3), 0.3)),
        write_dng("in/b.dng", 1e-3),
    )
    assert cli("denoise", "in", "-o", "out").status == 0
    assert {path.name for path in Path("out").iterdir()} == {"a.jpg", "a.tif", "b.tif", "b.dng.tif"}
    pixels, tags = tifffile.imread("out/a.tif"), read_exiftool_tags("out/a.tif")
    assert (pixels.shape, pixels.dtype) == ((256, 192, 3), np.uint16)
    assert (tags["IFD0:Make"], tags["IFD0:Orientation"]) == ("Pinhole", 1)
    assert "sRGB" in tags["ICC_Profile:ProfileDescription"]


def test_raw_development_keeps_highlights_above_white_balance_clipping(cli):
    red = np.linspace(1, 1.9, 256)[:, None] * (1, 0, 0) + (0, 0.5, 0.5)
    write_dng("in.dng", 0, linear=np.tile(red, (64, 1, 1)))
    assert cli("denoise", "in.dng", "-o", "out.tif", "--strength=0").status == 0
    assert (np.diff(tifffile.imread("out.tif")[32, 16:-16:16, 0].astype(int)) > 0).all()


def test_raw_error_names_missing_extra(cli, monkeypatch):
    write_dng("in.dng", 0)
    monkeypatch.setitem(sys.modules, "rawpy", None)
    assert cli("denoise", "in.dng", "-o", "out.tif").is_rejection("pdjax[raw]")
