"""The effects of an image editor, for one (H, W, C) image."""

import jax
import jax.numpy as jnp

from pdjax.noise.camera.lens import zoom_image
from pdjax.noise.film import apply_toning
from pdjax.noise.jpeg import match_chroma_subsampling, simulate_jpeg
from pdjax.noise.sampling import ScalarSampler
from pdjax.ops.color import from_ycbcr, to_luma, to_ycbcr
from pdjax.ops.filters import gaussian_blur
from pdjax.ops.fusion import materialize

_CHROMA_BLUR_RANGE, _CHROMA_BLUR_PROBABILITY = (1.5, 5), 0.5
_SHARPENING_RANGE, _SHARPENING_PROBABILITY = (0, 1.2), 0.3
_JPEG_QUALITY_RANGE, _JPEG_PROBABILITY = (58, 97), 0.35
_JPEG_SUBSAMPLING_PROBABILITY = 0.7

_LOCAL_GAIN_RANGE = (0.28, 3.6)
_BOUNDARY_OFFSET_RANGE = (-0.35, 0.35)  # From the centre, as a fraction of the image size.
_BOUNDARY_WIDTH_RANGE = (0.2, 40)
_NOISE_FREE_REGION_PROBABILITY = 0.15

_ENLARGEMENT_RANGE, _REPLICATION_PROBABILITY = (1.6, 3.4), 0.4
_FRAME_WIDTH_RANGE = (-0.45, 0.45)  # As a fraction of the image size; a negative width is no side.

_CLEAN_GRAY_PROBABILITY, _CLEAN_TONING_PROBABILITY = 0.35, 0.15
_CLEAN_CONTRAST_RANGE, _CLEAN_CONTRAST_PROBABILITY = (0.7, 1.6), 0.3
_ROUNDING_PROBABILITY = 0.92


def round_to_8_bits(sampler: ScalarSampler, image: jax.Array) -> jax.Array:
    """Quantises most images. The others represent 16-bit files."""
    is_rounded = sampler.sample_bernoulli(_ROUNDING_PROBABILITY)
    return materialize(jnp.where(is_rounded, jnp.round(image * 255) / 255, image))


def _sharpen(sampler: ScalarSampler, luma: jax.Array) -> jax.Array:
    """Returns the term that an unsharp mask adds to `luma`."""
    amount = sampler.sample_or_zero(_SHARPENING_RANGE, _SHARPENING_PROBABILITY)
    return amount * (luma - gaussian_blur(luma, 1, 2))


def _compress(sampler: ScalarSampler, image: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns `image`, as a JPEG at random, and whether its chroma was subsampled."""
    is_jpeg = sampler.sample_bernoulli(_JPEG_PROBABILITY)
    is_subsampled = sampler.sample_bernoulli(_JPEG_SUBSAMPLING_PROBABILITY)
    compressed = simulate_jpeg(image, sampler.sample_uniform(_JPEG_QUALITY_RANGE), is_subsampled)
    return jnp.where(is_jpeg, compressed.clip(0, 1), image), is_jpeg & is_subsampled


def simulate_editor(
    sampler: ScalarSampler, noisy: jax.Array, clean: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Applies chroma noise reduction, sharpening and JPEG, each at random, to an RGB pair."""
    luma, chroma = jnp.split(to_ycbcr(noisy - clean), [1], -1)
    filtered = gaussian_blur(chroma, sampler.sample_log_uniform(_CHROMA_BLUR_RANGE), 10)
    is_filtered = sampler.sample_bernoulli(_CHROMA_BLUR_PROBABILITY)
    chroma = jnp.where(is_filtered, filtered * sampler.sample_uniform() ** 2, chroma)
    noise = from_ycbcr(jnp.concatenate([luma + _sharpen(sampler, luma), chroma], -1))
    edited, is_subsampled = _compress(sampler, (clean + noise).clip(0, 1))
    return edited, match_chroma_subsampling(clean, is_subsampled).clip(0, 1)


def sample_local_gain(sampler: ScalarSampler, height: int, width: int) -> jax.Array:
    """Returns a factor, (H, W, 1), that is 1 on one side of a random line."""
    angle = sampler.sample_uniform((0, 2 * jnp.pi))
    rows, columns = jnp.arange(height)[:, None] - height / 2, jnp.arange(width) - width / 2
    distance = rows * jnp.sin(angle) + columns * jnp.cos(angle)
    distance += sampler.sample_uniform(_BOUNDARY_OFFSET_RANGE) * min(height, width)
    mask = jax.nn.sigmoid(distance / sampler.sample_log_uniform(_BOUNDARY_WIDTH_RANGE))
    gain = sampler.sample_log_uniform(_LOCAL_GAIN_RANGE)
    gain *= ~sampler.sample_bernoulli(_NOISE_FREE_REGION_PROBABILITY)
    return 1 + (gain - 1) * mask[..., None]


def apply_local_gain(sampler: ScalarSampler, noisy: jax.Array, clean: jax.Array) -> jax.Array:
    """Scales the noise in part of the image, as a local edit or a collage does."""
    return (clean + (noisy - clean) * sample_local_gain(sampler, *clean.shape[:2])).clip(0, 1)


def enlarge_images(sampler: ScalarSampler, *images: jax.Array) -> tuple[jax.Array, ...]:
    """Enlarges the top left of each image, by cubic interpolation or by pixel replication."""
    zoom, offset = sampler.sample_log_uniform(_ENLARGEMENT_RANGE), sampler.sample_uniform((0, 3))
    rows, columns = (
        ((jnp.arange(length) + offset) // jnp.round(zoom)).astype(int)
        for length in images[0].shape[:2]
    )
    replicates = sampler.sample_bernoulli(_REPLICATION_PROBABILITY)
    return tuple(jnp.where(replicates, x[rows][:, columns], zoom_image(x, zoom)) for x in images)


def add_frame(sampler: ScalarSampler, *images: jax.Array) -> tuple[jax.Array, ...]:
    """Replaces some sides of each image by one value, as a frame or an overexposed sky does."""
    (top, bottom), (left, right) = sampler.sample_uniform(_FRAME_WIDTH_RANGE, (2, 2))
    rows, columns = (jnp.linspace(0, 1, length) for length in images[0].shape[:2])
    is_inside = ((rows >= top) & (rows <= 1 - bottom))[:, None] & (
        (columns >= left) & (columns <= 1 - right)
    )
    value = sampler.sample_uniform((-1, 2.5)).clip(0, 1)
    return tuple(jnp.where(is_inside[..., None], image, value) for image in images)


def edit_clean_image(key: jax.Array, clean: jax.Array) -> jax.Array:
    """Makes a noise-free image harder to recognise: gray, toned, sharpened or compressed."""
    sampler, channels = ScalarSampler(key), clean.shape[-1]
    image = jnp.broadcast_to(clean, (*clean.shape[:2], 3))
    contrast = sampler.sample_factor(_CLEAN_CONTRAST_RANGE, _CLEAN_CONTRAST_PROBABILITY)
    image += (contrast - 1) * (image - image.mean()) + _sharpen(sampler, to_luma(image))
    image, _ = _compress(sampler, image.clip(0, 1))
    gray = to_luma(image)
    is_toned = sampler.sample_bernoulli(_CLEAN_TONING_PROBABILITY)
    gray = jnp.where(is_toned, apply_toning(sampler, gray)[0], gray)
    image = jnp.where(sampler.sample_bernoulli(_CLEAN_GRAY_PROBABILITY), gray, image)
    return round_to_8_bits(sampler, image)[..., :channels]
