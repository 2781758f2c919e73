from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageCms
import PIL.ImageOps
import PIL.IptcImagePlugin
import PIL.PngImagePlugin
import pytest
import pyvips
import tifffile

from tests.image_io.samples import (
    CLEAN,
    EXIF,
    GPS,
    ISO,
    MAKE,
    MAKER_NOTE,
    NOISY,
    PROFILE,
    SUFFIXES,
    XMP,
    read_upright,
    save_with_metadata,
)
from tests.support import (
    compute_psnr,
    quantize,
    read_image,
    to_vips,
    write_image,
)


@pytest.mark.parametrize("target", SUFFIXES)
@pytest.mark.parametrize("source", SUFFIXES)
def test_metadata_and_orientation_survive_conversion(cli, source, target):
    assert cli("denoise", save_with_metadata(f"in{source}", 6), "-o", f"out{target}") == (0, "", "")
    with PIL.Image.open(f"out{target}") as image:
        exif = image.getexif()
        assert exif[MAKE] == "Pinhole"
        assert exif.get_ifd(EXIF)[ISO] == 6400
        assert exif.get_ifd(EXIF)[MAKER_NOTE] == b"from the maker"
        assert exif.get_ifd(GPS)[1] == "N"
        assert image.info["icc_profile"] == PROFILE
        assert image.info["xmp"] == XMP
    assert (
        compute_psnr(read_upright(f"out{target}"), np.rot90(CLEAN, -1))
        > compute_psnr(NOISY, CLEAN) + 1
    )


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_strip_metadata_keeps_profile_and_orientation(cli, suffix):
    out = Path(f"out{suffix}")
    assert (
        cli("denoise", save_with_metadata(f"in{suffix}", 8), "-o", out, "--strip-metadata").status
        == 0
    )
    assert not any(word in out.read_bytes() for word in (b"Pinhole", b"caption", b"maker"))
    assert read_image(out).get("icc-profile-data") == PROFILE
    assert compute_psnr(read_upright(out), np.rot90(CLEAN)) > 25


@pytest.mark.parametrize("suffix", [".jpg", ".tif"])
def test_iptc_is_kept_or_reported(cli, suffix):
    record = b"\x1c\x02\x78\x00\x07a title"
    source, image = Path(f"in{suffix}"), to_vips(NOISY)
    if suffix == ".jpg":
        record = b"Photoshop 3.0\x008BIM\x04\x04\0\0" + len(record).to_bytes(4) + record
        image.set_type(pyvips.GValue.blob_type, "iptc-data", record)
        write_image(source, image)
    else:  # Photoshop declares the bytes as 32-bit numbers.
        tifffile.imwrite(source, NOISY, extratags=[(33723, "I", 3, np.frombuffer(record, "<u4"))])
    for target in SUFFIXES:
        result = cli("denoise", source, "-o", f"out{target}")
        kept = b"a title" in Path(f"out{target}").read_bytes()
        assert kept == (target in (".jpg", ".tif"))
        assert kept == ("IPTC" not in result.err)
        if kept:
            with PIL.Image.open(f"out{target}") as saved:
                assert PIL.IptcImagePlugin.getiptcinfo(saved) == {(2, 120): b"a title"}


def test_dropped_depth_and_alpha_are_reported(cli):
    pixels = quantize(np.dstack([CLEAN, CLEAN[..., 0]]), np.uint16)
    result = cli("denoise", write_image(Path("in.png"), pixels), "-o", "out.jpg")
    assert result.status == 0
    assert "16 bits" in result.err
    assert "alpha" in result.err


def test_jpeg_trailer_is_kept_or_reported(cli):
    image = PIL.Image.fromarray(NOISY)
    image.save("in.jpg", "MPO", save_all=True, append_images=[image.reduce(2)])
    assert cli("denoise", "in.jpg", "-o", "out.jpg") == (0, "", "")
    with PIL.Image.open("in.jpg") as source, PIL.Image.open("out.jpg") as output:
        assert source.tobytes() != output.tobytes()
        source.seek(1), output.seek(1)
        assert source.tobytes() == output.tobytes()
    with Path("in.jpg").open("ab") as file:
        file.write(b"\0\0\0\x18ftypmp42" + bytes(99))
    assert "motion clip" in cli("denoise", "in.jpg", "-o", "out.png").err


@pytest.mark.slow
def test_camera_jpeg_orientation_is_kept(cli, shared):
    path = sorted((shared / "files" / "orientation").glob("*6.jpg"))[0]
    assert cli("denoise", path, "-o", "whole.jpg").status == 0
    assert compute_psnr(read_upright("whole.jpg"), read_upright(path)) > 30
