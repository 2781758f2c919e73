"""A compact U-Net that works at half resolution and below."""

from typing import Annotated, ClassVar

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from pydantic import Field

from pdjax.errors import InputError
from pdjax.models.backbones.base import Backbone, Convolution, ForwardOptions, Width
from pdjax.ops.filters import compute_cell_means, depth_to_space, pad_to_multiple, space_to_depth
from pdjax.ops.fusion import materialize

_DEFAULT_SCALE = 0.2
_MAX_LEVELS = 6
_MAX_BLOCKS = 16
# Initial standard deviations, relative to fan-in scaling.
_RESIDUAL_GAIN, _UPSAMPLING_GAIN, _HEAD_GAIN = 0.3, 0.5, 0.02


class UNet(Backbone):
    """Residual blocks at 1/2, 1/4, ... of the resolution, with additive skip connections.

    Each level reads its own frequency band of the image: the difference from the local mean, in
    units of `scale`. The same weights then serve weak and strong noise at any brightness.

    Attributes:
        widths: the number of channels at each level.
        blocks: the number of residual blocks on each side of each level; at the last, in total.
    """

    kind: ClassVar[str] = "unet"
    widths: Annotated[tuple[Width, ...], Field(min_length=1, max_length=_MAX_LEVELS)] = (32, 64, 96)
    blocks: tuple[Annotated[int, Field(ge=0, le=_MAX_BLOCKS)], ...] = (1, 1, 2)

    def __post_init__(self) -> None:
        if len(self.widths) != len(self.blocks):
            raise InputError(f"unet.widths {self.widths} and blocks {self.blocks} differ in length")
        super().__post_init__()

    @property
    def size_multiple(self) -> int:
        return 2 ** len(self.widths)

    @property
    def halo(self) -> int:
        """The radius of the receptive field."""
        layer_counts = [4 * count for count in self.blocks[:-1]] + [2 * self.blocks[-1]]
        radius = sum(count * 2 ** (level + 1) for level, count in enumerate(layer_counts))
        # The first and last convolutions, one local mean, and a pixel's offset in its cell.
        return radius + 6 + self.size_multiple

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
        if scale is None:
            scale = jnp.full_like(image[..., :1], _DEFAULT_SCALE)
        chex.assert_equal_shape_prefix([image, scale], 3)
        side_inputs = scale if condition is None else jnp.concatenate([scale, condition], -1)
        image, side_inputs = (pad_to_multiple(x, self.size_multiple) for x in (image, side_inputs))

        def convolve(
            x: jax.Array, features: int, size: int, name: str, initial_scale: float = 1
        ) -> jax.Array:
            settings = {"dtype": options.dtype, "winograd": options.winograd}
            return Convolution(features, size, initial_scale**2, name=name, **settings)(x)

        def apply_blocks(x: jax.Array, level: int, side: str) -> jax.Array:
            for i in range(self.blocks[level]):
                hidden = nn.relu(convolve(x, x.shape[-1], 3, f"{side}{level}_{i}a"))
                x += convolve(hidden, x.shape[-1], 3, f"{side}{level}_{i}b", _RESIDUAL_GAIN)
            return x

        skips: list[jax.Array] = []
        for level, features in enumerate(self.widths):
            cells, side_inputs = materialize((space_to_depth(image), side_inputs[:, ::2, ::2]))
            image, mean = compute_cell_means(cells)
            detail = materialize((cells - jnp.tile(mean, 4)) / side_inputs[..., :1])
            inputs = [detail, 2 * mean - 1, side_inputs[..., 1:], *map(space_to_depth, skips[-1:])]
            x = jnp.concatenate([part.astype(options.dtype) for part in inputs], -1)
            x = convolve(x, features, 1 if skips else 3, f"in{level}")
            skips.append(apply_blocks(x, level, "down"))
        x = skips.pop()
        for level, skip in reversed(list(enumerate(skips))):
            x = convolve(x, 4 * skip.shape[-1], 1, f"out{level + 1}", _UPSAMPLING_GAIN)
            x = apply_blocks(skip + depth_to_space(x), level, "up")
        result = depth_to_space(convolve(x, 4 * output_channels, 3, "head", _HEAD_GAIN))
        return result[:, :height, :width] * scale
