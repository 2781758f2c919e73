import errno
import os
from pathlib import Path

import numpy as np

import pdjax
from pdjax.image_io import vips
from tests.support import (
    add_white_noise,
    load_photograph,
    quantize,
    read_image,
    to_vips,
    write_image,
)

NOISY = quantize(add_white_noise(load_photograph(48, 64)))


def list_files(directory):
    return sorted(
        p.relative_to(directory).as_posix() for p in Path(directory).rglob("*") if p.is_file()
    )


def test_denoise_directory_keeps_names_and_skips_sidecars(cli):
    names = ["IMG 1.JPG", "[2] café.png", "trip/3.tif[0].webp"]
    for name in names:
        write_image(Path("in", name), NOISY)
    for name in ("._IMG 1.JPG", ".DS_Store", "IMG 1.xmp", "Thumbs.db"):
        Path("in", name).write_text("not an image")
    assert cli("denoise", "in", "-o", "flat") == (0, "", "2 denoised\n")
    assert list_files("flat") == names[:2]
    for _ in range(2):
        assert cli("denoise", "in", "-o", "in/out", "--recursive", "--overwrite").status == 0
        assert list_files("in/out") == names


def test_denoise_does_not_overwrite(cli):
    source, other = write_image(Path("a.png"), NOISY), write_image(Path("b.png"), NOISY[::-1])
    before = source.read_bytes(), other.read_bytes()
    for out in ("a.png", "b.png", "."):
        assert cli("denoise", source, "-o", out).is_rejection("--overwrite")
    assert (source.read_bytes(), other.read_bytes()) == before
    assert cli("denoise", source, "-o", source, "--overwrite").status == 0
    np.testing.assert_array_equal(read_image(source).numpy(), pdjax.denoise(NOISY))


def test_denoise_rejects_colliding_outputs(cli):
    inputs = [
        write_image(Path(name), NOISY) for name in ("a/first.png", "a/same.png", "b/same.png")
    ]
    assert cli("denoise", *inputs, "-o", "out").is_rejection("would both write")
    assert not Path("out").exists()


def test_denoise_continues_after_bad_file(cli):
    write_image(Path("in/a.png"), NOISY), write_image(Path("in/c.png"), NOISY)
    Path("in/b\x1b[2J.png").write_text("not an image")
    result = cli("denoise", "in", "-o", "out")
    assert result.status == 1
    assert "b\\x1b[2J.png" in result.err
    assert list_files("out") == ["a.png", "c.png"]
    write_image(Path("in/b\x1b[2J.png"), NOISY)
    assert (
        cli("denoise", "in", "-o", "out", "--skip-existing").err == "1 denoised, 2 already done\n"
    )


def test_denoise_leaves_no_partial_file_on_full_disk(cli, monkeypatch):
    def raise_disk_full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(vips, "encode_pixels", raise_disk_full)
    Path("out.png").write_text("old")
    result = cli("denoise", write_image(Path("in.png"), NOISY), "-o", "out.png", "--overwrite")
    assert result.is_rejection("out.png", "No space")
    assert list_files(".") == ["in.png", "out.png"]
    assert Path("out.png").read_text() == "old"


def test_denoise_names_every_unreadable_image_with_its_own_cause(cli):
    content = write_image(Path("in/no_suffix.png"), NOISY).rename("in/no_suffix").read_bytes()
    Path("in/a.png").write_bytes(content[:-400])
    Path("in/b.jpg").write_bytes(to_vips(NOISY).jpegsave_buffer()[:-400])
    for name in ("c.jp2", "d.tga"):
        Path("in", name).write_bytes(bytes(99))
    a, b, c, d, summary = cli("denoise", "in", "-o", "out").err.splitlines()
    assert "jpeg" not in a.lower() and "jpeg" in b.lower() and "png" not in b.lower()
    assert ("c.jp2" in c, "d.tga" in d, summary) == (True, True, "1 denoised, 4 failed")


def test_denoise_removes_stale_temporary_files_and_restricts_permissions(cli):
    stale, active = Path(".pdjax-0123456789ab.png"), Path(".pdjax-ba9876543210.png")
    stale.touch(), active.touch(), os.utime(stale, (0, 0))
    write_image(Path("in.png"), NOISY).chmod(0o600)
    assert cli("denoise", "in.png", "-o", "out.png", "--compare").status == 0
    assert (stale.exists(), active.exists()) == (False, True)
    assert {path.stat().st_mode & 0o777 for path in Path().glob("out*")} == {0o600}
