"""The noise estimator E of the bundled `basis`.

A local estimate of the noise level is too high in texture, and more so in the sub-images of a
larger stride, so r_1 (Eq. 5) is large even for white noise. This network describes each cell by
the log energies of learned filters, and averages those descriptions over a wide window with
learned weights, so that flat cells determine the level. A narrow window and the cell's own
brightness let the level vary where the noise does.
"""

from typing import Annotated, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from pydantic import Field

from pdjax.models.backbones.base import Backbone, ForwardOptions, Width
from pdjax.ops import filters
from pdjax.ops.convolution import convolve_cells
from pdjax.ops.fusion import materialize

_CELL_SIZE = 8
_MAX_RADIUS = 64
_FILTER_COUNT = 48
_PATTERN_COUNT = 32
_ATTENTION_HEAD_COUNT = 4
_FEATURES_PER_HEAD = 16
_MAX_ATTENTION_LOGIT = 4
_RESPONSE_FLOOR, _TYPICAL_RESPONSE = 0.5 / 255, 10 / 255
# An output x represents the map value _OUTPUT_GAIN * exp(x) - _OUTPUT_OFFSET, which can be 0.
_OUTPUT_GAIN, _OUTPUT_OFFSET, _MAX_OUTPUT = 0.15, 0.03, 3


def _sum_windows(cells: jax.Array, radius: int) -> jax.Array:
    """Sums the cells of (N, H, W, F) within `radius` of each one, with zero padding."""
    for window in ((1, 2 * radius + 1, 1, 1), (1, 1, 2 * radius + 1, 1)):
        cells = jax.lax.reduce_window(cells, 0.0, jax.lax.add, window, (1,) * 4, "SAME")
    return cells


class LevelEstimator(Backbone):
    """Predicts maps that are constant on cells of 8 x 8 pixels. It always computes in float32.

    Attributes:
        width: of the perceptrons.
        radius: of the wide window, in cells.
    """

    kind: ClassVar[str] = "level-estimator"
    width: Width = 96
    radius: Annotated[int, Field(ge=1, le=_MAX_RADIUS)] = 12

    @property
    def halo(self) -> int:
        return _CELL_SIZE * (self.radius + 1)

    @property
    def size_multiple(self) -> int:
        return _CELL_SIZE

    @property
    def output_cell_size(self) -> int:
        return _CELL_SIZE

    def _describe_cells(self, image: jax.Array) -> jax.Array:
        """Maps (N, H, W, C) to the filter statistics of each cell."""
        shape = 4, 4, image.shape[-1], _FILTER_COUNT
        kernel = self.param("filters", nn.initializers.lecun_normal(), shape)
        padded = filters.pad_border(image, 1, (1, 2), "reflect")
        responses = convolve_cells(padded, kernel - kernel.mean((0, 1)))
        energy = (jnp.square(responses) + _RESPONSE_FLOOR**2) / _TYPICAL_RESPONSE**2
        log_energy = materialize(jnp.log(energy))
        patterns = nn.relu(nn.Dense(_PATTERN_COUNT, name="patterns")(log_energy))
        energy, log_energy, patterns = (
            filters.split_cells(x, _CELL_SIZE // 2).mean((2, 4))
            for x in (energy, log_energy, patterns)
        )
        # The difference between the first two separates uniform noise from impulses and edges.
        return jnp.concatenate([jnp.log(energy), log_energy, patterns], -1) / 2

    def _apply_perceptron(self, name: str, block_count: int, *inputs: jax.Array) -> jax.Array:
        x = nn.Dense(self.width, name=f"{name}_in")(jnp.concatenate(inputs, -1))
        for i in range(block_count):
            hidden = nn.gelu(nn.Dense(self.width, name=f"{name}{i}a")(x))
            x += nn.Dense(self.width, name=f"{name}{i}b")(hidden)
        return x

    @nn.compact
    def __call__(
        self,
        image: jax.Array,
        output_channels: int,
        options: ForwardOptions,
        condition: jax.Array | None = None,
        scale: jax.Array | None = None,
    ) -> jax.Array:
        _, height, width, _ = image.shape
        image = filters.pad_to_multiple(image, _CELL_SIZE)
        brightness = 4 * filters.average_pool(image, _CELL_SIZE) - 2
        hidden = self._apply_perceptron("cell", 1, self._describe_cells(image), brightness)

        logits = nn.Dense(_ATTENTION_HEAD_COUNT, name="attention_head")(hidden)[..., None]
        weights = jnp.exp(_MAX_ATTENTION_LOGIT * jnp.tanh(logits / _MAX_ATTENTION_LOGIT))
        values = nn.DenseGeneral((_ATTENTION_HEAD_COUNT, _FEATURES_PER_HEAD), name="values")(hidden)
        terms = materialize(weights) * jnp.concatenate([values, jnp.ones_like(weights)], -1)

        def average_windows(radius: int) -> jax.Array:
            sums = _sum_windows(materialize(jax.lax.collapse(terms, 3)), radius)
            sums = sums.reshape(terms.shape)
            return jax.lax.collapse(sums[..., :-1] / sums[..., -1:], 3)

        wide, narrow = average_windows(self.radius), average_windows(1)
        hidden = self._apply_perceptron("window", 2, wide, narrow - wide, brightness)
        outputs = nn.Dense(output_channels, kernel_init=nn.initializers.zeros, name="head")(hidden)
        maps = _OUTPUT_GAIN * jnp.exp(outputs.clip(max=_MAX_OUTPUT)) - _OUTPUT_OFFSET
        return filters.upsample_nearest(materialize(maps), _CELL_SIZE)[:, :height, :width]
