"""BMP input, through Pillow."""

import io

import numpy as np
from PIL import BmpImagePlugin

from pdjax.errors import InputError
from pdjax.image_io.image_page import ImagePage, MetadataBlock, Resolution, check_image_size


def read_bmp(content: bytes, max_megapixels: float) -> ImagePage:
    """Decodes a BMP. A palette becomes RGB."""
    try:
        image = BmpImagePlugin.BmpImageFile(io.BytesIO(content))
        check_image_size(*image.size, max_megapixels)
        mode = {"1": "L", "P": "RGB"}.get(image.mode, image.mode)
        pixels = np.atleast_3d(np.array(image.convert(mode)))
    except (OSError, SyntaxError) as error:
        raise InputError(f"corrupt or truncated ({error})") from None
    x, y = image.info.get("dpi", (0, 0))
    metadata = [MetadataBlock("resolution", Resolution(x, y, 2))] if x and y else []
    return ImagePage(pixels, "bmp", min(len(mode), 3), (2,) * (mode == "RGBA"), metadata)
