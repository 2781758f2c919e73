"""The interface of a denoiser that estimates noise maps."""

from typing import Any, Protocol, runtime_checkable

import jax
from jax.typing import ArrayLike

from pdjax.errors import InputError
from pdjax.pixel_shuffle.lag_ratios import StrideStatistic


@runtime_checkable
class MapDenoiser(Protocol):
    """A pytree with a noise estimator E, and a denoiser R that reads E's maps."""

    def build_stride_statistic(self, channels: int) -> StrideStatistic: ...

    def estimate_noise(self, noisy: ArrayLike) -> jax.Array: ...

    def compute_level_histogram(self, maps: jax.Array) -> jax.Array: ...

    def denoise_flat(self, image: jax.Array, max_maps: jax.Array) -> jax.Array: ...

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

    >>> import jax.numpy as jnp, pdjax
    >>> estimate_noise(pdjax.load("basis"), jnp.full((16, 16, 3), 0.5)).shape
    (16, 16, 6)
    """
    check_map_denoiser(model, "estimate_noise")
    return model.estimate_noise(noisy)
