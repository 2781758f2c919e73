"""The softness of a photograph at full resolution."""

import jax
import jax.numpy as jnp

from pdjax.noise.sampling import ScalarSampler
from pdjax.ops.color import to_luma
from pdjax.ops.filters import blur_chroma, gaussian_blur

_LENS_BLUR_RANGE = (0.5, 1.4)
_SHARPENING_SIGMA_RANGE = (0.8, 2)
_SHARPENING_RANGE, _SHARPENING_PROBABILITY = (0, 1.2), 0.5
_CHROMA_BLUR_RANGE = (0.2, 2)


def simulate_lens(sampler: ScalarSampler, image: jax.Array) -> jax.Array:
    """Blurs (H, W, 3), and then sharpens its luma and smooths its chroma as a camera may."""
    blurred = gaussian_blur(image, sampler.sample_uniform(_LENS_BLUR_RANGE), 3)
    luma = to_luma(blurred)
    detail = luma - gaussian_blur(luma, sampler.sample_uniform(_SHARPENING_SIGMA_RANGE), 4)
    amount = sampler.sample_or_zero(_SHARPENING_RANGE, _SHARPENING_PROBABILITY)
    chroma_sigma = sampler.sample_uniform(_CHROMA_BLUR_RANGE)
    return blur_chroma(blurred + detail * amount, chroma_sigma, 4).clip(0, 1)


def zoom_image(image: jax.Array, zoom: jax.Array) -> jax.Array:
    """Enlarges the top left of (H, W, C) by `zoom`, keeping the shape."""
    arguments = image.shape, (0, 1), jnp.full(2, zoom), jnp.zeros(2), "cubic"
    return jax.image.scale_and_translate(image, *arguments, antialias=False).clip(0, 1)
