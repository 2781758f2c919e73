import numpy as np
import pytest
import pyvips

from pdjax.data.pairs import find_pairs
from pdjax.errors import InputError
from pdjax.image_io import exif, ifd
from tests.support import load_photograph, quantize, to_vips, write_image


def find_names(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    pairs = find_pairs(directory)
    return [tuple(path.relative_to(directory).as_posix() for path in pair[1:]) for pair in pairs]


@pytest.mark.parametrize(
    "names",
    [
        ("0001_S6/0001_NOISY_SRGB_010.PNG", "0001_S6/0001_GT_SRGB_010.PNG"),
        ("train/Input/1.png", "train/ground_truth/1.tif"),
        ("lq/real_estate.png", "hq/real_estate.png"),
        ("input/a_noisy.png", "target/a_gt.png"),
        ("s/noisy.png", "s/clean.png"),
        ("sceneRaw.png", "sceneReference.png"),
    ],
)
def test_find_pairs_matches_role_words(tmp_path, names):
    assert find_names(tmp_path, *names) == [names]


def test_find_pairs_matches_renoir_and_nind(tmp_path):
    renoir = [f"Batch_001/IMG_{name}.bmp" for name in ("1Reference", "2Noisy", "3Noisy", "4full")]
    nind = [f"tree/NIND_tree_ISO{iso}.png" for iso in ("200", "1600", "H1")]
    expected = [(noisy, scene[0]) for scene in (renoir, nind) for noisy in scene[1:3]]
    assert find_names(tmp_path, *renoir, *nind) == expected


def test_find_pairs_ignores_role_words_in_clean_names(tmp_path):
    assert find_names(tmp_path, "real_estate.jpg", "mean_girls.jpg", "raw/fish.jpg") == []


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (("a_real.png", "a_mean.png", "holiday.png"), "holiday.png is not part of a pair"),
        (("noisy/a.png", "noisy/b.png"), "a.png has no clean counterpart"),
        (("input/a.png", "input/b.png", "gt/c.png", "gt/d.png"), "counterpart"),
        (("a_real.png", "a_real.tif", "a_mean.png"), "both the noisy image"),
    ],
)
def test_find_pairs_rejects_partial_pairing(tmp_path, names, cause):
    with pytest.raises(InputError, match=cause):
        find_names(tmp_path, *names)


def test_pair_is_read_upright(tmp_path):
    pixels = quantize(load_photograph(16, 24))
    rotated = to_vips(np.rot90(pixels).copy())
    tags = {exif.ORIENTATION: ifd.Layout().pack_entry(ifd.SHORT, 6)}
    rotated.set_type(pyvips.GValue.blob_type, "exif-data", exif.HEADER + exif.build_exif(tags))
    write_image(tmp_path / "a_real.png", rotated), write_image(tmp_path / "a_mean.png", pixels)
    np.testing.assert_array_equal(*find_pairs(tmp_path)[0].read())
