"""The change of the estimated noise with the stride (Eq. 5), and its threshold."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from pdjax.noise.synthetic import MAX_SIGMA, add_awgn
from pdjax.ops.metrics import compute_histogram
from pdjax.ops.texture_maps import safe_sqrt
from pdjax.ops.validation import check_static_integer, validate_image
from pdjax.pixel_shuffle.lag_ratios import MAX_STRIDE
from pdjax.pixel_shuffle.noise_maps import MapDenoiser, check_map_denoiser
from pdjax.pixel_shuffle.sub_images import split_sub_images

_HISTOGRAM_BIN_COUNT = 10


def compute_level_histogram(maps: jax.Array, where: jax.Array | bool = True) -> jax.Array:
    """Returns the histograms, (..., C, 10), of the Gaussian half of `maps`, (..., H, W, 2C)."""
    return compute_histogram(maps[..., : maps.shape[-1] // 2], _HISTOGRAM_BIN_COUNT, 1, where)


def compute_smooth_level_histogram(
    maps: jax.Array, where: jax.Array, kernel_sigma: float
) -> jax.Array:
    """Is `compute_level_histogram` with a kernel of `kernel_sigma` bins, equal in sqrt(level).

    A nearly constant map fills one plain bin, so r_s would miss any change within the bin and
    report the smallest one across its edge. The error of an estimate also grows with its level.
    """
    positions = _HISTOGRAM_BIN_COUNT * safe_sqrt(maps[..., : maps.shape[-1] // 2, None])
    offsets = (positions - jnp.arange(_HISTOGRAM_BIN_COUNT) - 0.5) / kernel_sigma
    weights = jax.nn.softmax(-jnp.square(offsets) / 2)
    return weights.mean((-4, -3), where=jnp.expand_dims(where, -1))


def compute_histogram_distances(histograms: jax.Array) -> jax.Array:
    """Applies Eq. 5 to the histograms at strides 1 to S + 1, (..., S + 1, C, 10): (..., S)."""
    return jnp.square(jnp.diff(histograms, axis=-3)).sum(-1).mean(-1)


@jax.jit(static_argnums=2)
def _compute_changing_factors(model: MapDenoiser, image: jax.Array, max_stride: int) -> jax.Array:
    maps = (model.estimate_noise(split_sub_images(image, s)) for s in range(1, max_stride + 2))
    histograms = [model.compute_level_histogram(x).mean(-3) for x in maps]
    return compute_histogram_distances(jnp.stack(histograms, -3))


def changing_factors(
    model: MapDenoiser, noisy: ArrayLike, *, max_stride: int = MAX_STRIDE
) -> jax.Array:
    """Computes r_s (Eq. 5), which is near 0 once the noise is white at stride s.

    r_s is the squared distance between the histograms of the estimated Gaussian level at strides
    s and s + 1, averaged over the channels. The bundled model's histograms are smoothed.

    Args:
        model: a basis model.
        noisy: (..., H, W, C), in [0, 1].
        max_stride: the last s, static under jit.

    Returns:
        r_1 to r_max, (..., max_stride).

    >>> import pdjax
    >>> changing_factors(pdjax.load("basis"), jnp.full((32, 32, 3), 0.5), max_stride=2).shape
    (2,)
    """
    check_map_denoiser(model, "changing_factors")
    check_static_integer(max_stride, "max_stride")
    image = validate_image(noisy, "noisy", channels=(1, 3))
    return _compute_changing_factors(model, image, int(max_stride))


def calibrate_threshold(
    key: jax.Array,
    model: MapDenoiser,
    clean: ArrayLike,
    *,
    rounds: int = 100,
    max_stride: int = MAX_STRIDE,
) -> jax.Array:
    """Calibrates tau for a model's estimator, as the paper does.

    Args:
        key: a PRNG key.
        model: a basis model.
        clean: noise-free images, (..., H, W, C).
        rounds: each adds white noise of a random level to each image, and takes the largest r_s.
        max_stride: the last s.

    Returns:
        The mean over the rounds, a scalar.

    >>> import pdjax
    >>> basis, flat = pdjax.load("basis"), jnp.full((32, 32, 3), 0.5)
    >>> calibrate_threshold(jax.random.key(0), basis, flat, rounds=1, max_stride=1).shape
    ()
    """
    check_static_integer(rounds, "rounds")
    images = validate_image(clean, "clean", channels=(1, 3))
    images = images.reshape(-1, *images.shape[-3:])

    def compute_max_factor(key: jax.Array, image: jax.Array) -> jax.Array:
        level_key, noise_key = jax.random.split(key)
        noisy = add_awgn(noise_key, image, jax.random.uniform(level_key) * MAX_SIGMA)
        return changing_factors(model, noisy, max_stride=max_stride).max()

    def run_round(keys: jax.Array) -> jax.Array:
        return jax.lax.map(lambda pair: compute_max_factor(*pair), (keys, images)).max()

    return jax.lax.map(run_round, jax.random.split(key, (int(rounds), len(images)))).mean()
