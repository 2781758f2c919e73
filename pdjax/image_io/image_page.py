"""One decoded image, with all the metadata that its file has."""

import dataclasses
from typing import Any, Literal, NamedTuple

import numpy as np

from pdjax.errors import InputError

MAX_MEGAPIXELS = 500
MAX_CHANNEL_COUNT = 1024
CONTENT_CREDENTIALS = "the Content Credentials (C2PA)"
# `max_megapixels` allows this many samples for each pixel.
_SAMPLES_PER_PIXEL = 5
# "private" is any binary block that pdjax does not interpret, and "text" is any textual one.
# A "derived" block contains or certifies the source's pixels, so no other pixels may carry it.
Kind = Literal[
    "exif",
    "xmp",
    "icc",
    "color",
    "resolution",
    "iptc",
    "photoshop",
    "comment",
    "text",
    "private",
    "derived",
]
_NAMES = {
    "exif": "EXIF",
    "xmp": "XMP",
    "icc": "the ICC profile",
    "color": "the colour description",
    "resolution": "the resolution",
    "iptc": "IPTC",
    "photoshop": "the IPTC and Photoshop resources",
    "comment": "the comment",
}


class Resolution(NamedTuple):
    """Pixels per unit. `unit` is as in TIFF: 1 for none, 2 for inch, 3 for centimetre."""

    x: float
    y: float
    unit: int


class MetadataBlock(NamedTuple):
    """One item of metadata.

    Attributes:
        kind: what it is.
        value: its content, independently of the file format. For most kinds this is bytes.
        stored: its segments, chunks or tags as the source file has them, which a file of the same
            format receives unchanged. None after an edit.
        label: its name in messages, if `kind` does not give one.
    """

    kind: Kind
    value: Any
    stored: Any = None
    label: str = ""

    @property
    def name(self) -> str:
        return self.label or _NAMES[self.kind]


@dataclasses.dataclass
class ImagePage:
    """One image of a file.

    Attributes:
        pixels: (H, W, C): gray, RGB or CMYK, and then the extra channels.
        format: of the source file.
        color_count: 1, 3 or 4.
        extra_samples: for each extra channel, as in TIFF: 0 for data such as infrared, 1 for
            premultiplied alpha, 2 for alpha.
        metadata: in the order of the source file.
        encoding: details of the source's pixel encoding, for the writer of the same format.
        dropped_features: the names of what the output will not have.
    """

    pixels: np.ndarray
    format: str
    color_count: int
    extra_samples: tuple[int, ...] = ()
    metadata: list[MetadataBlock] = dataclasses.field(default_factory=list)
    encoding: dict[str, Any] = dataclasses.field(default_factory=dict)
    dropped_features: list[str] = dataclasses.field(default_factory=list)

    @property
    def colors(self) -> np.ndarray:
        """A view of the colour channels."""
        return self.pixels[..., : self.color_count]

    @property
    def alpha(self) -> np.ndarray | None:
        """A view of the alpha channel, (H, W), if there is one."""
        indices = [i for i, meaning in enumerate(self.extra_samples) if meaning]
        return self.pixels[..., self.color_count + indices[0]] if indices else None

    def get_metadata(self, kind: Kind) -> Any:
        """Returns the value of the first block of this `kind`, or None."""
        return next((block.value for block in self.metadata if block.kind == kind), None)


def check_image_size(
    width: int, height: int, max_megapixels: float, channel_count: int = 1
) -> None:
    """Raises InputError if the image exceeds `max_megapixels` or MAX_CHANNEL_COUNT."""
    if channel_count > MAX_CHANNEL_COUNT:
        raise InputError(f"it has {channel_count} channels; the limit is {MAX_CHANNEL_COUNT}")
    if width * height * max(channel_count / _SAMPLES_PER_PIXEL, 1) > max_megapixels * 1e6:
        channels = f" x {channel_count} channels" * (channel_count > _SAMPLES_PER_PIXEL)
        raise InputError(
            f"{width} x {height}{channels} exceeds the limit of {max_megapixels:g} megapixels",
            "max_megapixels",
        )
