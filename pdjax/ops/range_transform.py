"""An invertible stretch for data that fills a small part of [0, 1]."""

import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import ArrayLike

from pdjax.ops.filters import box_blur

_PEAK_WINDOW_SIZE = 9
# Up to this ratio of slopes, a pixel may be noise, such as a single photon.
_PEAK_SLOPE_RATIO = 2


class RangeTransform(struct.PyTreeNode):
    """The map y = asinh((x - black) / knee) / asinh((white - black) / knee).

    It is nearly linear within `knee` of `black`, and logarithmic above. A faint background is
    therefore amplified without clipping the stars in it.
    """

    black: ArrayLike
    white: ArrayLike
    knee: ArrayLike

    @property
    def _span(self) -> jax.Array:
        return jnp.arcsinh(jnp.subtract(self.white, self.black) / self.knee)

    def apply(self, x: jax.Array) -> jax.Array:
        """Maps `black` to 0 and `white` to 1."""
        return jnp.arcsinh((x - self.black) / self.knee) / self._span

    def invert(self, y: jax.Array) -> jax.Array:
        """Inverts `apply`."""
        return jnp.sinh(y * self._span) * self.knee + self.black

    def compute_slope(self, y: ArrayLike) -> jax.Array:
        """Returns the derivative of `apply` where its result is `y`."""
        return 1 / (jnp.cosh(y * self._span) * self._span * self.knee)

    def compute_peak_attenuation(self, y: jax.Array) -> jax.Array:
        """Returns a factor, up to 1, on the noise that is removed from a stretched image `y`.

        A star's relative noise is far lower than the sky's, but a model cannot measure that in so
        few pixels, and `invert` amplifies its error there by the ratio of the slopes.
        """
        ratio = self.compute_slope(y) / self.compute_slope(box_blur(y, _PEAK_WINDOW_SIZE))
        return jnp.minimum(_PEAK_SLOPE_RATIO * ratio, 1)


def normalize_range(image: jax.Array, transform: RangeTransform | None) -> jax.Array:
    """Applies `transform`, if there is one, and clips its result to [0, 1]."""
    return image if transform is None else transform.apply(image).clip(0, 1)


def compute_overshoot_range(images: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the offset and the scale, (..., 1, 1, 1), of the hull of [0, 1] and each image."""
    low = jnp.minimum(images.min((-3, -2, -1), keepdims=True), 0)
    high = jnp.maximum(images.max((-3, -2, -1), keepdims=True), 1)
    return jax.lax.stop_gradient((low, high - low))
