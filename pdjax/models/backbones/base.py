"""The interface of a backbone."""

import dataclasses
from typing import Annotated, Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from pydantic import Field

from pdjax.ops.convolution import convolve

DEVICE_AXIS = "devices"
MAX_WIDTH = 1024
Width = Annotated[int, Field(ge=1, le=MAX_WIDTH)]
OptionalWidth = Annotated[int, Field(ge=0, le=MAX_WIDTH)]


@dataclasses.dataclass(frozen=True)
class ForwardOptions:
    """How a forward pass runs.

    Attributes:
        train: whether BatchNorm updates its statistics and dropout is active.
        dtype: of the arithmetic. Parameters are float32.
        winograd: whether a U-Net on a CPU uses Winograd's algorithm.
    """

    train: bool = False
    dtype: Any = jnp.float32
    winograd: bool = True


class Backbone(nn.Module):
    """A convolutional image-to-image network. A subclass has its own `kind`; see `register`."""

    kind: ClassVar[str] = "backbone"

    @property
    def halo(self) -> int:
        """The distance in pixels beyond which an input has no visible effect on an output."""
        raise NotImplementedError(f"{type(self).__name__} must define the property halo")

    @property
    def size_multiple(self) -> int:
        """The period in pixels with which the network is equivariant to translation."""
        return 1

    @property
    def output_cell_size(self) -> int:
        """The size in pixels of the square cells on which the output is constant."""
        return 1

    def __call__(
        self,
        image: jax.Array,
        output_channels: int,
        options: ForwardOptions,
        condition: jax.Array | None = None,
        scale: jax.Array | None = None,
    ) -> jax.Array:
        """Runs the network.

        Args:
            image: (N, H, W, C), for any H and W.
            output_channels: F.
            options: training or inference, and the dtype.
            condition: a description of the noise, (N, H, W, K).
            scale: the approximate magnitude of the outputs, (N, H, W, 1). A backbone may work in
                these units, or ignore it.

        Returns:
            (N, H, W, F).
        """
        raise NotImplementedError


class Convolution(nn.Module):
    """A square, stride-1, zero-padded convolution through `ops.convolution.convolve`.

    Attributes:
        variance: of the initial kernel, times its fan-in.
        winograd: whether a CPU may use Winograd's algorithm.
        precision: as for `convolve`.
    """

    features: int
    size: int = 3
    variance: float = 1
    use_bias: bool = True
    dtype: Any = jnp.float32
    winograd: bool = True
    precision: str | None = None

    @nn.compact
    def __call__(self, x: jax.Array, output_gain: jax.Array | float = 1) -> jax.Array:
        """Convolves (N, H, W, C). `output_gain`, (features,), is folded into the kernel."""
        initializer = nn.initializers.variance_scaling(self.variance, "fan_in", "normal")
        shape = self.size, self.size, x.shape[-1], self.features
        kernel = self.param("kernel", initializer, shape) * output_gain
        y = convolve(
            x.astype(self.dtype),
            kernel.astype(self.dtype),
            winograd=self.winograd,
            precision=self.precision,
        )
        if not self.use_bias:
            return y
        return y + self.param("bias", nn.initializers.zeros, (self.features,)).astype(self.dtype)
