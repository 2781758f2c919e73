"""The NumPy interface: `denoise` and `estimate_noise_profile`."""

from collections.abc import Callable
from typing import Literal

import jax
import numpy as np
from numpy.typing import ArrayLike

from pdjax.inference.denoiser import Denoiser
from pdjax.inference.profiles import sample_images
from pdjax.models.texture.noise_profile import NoiseProfile
from pdjax.serialization.loading import ModelSource
from pdjax.tiling import arrays


def denoise(
    image: ArrayLike,
    model: ModelSource | Callable[[jax.Array], jax.Array] = "photo",
    *,
    strength: float = 1.0,
    luma: float | None = None,
    chroma: float | None = None,
    texture: float | None = None,
    stride: int | Literal["auto"] | None = None,
    blend: float | None = None,
    sigma: float | None = None,
    impulse: float | None = None,
    noise_profile: NoiseProfile | None = None,
    ensemble: bool = False,
    tile: int | None = None,
    halo: int | None = None,
    independent_channels: bool = False,
) -> np.ndarray:
    """Denoises an image of any size. An option that the model does not use is an error.

    Args:
        image: integers or finite floats in any units; (H, W), or (..., H, W, C) with 1 to 4
            channels. With 2 or 4, the last is alpha, and is returned unchanged.
        model: a loaded model, anything that `load` takes, or a JAX function from one (H, W, C)
            float image to another.
        strength: from 0, which changes nothing, to 4.
        luma: the strength for luma noise, instead of `strength`.
        chroma: the strength for chroma noise, instead of `strength`.
        texture: c, for texture models: 1 by default; lower keeps noise in textured regions.
        stride: s, for basis models: "auto" by default, or 1 to 8.
        blend: k, for basis models: 0 by default; up to 1 smooths more.
        sigma: the known standard deviation of the noise: on a scale of 0 to 1 for uint8 and
            uint16, and otherwise in the image's units.
        impulse: for basis models, the known impulse ratio. If only one of `sigma` and `impulse`
            is given, the other is 0.
        noise_profile: from `estimate_noise_profile`, instead of this image's own.
        ensemble: average the eight flips and rotations, at eight times the work.
        tile: the tile size. It sets memory use, and changes the result by at most one 8-bit level.
        halo: for a function, the radius of its receptive field in pixels.
        independent_channels: each of any number of channels is a separate measurement, with its
            own range and noise. None is alpha.

    Returns:
        An array of the shape and dtype of `image`.

    >>> denoise(np.full((20, 30, 3), 128, np.uint8))[0, 0]
    array([128, 128, 128], dtype=uint8)
    """
    denoiser = Denoiser(
        model,
        strength=strength,
        luma=luma,
        chroma=chroma,
        texture=texture,
        stride=stride,
        blend=blend,
        sigma=sigma,
        impulse=impulse,
        noise_profile=noise_profile,
        ensemble=ensemble,
        tile=tile,
        halo=halo,
        independent_channels=independent_channels,
    )
    return denoiser(image)


def estimate_noise_profile(image: ArrayLike, model: ModelSource = "photo") -> NoiseProfile:
    """Measures the noise as `denoise` does, for inspection or for reuse on other images.

    Args:
        image: as for `denoise`. A batch gives one profile for all of its images.
        model: `photo`, `photo-large`, or another model with a noise profile.

    Returns:
        The profile.

    >>> estimate_noise_profile(np.full((64, 64, 3), 128, np.uint8)).has_noise
    False
    """
    images = arrays.validate_host_images(image)
    frames = (images[index] for index in np.ndindex(images.shape[:-3]))
    parts = [(arrays.get_color_channels(x), arrays.get_alpha(x)) for x in frames]
    blocks = sample_images(parts, len(parts))
    return Denoiser(model).estimate_noise_profile(blocks)
