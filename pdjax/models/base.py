"""The interfaces of networks and models."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.typing import ArrayLike

from pdjax.errors import InputError
from pdjax.models.backbones.base import Backbone, ForwardOptions
from pdjax.noise.distributions import Example
from pdjax.ops.strength import shrink_detail
from pdjax.ops.validation import is_traced, validate_image
from pdjax.tiling.arrays import check_overshoot
from pdjax.tiling.host_image import HostImage

GUIDE_FACTOR = 4
LossReduction = Callable[[jax.Array], jax.Array]
"""Reduces the mean squared error of each example, (N,), to a scalar loss."""


def compute_per_example_mse(error: jax.Array) -> jax.Array:
    """Reduces (N, H, W, C) to (N,)."""
    return jnp.square(error).mean((1, 2, 3))


class Network(nn.Module):
    """A method's layers and loss. Its fields are the config that a model file stores."""

    kind: ClassVar[str] = "network"
    backbone: Backbone
    channels: Literal[1, 3] = 3

    def compute_loss(
        self, batch: Example, keys: jax.Array, reduce_loss: LossReduction, options: ForwardOptions
    ) -> jax.Array:
        """Returns the scalar training loss. `keys`, (N,), has a PRNG key for each example."""
        raise NotImplementedError


class ImageContext(struct.PyTreeNode, kw_only=True):
    """A model's decisions about a whole image, which all of its tiles share.

    Attributes:
        halo: the context in pixels that a tile needs on each side.
        size_multiple: divides the origin and the size of each tile.
        is_identity: whether the model leaves this image unchanged.
        guide: a pytree of arrays at 1 / GUIDE_FACTOR of the resolution. Each tile receives its own
            window of them.
    """

    halo: int = struct.field(pytree_node=False)
    size_multiple: int = struct.field(pytree_node=False)
    is_identity: bool = struct.field(pytree_node=False, default=False)
    guide: Any = None


class TileDenoiser(struct.PyTreeNode, kw_only=True):
    """The interface of tiled inference: `compute_image_context` once, then `denoise_tile`.

    Attributes:
        accepts_any_layout: whether an image may be padded by reflection, and an RGB image with
            equal channels may be passed as gray. Both save compilations and work.
    """

    accepts_any_layout: ClassVar[bool] = True

    @property
    def options(self) -> tuple[str, ...]:
        """The keywords that `compute_image_context` accepts."""
        return ()

    def check_options(self, **options: Any) -> None:
        """Raises InputError if the value of one of `self.options` is invalid."""

    def check_channels(self, channels: int) -> None:
        """Raises InputError if images with this number of channels are unsupported."""

    def compute_image_context(self, image: HostImage, **options: Any) -> ImageContext:
        """Makes the whole-image decisions, in bounded memory."""
        raise NotImplementedError

    def denoise_tile(self, tile: jax.Array, context: Any) -> jax.Array:
        """Maps one float tile, (H, W, C), to the denoised tile. It is pure."""
        raise NotImplementedError

    def denoise_tile_with_gain(self, tile: jax.Array, context: Any, gain: jax.Array) -> jax.Array:
        """Is `denoise_tile` at a strength `gain`, (luma, chroma), of at least 1."""
        return shrink_detail(tile, self.denoise_tile(tile, context), gain)


class Model(TileDenoiser):
    """A network with its weights. It is a pytree, so it passes through jit, vmap and grad.

    `model(noisy)` denoises floats in [0, 1] of shape (..., H, W, C) in one pure pass.

    Attributes:
        net: the Flax module.
        variables: its parameters and batch statistics.
        dtype: of the arithmetic.
    """

    network_class: ClassVar[type[Network]]
    net: Any = struct.field(pytree_node=False)
    variables: dict[str, Any]
    dtype: Any = struct.field(pytree_node=False, default=np.dtype("float32"))

    def __call__(self, noisy: ArrayLike) -> jax.Array:
        raise NotImplementedError

    def compute_image_context(self, image: HostImage, **options: Any) -> ImageContext:
        backbone = self.net.backbone
        return ImageContext(halo=backbone.halo, size_multiple=backbone.size_multiple)

    def denoise_tile(self, tile: jax.Array, context: Any) -> jax.Array:
        return self(tile)

    def check_channels(self, channels: int) -> None:
        if channels > self.net.channels:
            raise InputError("this model takes gray images only, and the image is in colour")

    def validate_input(self, noisy: ArrayLike) -> jax.Array:
        """Returns `noisy`, (..., H, W, C), as a JAX array, or raises InputError."""
        image = validate_image(noisy, "noisy", channels=(1, 3))
        self.check_channels(image.shape[-1])
        if not is_traced(noisy):
            with jax.ensure_compile_time_eval():
                concrete = jnp.asarray(noisy)
                if concrete.min() < 0:  # Either unclipped noise, or an image in [-1, 1].
                    check_overshoot(np.asarray(concrete).reshape(-1, *image.shape[-2:]), "noisy")
        return image

    def apply_network(self, *arguments: Any, method: str = "__call__") -> Any:
        """Calls a method of the network whose last parameter is its `ForwardOptions`."""
        options = ForwardOptions(dtype=self.dtype)
        return self.net.apply(self.variables, *arguments, options, method=method)

    def to_batch(self, x: jax.Array, group_count: int = 1) -> jax.Array:
        """Flattens the leading axes, and repeats each of `group_count` gray channels for RGB."""
        batch = x.reshape(-1, *x.shape[-3:]).astype(jnp.float32)
        return batch.repeat(group_count * self.net.channels // x.shape[-1], -1)

    def from_batch(self, batch: jax.Array, image: jax.Array, group_count: int = 1) -> jax.Array:
        """Inverts `to_batch`, restoring the leading axes, channels and dtype of `image`."""
        grouped = batch.reshape(*image.shape[:-1], group_count * image.shape[-1], -1)
        return grouped.mean(-1).astype(image.dtype)

    def subtract_noise(self, image: jax.Array, noise: jax.Array) -> jax.Array:
        """Subtracts a batch of `noise` from (..., H, W, C), and clips to [0, 1]."""
        if image.shape[-1] == self.net.channels:
            return self.from_batch((self.to_batch(image) - noise).clip(0, 1), image)
        # Averaging the residual, not the result, leaves a gray image exact when it is 0.
        batch = self.to_batch(image)
        return (image - self.from_batch(jnp.clip(noise, batch - 1, batch), image)).clip(0, 1)
