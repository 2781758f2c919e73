"""DNG opcodes. Gain maps, which correct lens shading, are the only ones that pdjax applies."""

import struct
from collections.abc import Iterator

import numpy as np

from pdjax.errors import InputError
from pdjax.image_io.raw import tags
from pdjax.image_io.raw.raw_image import RawImage

_GAIN_MAP = 9
_GAIN_MAP_HEADER = struct.Struct(">8I2I4dI")
_NAMES = {
    **dict.fromkeys((1, 2, 14), "the correction of lens distortion"),
    3: "the correction of vignetting",
    **dict.fromkeys((4, 5), "the list of bad pixels"),
}
_MAX_OPCODE_COUNT = 64
_STRIP_HEIGHT = 256


def _iterate_opcodes(raw: RawImage) -> Iterator[tuple[bool, int, bytes]]:
    """Yields whether each opcode is an applicable gain map, its ID and its parameters."""
    for code in tags.OPCODE_LISTS:
        data, position = raw.directory[code].data if code in raw.directory else b"", 4
        for _ in range(min(int.from_bytes(data[:4]), _MAX_OPCODE_COUNT)):
            opcode, size = (int.from_bytes(data[position + i : position + i + 4]) for i in (0, 12))
            position += 16 + size
            is_applicable = opcode == _GAIN_MAP and code == tags.OPCODE_LISTS[1]
            yield is_applicable, opcode, data[position - size : position]


def list_unapplied_opcodes(raw: RawImage) -> list[str]:
    """Names the opcodes that `apply_gain_maps` ignores."""
    opcodes = (opcode for is_applicable, opcode, _ in _iterate_opcodes(raw) if not is_applicable)
    return list(dict.fromkeys(_NAMES.get(code, f"the DNG opcode {code}") for code in opcodes))


def _compute_interpolation(
    indices: np.ndarray, length: int, point_count: int, spacing: float, origin: float
) -> np.ndarray:
    """Returns the weight of each of a map's points at each index of an axis."""
    positions = ((indices + 0.5) / length - origin) / (spacing or 1)
    distances = positions.clip(0, point_count - 1)[:, None] - np.arange(point_count)
    return (1 - np.abs(distances)).clip(0).astype(np.float32)


def _apply_gain_map(raw: RawImage, parameters: bytes) -> None:
    top, left, bottom, right, plane, plane_count, *rest = _GAIN_MAP_HEADER.unpack_from(parameters)
    pitches, point_counts, spacings, origins = (rest[i : i + 2] for i in range(0, 8, 2))
    gains = np.frombuffer(parameters, ">f4", offset=_GAIN_MAP_HEADER.size)
    gains = np.nan_to_num(gains.reshape(*point_counts, rest[-1]).astype(np.float32))
    origin = raw.active_origin
    area = raw.samples[origin[0] : raw.visible[0].stop, origin[1] : raw.visible[1].stop]
    rows, columns = (
        np.arange(start, min(stop, length), pitch)
        for start, stop, length, pitch in zip(
            (top, left), (bottom, right), area.shape[:2], pitches, strict=True
        )
    )
    vertical, horizontal = map(
        _compute_interpolation, (rows, columns), area.shape, point_counts, spacings, origins
    )
    black_rows, black_columns = (
        (indices + start - part.start) % period
        for indices, start, part, period in zip(
            (rows, columns), origin, raw.visible, raw.black_level.shape[:2], strict=True
        )
    )
    for channel in range(plane, min(plane + plane_count, area.shape[-1])):
        row_gains = gains[..., min(channel - plane, gains.shape[-1] - 1)] @ horizontal.T
        samples = area[top : bottom : pitches[0], left : right : pitches[1], channel]
        levels = raw.black_level[:, black_columns, channel].astype(np.float32)
        for start in range(0, len(rows), _STRIP_HEIGHT):
            strip = np.s_[start : start + _STRIP_HEIGHT]
            black = levels[black_rows[strip]]
            corrected = black + (samples[strip] - black) * (vertical[strip] @ row_gains)
            samples[strip] = np.rint(corrected).clip(0, raw.white_level)


def apply_gain_maps(raw: RawImage) -> None:
    """Multiplies the samples by the gain maps of the second opcode list, in place."""
    for is_applicable, _, parameters in _iterate_opcodes(raw):
        try:
            if is_applicable:
                _apply_gain_map(raw, parameters)
        except (struct.error, ValueError, IndexError, ZeroDivisionError):
            raise InputError("its gain map is corrupt") from None
