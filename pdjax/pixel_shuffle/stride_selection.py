"""Stride selection, and the change of the estimated noise with the stride (Eq. 5)."""

from typing import Any, Literal, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from pdjax.errors import InputError
from pdjax.noise.synthetic import MAX_SIGMA, add_awgn
from pdjax.ops.blocks import extract_blocks
from pdjax.ops.metrics import compute_histogram
from pdjax.ops.sharding import map_batch_shards
from pdjax.ops.texture_maps import safe_sqrt
from pdjax.ops.validation import check_choice, check_range, check_static_integer, validate_image
from pdjax.pixel_shuffle import lag_ratios
from pdjax.pixel_shuffle.sub_images import split_sub_images

Rule = Literal["default", "paper"]
MAX_STRIDE = 4
_HISTOGRAM_BIN_COUNT = 10
_KERNEL_SIGMA = 0.7  # In bins.
_PAPER_THRESHOLD = 0.008


@runtime_checkable
class MapDenoiser(Protocol):
    """A pytree with a noise estimator E, and a denoiser R that reads E's maps."""

    @property
    def stride_2_threshold(self) -> float: ...

    def estimate_noise(self, noisy: ArrayLike) -> jax.Array: ...

    def compute_level_histogram(self, maps: jax.Array) -> jax.Array: ...

    def compute_flat_maps(self, max_maps: ArrayLike) -> jax.Array: ...

    def __call__(self, noisy: ArrayLike, maps: ArrayLike | None = None) -> jax.Array: ...


def check_map_denoiser(model: Any, feature: str) -> None:
    """Raises InputError, naming `feature`, unless `model` is a `MapDenoiser`."""
    if not isinstance(model, MapDenoiser):
        raise InputError(
            f'{feature} needs a model with a noise estimator, such as pdjax.load("basis"), '
            f"not a {type(model).__name__}"
        )


def estimate_noise(model: MapDenoiser, noisy: ArrayLike) -> jax.Array:
    """Runs the noise estimator E.

    Args:
        model: a basis model.
        noisy: (..., H, W, C), in [0, 1].

    Returns:
        Maps in [0, 1], (..., H, W, 2C): the Gaussian sigma divided by 75 / 255, and then the
        impulse ratio divided by `model.net.max_ratio`.

    >>> import pdjax
    >>> estimate_noise(pdjax.load("basis"), jnp.full((16, 16, 3), 0.5)).shape
    (16, 16, 6)
    """
    check_map_denoiser(model, "estimate_noise")
    return model.estimate_noise(noisy)


def compute_level_histogram(maps: jax.Array, where: jax.Array | bool = True) -> jax.Array:
    """Returns the histograms, (..., C, 10), of the Gaussian half of `maps`, (..., H, W, 2C)."""
    return compute_histogram(maps[..., : maps.shape[-1] // 2], _HISTOGRAM_BIN_COUNT, 1, where)


def compute_smooth_level_histogram(maps: jax.Array, where: jax.Array | bool = True) -> jax.Array:
    """Is `compute_level_histogram` with a Gaussian kernel, and bins equal in sqrt(level).

    A nearly constant map fills one plain bin, so r_s would miss any change within the bin and
    report the smallest one across its edge. The error of an estimate also grows with its level.
    """
    positions = _HISTOGRAM_BIN_COUNT * safe_sqrt(maps[..., : maps.shape[-1] // 2, None])
    offsets = (positions - jnp.arange(_HISTOGRAM_BIN_COUNT) - 0.5) / _KERNEL_SIGMA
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


def select_stride_from_factors(
    factors: ArrayLike, threshold: ArrayLike = _PAPER_THRESHOLD
) -> jax.Array:
    """Returns the smallest s whose r_s, in (..., S), is below `threshold`, or else S."""
    return jnp.less(factors, threshold).at[..., -1].set(True).argmax(-1) + 1


@jax.jit(static_argnums=(1, 2))
def _select_stride_from_pixels(images: jax.Array, max_stride: int, threshold: float) -> jax.Array:
    def select_for_shard(shard: jax.Array) -> jax.Array:
        blocks = extract_blocks(shard.reshape(-1, *shard.shape[-3:]))
        if blocks.shape[-1] not in (1, 3):
            blocks = blocks.mean(-1, keepdims=True)
        magnitudes = lag_ratios.compute_second_differences(blocks, max_stride)
        strides = lag_ratios.select_stride_from_differences(magnitudes, threshold)
        return strides.reshape(shard.shape[:-3])

    return map_batch_shards(select_for_shard, images)


def select_default_stride(denoiser: Any, images: jax.Array, max_stride: int) -> jax.Array:
    """Applies the default rule for any `denoiser` to (..., H, W, C), giving (...)."""
    is_model = isinstance(denoiser, MapDenoiser)
    threshold = denoiser.stride_2_threshold if is_model else lag_ratios.STRIDE_2_THRESHOLD
    return _select_stride_from_pixels(images, max_stride, threshold)


def select_stride(
    model: Any,
    noisy: ArrayLike,
    *,
    max_stride: int = MAX_STRIDE,
    rule: Rule = "default",
    threshold: ArrayLike | None = None,
) -> jax.Array:
    """Selects the stride at which the noise of each image is approximately white.

    Args:
        model: a basis model for the paper's rule. The default rule accepts any denoiser and runs
            none. It prefers stride 2 to 3 for the bundled `basis`.
        noisy: (..., H, W, C), in [0, 1].
        max_stride: the largest result, static under jit.
        rule: "default" measures the correlation length of the noise in the pixels. "paper"
            selects the smallest s whose r_s is below `threshold`.
        threshold: tau, for the paper's rule; 0.008 by default. See `calibrate_threshold`.

    Returns:
        Integers from 1 to `max_stride`, (...).

    >>> import pdjax
    >>> int(select_stride(pdjax.load("basis"), jnp.full((32, 32, 3), 0.5), max_stride=2))
    1
    """
    check_choice(rule, "rule", Rule)
    if rule == "paper":
        threshold = _PAPER_THRESHOLD if threshold is None else threshold
        check_range(threshold, "threshold", 0, 2)
        factors = changing_factors(model, noisy, max_stride=max_stride)
        return select_stride_from_factors(factors, threshold)
    if threshold is not None:
        raise InputError('threshold applies to rule="paper" only')
    check_static_integer(max_stride, "max_stride")
    check_range(max_stride, "max_stride", 1, lag_ratios.MAX_LAG)
    image = validate_image(noisy, "noisy", channels=(1, 3))
    return select_default_stride(model, image, int(max_stride))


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
