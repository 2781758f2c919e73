from pathlib import Path

import numpy as np
import pytest

import pdjax
from tests.support import add_white_noise, load_photograph, quantize, read_image, write_image


@pytest.mark.slow
def test_inspect_prints_basis_levels_and_writes_figure(cli):
    noisy = quantize(add_white_noise(0.25 + load_photograph(128, 128) / 2, 20))
    result = cli("inspect", write_image(Path("$a_$.png"), noisy), "--model=basis")
    stride, *levels = result.out.splitlines()[2].split()[:4]
    assert (result.status, stride) == (0, "1")
    assert [*map(float, levels)] == pytest.approx([20] * 3, abs=3)
    assert result.out.endswith("stride: 1\n")
    assert read_image(Path("$a_$.noise.png")).width > 500


def test_inspect_prints_and_saves_profile_that_denoise_reuses(cli):
    noisy = quantize(add_white_noise(0.25 + load_photograph(128, 128) / 2, 20))
    other = write_image(Path("b.png"), quantize(add_white_noise(load_photograph(), 5)))
    result = cli("inspect", write_image(Path("a.png"), noisy), "--save-profile=a.json")
    _, luma, chroma = map(float, result.out.splitlines()[7].split())
    assert (luma, chroma) == pytest.approx((20 * 0.669, 20 * 0.64), rel=0.15)
    profile = pdjax.estimate_noise_profile(noisy)
    expected = pdjax.denoise(read_image(other).numpy(), noise_profile=profile)
    for source in ("a.json", "a.png"):
        assert (
            cli("denoise", other, "-o", "c.png", "--overwrite", "--noise-profile", source).status
            == 0
        )
        np.testing.assert_array_equal(read_image(Path("c.png")).numpy(), expected)
    Path("a.json").write_text('{"format_version": 1}')
    assert cli("denoise", other, "-o", "d.png", "--noise-profile=a.json").is_rejection("levels")
