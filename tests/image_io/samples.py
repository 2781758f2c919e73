"""A small noisy photograph, and metadata for it."""

import numpy as np
import PIL.Image
import PIL.ImageCms
import PIL.ImageOps
import PIL.IptcImagePlugin
import PIL.PngImagePlugin

from tests.support import (
    add_white_noise,
    load_photograph,
    quantize,
)

CLEAN = load_photograph(48, 64)
NOISY = quantize(add_white_noise(CLEAN))
XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/">a caption</x:xmpmeta>'
PROFILE = PIL.ImageCms.ImageCmsProfile(PIL.ImageCms.createProfile("sRGB")).tobytes()
MAKE, ORIENTATION, EXIF, GPS, ISO, MAKER_NOTE = 271, 274, 34665, 34853, 34855, 37500
SUFFIXES = ".jpg", ".png", ".tif", ".webp"


def save_with_metadata(name, orientation=1):
    """Saves a photograph with metadata through Pillow, which pdjax does not use."""
    exif = PIL.Image.Exif()
    exif.update({MAKE: "Pinhole", ORIENTATION: orientation})
    exif[EXIF], exif[GPS] = {ISO: 6400, MAKER_NOTE: b"from the maker"}, {1: "N"}
    options = {"xmp": XMP, "quality": 98}
    if name.endswith(".tif"):
        exif[700], options = XMP, {}
    if name.endswith(".png"):
        options = {"pnginfo": PIL.PngImagePlugin.PngInfo()}
        options["pnginfo"].add_itxt("XML:com.adobe.xmp", XMP)
    PIL.Image.fromarray(NOISY).save(name, exif=exif.tobytes(), icc_profile=PROFILE, **options)
    return name


def read_upright(name):
    with PIL.Image.open(name) as image:
        return np.asarray(PIL.ImageOps.exif_transpose(image))
