"""File formats, by suffix and by signature."""

import os
import re
from pathlib import Path

from pdjax.errors import InputError

OUTPUT_FORMATS = {
    **dict.fromkeys((".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"), "jpeg"),
    **dict.fromkeys((".tif", ".tiff", ".btf", ".tf8"), "tiff"),
    ".png": "png",
    ".dng": "dng",
    ".webp": "webp",
}
LOSSY_FORMATS = ("jpeg", "webp")
RAW_SUFFIXES = frozenset(
    """
    .3fr .arw .cr2 .cr3 .crw .dcr .dng .erf .fff .gpr .iiq .kdc .mef .mos .mrw .nef .nrw .orf .pef
    .raf .raw .rw2 .rwl .sr2 .srf .srw .x3f
    """.split()  # noqa: SIM905
)
# Images in these formats are listed too, so that each is either converted or named as unreadable.
_OTHER_SUFFIXES = frozenset(
    """
    .apng .avif .bmp .czi .dcm .dds .dib .dpx .exr .fit .fits .fts .gif .hdr .heic .heif .hif .ico
    .j2c .j2k .jng .jp2 .jpf .jpx .jxl .jxr .lif .lsm .nd2 .pam .pbm .pcx .pfm .pgm .pnm .ppm .psb
    .psd .qoi .ras .sgi .stk .tga .wdp .xcf .xisf
    """.split()  # noqa: SIM905
)
_IMAGE_SUFFIXES = {*OUTPUT_FORMATS, *RAW_SUFFIXES, *_OTHER_SUFFIXES}
_SIGNATURES = {
    "jpeg": rb"\xff\xd8\xff",
    "png": rb"\x89PNG\r\n\x1a\n",
    "tiff": rb"II[*+]\0|MM\0[*+]",
    "webp": rb"RIFF....WEBP",
    "avif": rb"....ftyp(....)*?avi[fs]",
    "heic": rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)",
    "bmp": rb"BM....\0\0\0\0",
}
_SIGNATURE_LENGTH = 32


def detect_format(path: Path) -> str | None:
    """Returns the format of the file's content, whatever its name; raw files go by suffix."""
    with path.open("rb") as file:
        header = file.read(_SIGNATURE_LENGTH)
    if not header:
        raise InputError("the file is empty")
    if path.suffix.lower() in RAW_SUFFIXES and not re.match(_SIGNATURES["jpeg"], header):
        return "raw"
    return next((name for name, s in _SIGNATURES.items() if re.match(s, header, re.DOTALL)), None)


def get_output_format(path: Path) -> str:
    """Returns the format that the suffix of `path` names."""
    if path.suffix.lower() not in OUTPUT_FORMATS:
        raise InputError(f"{path}: the output's name must end in .jpg, .png, .tif, .webp or .dng")
    return OUTPUT_FORMATS[path.suffix.lower()]


def _is_image(path: Path) -> bool:
    if path.suffix.lower() in _IMAGE_SUFFIXES:
        return True
    is_readable = path.is_file() and os.access(path, os.R_OK) and path.stat().st_size > 0
    return is_readable and path.suffix.lower() != ".thm" and detect_format(path) is not None


def find_images(directory: Path, *, recursive: bool = True) -> list[Path]:
    """Returns the image files in `directory`, sorted, without hidden files and directories."""
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory")

    def raise_error(error: OSError) -> None:
        raise error

    paths: list[Path] = []
    for parent, directories, names in os.walk(directory, onerror=raise_error):
        directories[:] = [name for name in directories if recursive and not name.startswith(".")]
        paths += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(filter(_is_image, paths))
