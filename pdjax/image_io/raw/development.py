"""A plain rendering of a raw image: LibRaw's demosaicing, an exposure and a highlight roll-off."""

import io

import numpy as np
from PIL import Image

from pdjax.image_io import exif
from pdjax.image_io.image_page import ImagePage, MetadataBlock
from pdjax.image_io.raw import opcodes, tags
from pdjax.image_io.raw.raw_image import RawImage
from pdjax.image_io.raw.reading import use_libraw
from pdjax.ops.working_space import decode_srgb, encode_srgb

_WHITE = 65535
# In stops above the exposure at which the sensor's white level is white.
_DEFAULT_EXPOSURE, _EXPOSURE_RANGE = 0.7, (-1.5, 4)
_KNEE = 0.5
_SAMPLE_SIZE = 256
_STRIP_HEIGHT = 64


def _compute_tone_curve(linear: np.ndarray, peak: float) -> np.ndarray:
    """Is linear below a knee, and then reaches 1 at `peak` (extended Reinhard)."""
    excess, limit = ((x - _KNEE) / (1 - _KNEE) for x in (np.maximum(linear, _KNEE), max(peak, 1)))
    rolled_off = _KNEE + (1 - _KNEE) * excess * (1 + excess / limit**2) / (1 + excess)
    return np.minimum(linear, rolled_off)


def _measure_preview(raw: RawImage) -> float | None:
    """Returns the median linear brightness of the camera's own rendering, if there is one."""
    with use_libraw() as rawpy:
        try:
            data = raw.libraw.extract_thumb().data
            preview = (
                Image.open(io.BytesIO(data)) if isinstance(data, bytes) else Image.fromarray(data)
            )
            preview.thumbnail((_SAMPLE_SIZE,) * 2, Image.Resampling.NEAREST)
            pixels = np.asarray(preview.convert("RGB")) / np.float32(255)
        except (rawpy.LibRawError, OSError, ValueError, Image.DecompressionBombError):
            return None
    return float(np.median(decode_srgb(pixels, np).mean(-1)))


def _select_exposure(raw: RawImage, linear: np.ndarray, headroom: float) -> float:
    """Returns the stops at which `linear` is as bright as the preview, or a default."""
    if (expected := _measure_preview(raw)) is None:
        baseline = (*raw.get_numbers(tags.BASELINE_EXPOSURE), 0)[0]
        return float(np.clip(_DEFAULT_EXPOSURE + baseline, *_EXPOSURE_RANGE))
    step = max(linear.shape) // _SAMPLE_SIZE + 1
    median = np.median(linear[::step, ::step].mean(-1)) * headroom / _WHITE
    candidates = np.arange(*_EXPOSURE_RANGE, 0.05)
    rendered = [_compute_tone_curve(median * 2**stops, headroom * 2**stops) for stops in candidates]
    return float(np.interp(expected, rendered, candidates))


def _build_metadata(raw: RawImage, color_count: int) -> list[MetadataBlock]:
    import imagecodecs

    descriptive = {c: raw.directory[c] for c in exif.DESCRIPTIVE_TAGS & raw.directory.keys()}
    blocks = [MetadataBlock("exif", exif.build_exif(descriptive, raw.layout.byte_order, 2**24))]
    if tags.XMP in raw.directory:
        blocks.append(MetadataBlock("xmp", raw.directory[tags.XMP].data))
    if color_count == 3:
        blocks.append(MetadataBlock("icc", bytes(imagecodecs.cms_profile("srgb"))))
    return blocks


def _demosaic(raw: RawImage) -> tuple[np.ndarray, float]:
    """Returns linear sRGB, and the value of 65535 in units of the sensor's white level."""
    multipliers = (1 / raw.neutral).tolist()
    with use_libraw() as rawpy:
        pixels = raw.libraw.postprocess(
            output_bps=16,
            user_wb=[*multipliers, 1],
            user_flip=0,
            gamma=(1, 1),
            no_auto_bright=True,
            adjust_maximum_thr=0,
            highlight_mode=rawpy.HighlightMode.Blend,
            # For X-Trans, this selects Markesteijn's method with one pass instead of three.
            demosaic_algorithm=rawpy.DemosaicAlgorithm(2 if np.size(raw.pattern) > 4 else 3),  # type: ignore[arg-type]
        )
    return np.atleast_3d(pixels), max(multipliers) / min(multipliers)


def develop_raw(raw: RawImage) -> ImagePage:
    """Renders 16-bit sRGB with the camera's white balance and crop. It changes `raw.samples`."""
    opcodes.apply_gain_maps(raw)
    pixels, headroom = _demosaic(raw)
    if pixels.shape[:2] == raw.samples[raw.visible].shape[:2]:
        rows, columns = (
            slice(crop.start - part.start, crop.stop - part.start)
            for crop, part in zip(raw.default_crop, raw.visible, strict=True)
        )
        pixels = pixels[rows, columns]
    peak = headroom * 2 ** _select_exposure(raw, pixels, headroom)
    curve = encode_srgb(_compute_tone_curve(np.linspace(0, peak, _WHITE + 1), peak), np)
    table = np.rint(curve * _WHITE).astype(np.uint16)
    for top in range(0, len(pixels), _STRIP_HEIGHT):
        pixels[top : top + _STRIP_HEIGHT] = table.take(pixels[top : top + _STRIP_HEIGHT])
    unapplied = opcodes.list_unapplied_opcodes(raw)
    unapplied += ["the look of the DNG's profile"] * (tags.LOOK_TABLE in raw.directory)
    return ImagePage(
        pixels,
        "raw",
        pixels.shape[-1],
        metadata=_build_metadata(raw, pixels.shape[-1]),
        dropped_features=raw.dropped_features + unapplied,
    )
