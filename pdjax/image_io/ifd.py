"""TIFF image file directories (IFDs), which are also the structure of EXIF.

Values stay uninterpreted bytes, and a maker note can keep its file offset. TIFF libraries offer
neither, and so alter text and break the absolute pointers inside maker notes.
"""

import contextlib
import io
import struct
from collections.abc import Container
from typing import Any, BinaryIO, NamedTuple

from pdjax.errors import InputError

BYTE, ASCII, SHORT, LONG, RATIONAL, UNDEFINED, SRATIONAL, LONG8 = 1, 2, 3, 4, 5, 7, 10, 16
POINTER_TYPES = (13, 18)
EXIF_IFD, GPS_IFD, INTEROP_IFD, MAKER_NOTE = 34665, 34853, 40965, 37500
_TYPE_SIZES = dict(zip((*range(1, 14), 16, 17, 18), map(int, "1124811248484888"), strict=True))
_INTEGER_FORMATS = {BYTE: "B", SHORT: "H", LONG8: "Q", 18: "Q", SRATIONAL: "i"} | dict.fromkeys(
    (LONG, RATIONAL, 13), "I"
)
_MAX_NESTING = 2
# Entries may share their data, so a small file could otherwise declare any amount.
_MAX_DIRECTORY_BYTES, _MAX_SHARING_FACTOR = 2**31, 8
_MAX_ENTRY_COUNT = 4096
_BIG_TIFF_VERSION = 43


class Entry(NamedTuple):
    """A tag's value. `offset` is that of `data` in the source, and `children` is a sub-IFD."""

    type: int
    data: bytes
    offset: int = 0
    children: "dict[int, Entry] | None" = None


Directory = dict[int, Entry]


class Layout(NamedTuple):
    """The byte order, "<" or ">", and whether offsets have 64 bits."""

    byte_order: str = "<"
    is_big: bool = False

    @property
    def offset_format(self) -> str:
        return self.byte_order + ("Q" if self.is_big else "I")

    @property
    def count_format(self) -> str:
        return self.byte_order + ("Q" if self.is_big else "H")

    @property
    def offset_size(self) -> int:
        return 8 if self.is_big else 4

    def pack_entry(self, type: int, *values: int) -> Entry:
        """Builds an entry of integers. A RATIONAL takes a numerator and a denominator."""
        return Entry(
            type, struct.pack(self.byte_order + _INTEGER_FORMATS[type] * len(values), *values)
        )

    def unpack_entry(self, entry: Entry | None) -> tuple[int, ...]:
        """Inverts `pack_entry`. An absent or non-integer entry has no values."""
        if entry is None or entry.type not in _INTEGER_FORMATS:
            return ()
        unpacked = struct.iter_unpack(self.byte_order + _INTEGER_FORMATS[entry.type], entry.data)
        return tuple(value for (value,) in unpacked)

    def unpack_numbers(self, entry: Entry | None) -> list[float]:
        """Is `unpack_entry`, but divides rationals. A denominator of 0 gives 0."""
        values = self.unpack_entry(entry)
        if entry is None or entry.type not in (RATIONAL, SRATIONAL):
            return list(values)
        return [a / b if b else 0 for a, b in zip(values[::2], values[1::2], strict=True)]


