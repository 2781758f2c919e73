"""Atomic writing of image files in any output format."""

from collections.abc import Iterable
from pathlib import Path

from pdjax.errors import InputError
from pdjax.image_io import jpeg, png, webp
from pdjax.image_io.conversion import convert_page
from pdjax.image_io.formats import get_output_format
from pdjax.image_io.image_page import ImagePage
from pdjax.image_io.raw.raw_image import RawImage
from pdjax.image_io.reading import annotate_file_errors
from pdjax.utils.atomic import write_atomically

_WRITERS = {"jpeg": jpeg.write_jpeg, "png": png.write_png, "webp": webp.write_webp}
_MAX_SIDE_LENGTHS = {"jpeg": 65_500, "webp": 16_383}


def check_format_limits(path: Path, shape: tuple[int, ...], page_count: int) -> None:
    """Raises InputError if the format of `path` cannot contain pages of this `shape`."""
    format = get_output_format(path)
    if format == "dng":
        raise InputError("it is no camera raw file, so the output cannot be a DNG")
    if page_count > 1 and format != "tiff":
        raise InputError(f"it has {page_count} pages, so the output must be a TIFF")
    if max(shape[:2]) > (limit := _MAX_SIDE_LENGTHS.get(format, 2**31)):
        raise InputError(f"{path} cannot be wider or taller than {limit} pixels; use PNG or TIFF")


def write_pages(
    pages: Iterable[ImagePage],
    path: Path,
    *,
    page_count: int = 1,
    quality: int | None = None,
    max_mode: int = 0o666,
) -> list[str]:
    """Writes a file in the format that the suffix of `path` names.

    Args:
        pages: consumed one at a time. Only a TIFF takes more than one.
        path: the file.
        page_count: the length of `pages`.
        quality: for JPEG and WebP.
        max_mode: the permission bits that the file may have.

    Returns:
        The names of the features of the source that the file does not have.
    """
    format = get_output_format(path)
    dropped: dict[str, None] = {}
    converted = (convert_page(page, format) for page in pages)
    with (
        annotate_file_errors(path),
        write_atomically(path, max_mode) as temporary_path,
        temporary_path.open("wb") as file,
    ):
        if format == "tiff":
            from pdjax.image_io.tiff_writer import write_tiff

            results = write_tiff(converted, page_count, file)
        else:
            results = ((page, _WRITERS[format](page, file, quality)) for page in converted)
        for page, blocks in results:
            dropped |= dict.fromkeys([*page.dropped_features, *(block.name for block in blocks)])
    return list(dropped)


def write_raw(raw: RawImage, path: Path, max_mode: int = 0o666) -> list[str]:
    """Writes a DNG, and returns the names of the features of the source that it does not have."""
    from pdjax.image_io.raw.dng_writer import write_dng

    with (
        annotate_file_errors(path),
        write_atomically(path, max_mode) as temporary_path,
        temporary_path.open("wb") as file,
    ):
        write_dng(raw, file)
    return raw.dropped_features
