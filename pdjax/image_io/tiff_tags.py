"""The tags of a TIFF page as metadata blocks."""

from pdjax.image_io import exif, ifd
from pdjax.image_io.image_page import CONTENT_CREDENTIALS, Kind, MetadataBlock

KINDS_BY_TAG: dict[int, Kind] = {700: "xmp", 33723: "iptc", 34377: "photoshop", 34675: "icc"}
SUB_IFDS = 330
# These describe the pixel encoding, and are replaced.
ENCODING_TAGS = frozenset(
    (256, 257, 258, 259, 262, 266, 273, 277, 278, 279, 284, 288, 289, 292, 293, 317, 320)
) | {*range(322, 326), SUB_IFDS, 338, 339, 347, *range(512, 522), *range(529, 533), 32997, 32998}
_SUBFILE_TAGS = (254, 255, 297)
# Georeferencing, which a crop invalidates, and ImageJ's overlays with their lengths.
_POSITIONAL_TAGS = (33550, 33922, 34264, 50838, 50839)
_DERIVED_TAGS = {
    37724: "the Photoshop layers",
    52545: CONTENT_CREDENTIALS,
    50784: "the SketchBook layers",
    # These point into the source file.
    **dict.fromkeys(range(33628, 33632), "MetaMorph's description of the planes"),
    34412: "the LSM description",
}


def parse_metadata(directory: ifd.Directory, layout: ifd.Layout) -> list[MetadataBlock]:
    """Returns a block for the EXIF tags together, and one for each other tag."""
    import tifffile

    descriptive = {code: directory[code] for code in exif.DESCRIPTIVE_TAGS & directory.keys()}
    blocks = []
    if descriptive:
        blocks.append(
            MetadataBlock("exif", exif.build_exif(descriptive, layout.byte_order), descriptive)
        )
    for code, entry in directory.items():
        if code in KINDS_BY_TAG:
            blocks.append(MetadataBlock(KINDS_BY_TAG[code], entry.data, {code: entry}))
        elif code not in ENCODING_TAGS and code not in descriptive:
            kind: Kind = "private" if code in _POSITIONAL_TAGS else "text"
            if code in _DERIVED_TAGS or entry.type in ifd.POINTER_TYPES:
                kind = "derived"
            name = tifffile.TIFF.TAGS.get(code, str(code))
            value = None if code in _SUBFILE_TAGS else entry.data
            label = _DERIVED_TAGS.get(code, f"the TIFF tag {name}")
            blocks.append(MetadataBlock(kind, value, {code: entry}, label))
    return blocks
