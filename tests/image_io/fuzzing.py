"""The fuzz target for all parsers: `python -m tests.image_io.fuzzing CORPUS` needs atheris."""

import contextlib
import sys
import tempfile
from pathlib import Path

import numpy as np

_MAX_MEGAPIXELS = 0.1


def process_file(content, directory):
    """Reads, edits and writes `content` as every format. Only InputError is an expected failure."""
    from pdjax.errors import InputError
    from pdjax.image_io import editing
    from pdjax.image_io.reading import read_pages
    from pdjax.image_io.writing import write_pages

    (source := Path(directory, "source")).write_bytes(content)
    try:
        page = read_pages(source, _MAX_MEGAPIXELS)[0]
    except InputError:
        return False
    edits = (
        lambda: page,
        lambda: editing.strip_metadata(page),
        lambda: editing.crop_page(editing.apply_orientation(page), np.s_[:1, :1]),
    )
    for edit in edits:
        for suffix in ("jpg", "png", "tif", "webp"):
            with contextlib.suppress(InputError):
                write_pages([edit()], Path(directory, f"target.{suffix}"))
    return True


def insert_metadata(kind, data):
    """Returns an intact JPEG that has `data` as one kind of metadata, so that the parser runs."""
    from tests.image_io.builders import add_segment, encode_image

    marker, header = (
        (0xE1, b"Exif\0\0"),
        (0xE1, b"http://ns.adobe.com/xap/1.0/\0"),
        (0xED, b"Photoshop 3.0\0"),
        (0xE2, b"MPF\0"),
    )[kind]
    return add_segment(encode_image(np.zeros((2, 2), np.uint8), "JPEG"), marker, header + data)


def main():
    import atheris

    with atheris.instrument_imports(include=["pdjax.image_io"]):
        import pdjax.image_io.tiff
        import pdjax.image_io.tiff_writer
        import pdjax.image_io.writing  # noqa: F401

    def process_input(data):
        is_metadata = data and data[0] < 4
        process_file(insert_metadata(data[0], data[1:60_000]) if is_metadata else data, directory)

    with tempfile.TemporaryDirectory() as directory:
        atheris.Setup(sys.argv, process_input)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