class DirectoryReader:
    """Reads the IFDs of a TIFF structure at the start of `file`."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._size = file, file.seek(0, io.SEEK_END)
        self._remaining_bytes = 0
        byte_order = {b"II": "<", b"MM": ">"}.get(self._read(0, 2))
        if byte_order is None:
            raise InputError("the TIFF or EXIF header is corrupt")
        self.layout = Layout(byte_order, self._unpack(byte_order + "H", 2) == _BIG_TIFF_VERSION)
        self.first_offset = self._unpack(self.layout.offset_format, self.layout.offset_size)

    def _read(self, offset: int, size: int) -> bytes:
        if offset + size > self._size:
            raise InputError("the TIFF or EXIF structure is corrupt or truncated")
        self._file.seek(offset)
        return self._file.read(size)

    def _unpack(self, format: str, offset: int) -> Any:
        return struct.unpack(format, self._read(offset, struct.calcsize(format)))[0]

    def _list_entry_offsets(self, offset: int) -> range:
        start, step = (
            offset + struct.calcsize(self.layout.count_format),
            4 + 2 * self.layout.offset_size,
        )
        offsets = range(start, start + step * self._unpack(self.layout.count_format, offset), step)
        self._read(offsets.stop, 0)
        if len(offsets) > _MAX_ENTRY_COUNT:
            raise InputError(f"an IFD has {len(offsets)} entries; the limit is {_MAX_ENTRY_COUNT}")
        return offsets

    def find_link(self, offset: int) -> tuple[int, int]:
        """Returns the position and value of the pointer to the IFD that follows `offset`."""
        position = self._list_entry_offsets(offset).stop
        return position, self._unpack(self.layout.offset_format, position)

    def list_directories(self) -> list[int]:
        """Returns the offsets of the chain of IFDs, or raises InputError if it is broken."""
        offsets: dict[int, None] = {}
        offset = self.first_offset
        while offset:
            if offset in offsets:
                raise InputError("corrupt: its chain of pages is a cycle")
            offsets[offset] = None
            offset = self.find_link(offset)[1]
        return list(offsets)

    def read_directory(self, offset: int, codes: Container[int] | None = None) -> Directory:
        """Reads the IFD at `offset` with its sub-IFDs, and skips entries that are unreadable.

        Args:
            offset: of the IFD.
            codes: the tags to read; by default, all.
        """
        self._remaining_bytes = min(_MAX_SHARING_FACTOR * self._size, _MAX_DIRECTORY_BYTES)
        return self._read_entries(offset, codes, 0)

    def _read_entry(self, position: int, type: int) -> Entry:
        layout = self.layout
        size = _TYPE_SIZES[type] * self._unpack(layout.offset_format, position + 4)
        start = position + 4 + layout.offset_size
        if size > layout.offset_size:
            start = self._unpack(layout.offset_format, start)
        data = self._read(start, size)
        self._remaining_bytes -= size
        return Entry(type, data, start)

    def _read_entries(self, offset: int, codes: Container[int] | None, depth: int) -> Directory:
        directory: Directory = {}
        seen_codes = set()
        for position in self._list_entry_offsets(offset):
            code, type = struct.unpack(self.layout.byte_order + "HH", self._read(position, 4))
            is_pointer = code in (EXIF_IFD, GPS_IFD, INTEROP_IFD)
            is_selected = codes is None or code in codes
            if code in seen_codes or not is_selected or (is_pointer and depth == _MAX_NESTING):
                continue
            seen_codes.add(code)
            with contextlib.suppress(InputError, KeyError, IndexError):
                entry = self._read_entry(position, type)
                if is_pointer:
                    target = self.layout.unpack_entry(entry)[0]
                    entry = entry._replace(children=self._read_entries(target, None, depth + 1))
                directory[code] = entry
            if self._remaining_bytes < 0:
                raise InputError("corrupt: its tags declare more data than it contains")
        return directory


def find_maker_note(directory: Directory) -> Entry | None:
    """Returns the maker note in the Exif sub-IFD of `directory`."""
    return (directory[EXIF_IFD].children or {}).get(MAKER_NOTE) if EXIF_IFD in directory else None


class DirectoryWriter:
    """Writes a TIFF structure to an empty `file`.

    Args:
        file: seekable.
        layout: of the file.
        pinned: bytes to write at their original offset. A maker note inside them stays in place.
    """

    def __init__(self, file: BinaryIO, layout: Layout, pinned: Entry | None = None) -> None:
        self._file, self._layout = file, layout
        version = (_BIG_TIFF_VERSION, 8, 0) if layout.is_big else (42,)
        file.write(b"II" if layout.byte_order == "<" else b"MM")
        file.write(layout.pack_entry(SHORT, *version).data + bytes(layout.offset_size))
        self._link_position, self._end, self._pinned = layout.offset_size, file.tell(), range(0)
        if pinned and pinned.offset >= self._end:
            self._pinned = range(pinned.offset, pinned.offset + len(pinned.data))
            self._write_at(pinned.offset, pinned.data)

    def _write_at(self, offset: int, data: bytes) -> None:
        self._file.seek(offset)
        self._file.write(data)

    def append_data(self, data: bytes) -> int:
        """Writes `data` at the next free even offset, and returns that."""
        offset = self._end + self._end % 2
        if offset < self._pinned.stop and offset + len(data) > self._pinned.start:
            offset = self._pinned.stop + self._pinned.stop % 2
        self._write_at(offset, data)
        self._end = offset + len(data)
        return offset

    def _write_directory(self, directory: Directory) -> int:
        layout, fields = self._layout, [struct.pack(self._layout.count_format, len(directory))]
        for code, entry in sorted(directory.items()):
            if entry.children is not None:
                offset = self._write_directory(entry.children)
                entry = layout.pack_entry(LONG8 if layout.is_big else LONG, offset)
            value = entry.data.ljust(layout.offset_size, b"\0")
            if len(value) > layout.offset_size:
                is_pinned = code == MAKER_NOTE and entry.offset in self._pinned
                offset = entry.offset if is_pinned else self.append_data(value)
                value = struct.pack(layout.offset_format, offset)
            count = struct.pack(layout.offset_format, len(entry.data) // _TYPE_SIZES[entry.type])
            fields += [layout.pack_entry(SHORT, code, entry.type).data, count, value]
        return self.append_data(b"".join(fields) + bytes(layout.offset_size))

    def append_directory(self, directory: Directory) -> None:
        """Writes the IFD of the next page."""
        offset = self._write_directory(directory)
        self._write_at(self._link_position, struct.pack(self._layout.offset_format, offset))
        self._link_position = self._end - self._layout.offset_size
