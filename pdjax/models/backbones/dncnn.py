"""The plain stack of convolutions that both papers use."""

from typing import Annotated, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from pydantic import Field

from pdjax.errors import InputError
from pdjax.models.backbones.base import DEVICE_AXIS, Backbone, Convolution, ForwardOptions, Width

_MAX_DEPTH = 100
_RELU_VARIANCE = 2
_OUTPUT_VARIANCE = 1e-3


class DnCNN(Backbone):
    """3 x 3 convolutions without bias, at full resolution. It ignores `scale`.

    Attributes:
        depth: the number of convolutions. All but the first and the last have BatchNorm.
        width: the number of hidden channels.
        concatenate: the architecture of Woo et al. The first layer's features are concatenated to
            the input of the penultimate layer, which has no BatchNorm.
    """

    kind: ClassVar[str] = "dncnn"
    depth: Annotated[int, Field(le=_MAX_DEPTH)] = 20
    width: Width = 64
    concatenate: bool = False

    def __post_init__(self) -> None:
        if self.depth < 2 + self.concatenate:
            raise InputError(
                f"dncnn.depth must be at least {2 + self.concatenate}, not {self.depth}"
            )
        super().__post_init__()

    @property
    def halo(self) -> int:
        return self.depth

    @nn.compact
    def __call__(
        self,
        image: jax.Array,
        output_channels: int,
        options: ForwardOptions,
        condition: jax.Array | None = None,
        scale: jax.Array | None = None,
    ) -> jax.Array:
        def create_layer(index: int) -> Convolution:
            is_last = index == self.depth - 1
            features = output_channels if is_last else self.width
            variance = _OUTPUT_VARIANCE if is_last else _RELU_VARIANCE
            # bfloat16 cannot represent 8-bit pixels exactly, so training reads them in float32.
            dtype = jnp.float32 if index == 0 and options.train else options.dtype
            precision = "highest" if index == 0 else None
            return Convolution(
                features, 3, variance, False, dtype, precision=precision, name=f"conv{index}"
            )

        def create_norm(index: int) -> nn.BatchNorm:
            return nn.BatchNorm(
                use_running_average=not options.train,
                momentum=0.9,
                dtype=options.dtype if options.train else jnp.float32,
                axis_name=DEVICE_AXIS,
                name=f"norm{index}",
            )

        normalized_indices = range(1, self.depth - 1 - self.concatenate)

        def apply_layer(_: nn.Module, x: jax.Array, first: jax.Array, index: int) -> jax.Array:
            """Maps the output of one convolution to that of the next."""
            if options.train and index - 1 in normalized_indices:
                x = create_norm(index - 1)(x)
            if self.concatenate and index == self.depth - 2:
                x = jnp.concatenate([first, x], -1)
            if options.train or index not in normalized_indices:
                return create_layer(index)(nn.relu(x))
            # BatchNorm is affine in inference, so it folds into the kernel and a bias.
            bias, at_one = create_norm(index)(jnp.arange(2.0)[:, None].repeat(self.width, 1))
            return create_layer(index)(nn.relu(x), at_one - bias) + bias.astype(options.dtype)

        # The backward pass recomputes BatchNorm and ReLU, and so stores one array for each layer.
        step = nn.remat(apply_layer, static_argnums=(3,)) if options.train else apply_layer
        inputs = image if condition is None else jnp.concatenate([image, condition], -1)
        first = x = create_layer(0)(inputs).astype(options.dtype)
        for index in range(1, self.depth):
            x = step(self, x, first, index)
        return x.astype(jnp.float32)
