"""TIFF input: every plane that a file declares, with its tags as stored."""

import threading
import weakref
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import tifffile

from pdjax.errors import InputError
from pdjax.image_io import exif, ifd, tiff_pixels, tiff_tags
from pdjax.image_io.conversion import expand_palette
from pdjax.image_io.decoding_errors import translate_decoding_errors
from pdjax.image_io.image_page import ImagePage
from pdjax.image_io.stack_descriptions import parse_description

_SUBFILE_TYPE, _OLD_SUBFILE_TYPE, _METAMORPH_PLANES = 254, 255, 33629
_REDUCED_OR_MASK, _OLD_REDUCED = 0b101, 2
_RAW_TAGS = {50706, 50752}  # DNGVersion, and the slices of a CR2.
_RATIONAL_SIZE = 8


class TiffPages(Sequence[ImagePage]):
    """The full-resolution pages of a TIFF, each decoded when it is accessed.

    Opening a file checks that it has all the planes that it declares.
    """

    def __init__(self, path: Path, max_megapixels: float) -> None:
        self._max_megapixels, self._lock = max_megapixels, threading.Lock()
        handle = path.open("rb")
        self.close = weakref.finalize(self, handle.close)
        flags: Any = {"is_scanimage": False, "is_lsm": False, "is_ndpi": False}
        self._file, self._reader = tifffile.TiffFile(handle, **flags), ifd.DirectoryReader(handle)
        self.is_raw = bool(self._reader.read_directory(self._reader.first_offset, _RAW_TAGS))
        if not self.is_raw:
            self._list_pages()
            self._count_planes(path.name)

    def _read_numbers(self, offset: int, code: int) -> tuple[int, ...]:
        entry = self._reader.read_directory(offset, (code,)).get(code)
        return self._reader.layout.unpack_entry(entry)

    def _is_auxiliary(self, offset: int) -> bool:
        types = self._reader.read_directory(offset, (_SUBFILE_TYPE, _OLD_SUBFILE_TYPE))
        new, old = (
            (*self._reader.layout.unpack_entry(types.get(code)), 0)[0]
            for code in (_SUBFILE_TYPE, _OLD_SUBFILE_TYPE)
        )
        return bool(new & _REDUCED_OR_MASK) or old == _OLD_REDUCED

    def _list_pages(self) -> None:
        chain = self._reader.list_directories()
        children = self._read_numbers(chain[0], tiff_tags.SUB_IFDS)
        in_chain, in_children = (
            [offset for offset in offsets if not self._is_auxiliary(offset)]
            for offsets in (chain, children)
        )
        # The first page may be a preview, with the image in a sub-IFD.
        self._offsets = in_chain or in_children or chain
        self._has_previews = len(self._offsets) < len(chain) + len(children)
        self._has_sub_images = bool(in_chain and in_children)

    def _count_planes(self, file_name: str) -> None:
        first, page_count = self._open_page(0), len(self._offsets)
        tags = self._reader.read_directory(
            first.offset, (exif.IMAGE_DESCRIPTION, _METAMORPH_PLANES)
        )
        empty = ifd.Entry(ifd.ASCII, b"")
        self._stored_description = tags.get(exif.IMAGE_DESCRIPTION, empty).data
        self._description = parse_description(
            self._stored_description, page_count, first.size, file_name
        )
        metamorph_count = len(tags.get(_METAMORPH_PLANES, empty).data) // _RATIONAL_SIZE
        self._plane_count = max(self._description.plane_count, metamorph_count, page_count)
        # ImageJ, MetaMorph and tifffile can store all planes contiguously, after a single IFD.
        available = page_count
        if page_count == 1 and first.is_final:
            available = (self._file.filehandle.size - first.dataoffsets[0]) // first.nbytes
        if self._plane_count > max(available, page_count):
            raise InputError(
                f"truncated or unsupported: it declares {self._plane_count} planes, and "
                f"{available} can be read"
            )

    def _open_page(self, index: int) -> Any:
        self._file.filehandle.seek(self._offsets[min(index, len(self._offsets) - 1)])
        page = tifffile.TiffPage(self._file, index)
        tiff_pixels.check_page(page, self._max_megapixels)
        return page

    def get_channel(self, index: int) -> Hashable:
        """Returns a key that is equal for the slices and time points of one channel."""
        return self._description.get_channel(index)

    def __len__(self) -> int:
        return self._plane_count

    def __getitem__(self, index: int) -> ImagePage:  # type: ignore[override]
        if index >= len(self):
            raise IndexError(index)
        has_directory = index < len(self._offsets)
        with self._lock, translate_decoding_errors():
            source = self._open_page(index)
            page = tiff_pixels.decode_page(source, 0 if has_directory else index)
            directory = self._reader.read_directory(source.offset) if has_directory else {}
        # The palette of a measurement only displays it, and the indices are the data.
        is_measurement = self._description.is_measurement
        if not (is_measurement and source.bitspersample in (8, 16)):
            page = expand_palette(page)
        page.encoding["layout"] = self._reader.layout
        page.encoding["has_independent_channels"] = (
            is_measurement and page.color_count == 1 and not any(page.extra_samples)
        )
        if index == 0:
            self._update_first_page(page, directory)
        page.metadata = tiff_tags.parse_metadata(directory, self._reader.layout)
        return page

    def _update_first_page(self, page: ImagePage, directory: ifd.Directory) -> None:
        content = self._description.content
        if content is None:
            del directory[exif.IMAGE_DESCRIPTION]
            page.dropped_features.append("the OME-XML, which describes planes in other files")
        elif content != self._stored_description:
            directory[exif.IMAGE_DESCRIPTION] = ifd.Entry(ifd.ASCII, content)
        page.encoding["must_be_rewritten"] = content != self._stored_description
        if self._has_sub_images:
            raise InputError("it has full-resolution images in sub-IFDs; save them as pages")
        if self._has_previews:
            page.dropped_features.append("the reduced-resolution pages and masks")
