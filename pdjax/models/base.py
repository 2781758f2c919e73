"""The interfaces of tiled denoisers and of models."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.typing import ArrayLike

from pdjax.errors import InputError
from pdjax.models.backbones.base import ForwardOptions
from pdjax.models.configs import Calibration, Network, Objective
from pdjax.models.experts import select_expert
from pdjax.ops.range_transform import compute_overshoot_range
from pdjax.ops.strength import shrink_detail
from pdjax.ops.validation import is_traced, validate_image
from pdjax.tiling.arrays import check_overshoot
from pdjax.tiling.statistics import Plan

GUIDE_FACTOR = 4


class ImageContext(struct.PyTreeNode, kw_only=True):
    """A model's decisions about a whole image, which all of its tiles share.

    Attributes:
        halo: the context in pixels that a tile needs on each side.
        size_multiple: divides the origin and the size of each tile.
        is_identity: whether the model leaves this image unchanged.
        guide: a pytree of arrays at 1 / GUIDE_FACTOR of the resolution. Each tile receives its own
            window of them.
        clipping: None, or local means are conserved. It is then the probability that values of 0
            and 1 are clipped noise, near which they are not.
    """

    halo: int = struct.field(pytree_node=False)
    size_multiple: int = struct.field(pytree_node=False)
    is_identity: bool = struct.field(pytree_node=False, default=False)
    guide: Any = None
    clipping: Any = None


class TileDenoiser(struct.PyTreeNode, kw_only=True):
    """The interface of tiled inference: `plan_image` once, then `denoise_tile`.

    Attributes:
        accepts_any_layout: whether an image may be padded by reflection, and an RGB image with
            equal channels may be passed as gray. Both save compilations and work.
    """

    accepts_any_layout: ClassVar[bool] = True

    @property
    def options(self) -> tuple[str, ...]:
        """The keywords that `plan_image` accepts."""
        return ()

    def check_options(self, **options: Any) -> None:
        """Raises InputError if the value of one of `self.options` is invalid."""

    def check_channels(self, channels: int) -> None:
        """Raises InputError if images with this number of channels are unsupported."""

    @property
    def rescales_overshoot(self) -> bool:
        """Whether unclipped noise has to be mapped into [0, 1]."""
        return False

    @property
    def reads_mosaics(self) -> bool:
        """Whether it is for `denoise_mosaic` alone, which passes `plan_image` the `expert`."""
        return False

    def plan_image(self, shape: tuple[int, ...], **options: Any) -> Plan[ImageContext]:
        """Yields the statistics that an image of `shape` needs, and returns the decisions."""
        raise NotImplementedError

    def denoise_tile(self, tile: jax.Array, context: Any) -> jax.Array:
        """Maps one float tile, (H, W, C), to the denoised tile. It is pure."""
        raise NotImplementedError

    def denoise_tile_amplified(self, tile: jax.Array, context: Any, strength: Any) -> jax.Array:
        """Is `denoise_tile` at a `strength`, (luma, chroma), of at least 1."""
        return shrink_detail(tile, self.denoise_tile(tile, context), strength)


class Model(TileDenoiser):
    """A network with its weights. It is a pytree, so it passes through jit, vmap and grad.

    `model(noisy)` denoises floats in [0, 1] of shape (..., H, W, C) in one pure pass.

    Attributes:
        net: the Flax module.
        variables: its parameters and batch statistics.
        calibration: the constants that were fitted to them.
        dtype: of the arithmetic.
    """

    network_class: ClassVar[type[Network]]
    objective_class: ClassVar[type[Objective]]
    calibration_class: ClassVar[type[Calibration]] = Calibration
    net: Any = struct.field(pytree_node=False)
    variables: dict[str, Any]
    calibration: Any = struct.field(pytree_node=False)
    dtype: Any = struct.field(pytree_node=False, default=np.dtype("float32"))

    def __call__(self, noisy: ArrayLike) -> jax.Array:
        raise NotImplementedError

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(repr=False, **keywords)

    def __repr__(self) -> str:
        count = sum(np.size(leaf) for leaf in jax.tree.leaves(self.variables.get("params")))
        return (
            f"{type(self).__name__}(backbone={self.net.backbone.kind!r}, "
            f"channels={self.net.channels}, parameters={count:,}, dtype={self.dtype})"
        )

    @property
    def rescales_overshoot(self) -> bool:
        return self.calibration.rescales_overshoot

    def plan_image(self, shape: tuple[int, ...], **options: Any) -> Plan[ImageContext]:
        yield from ()
        backbone = self.net.backbone
        halo = self.calibration.get_halo(backbone)
        return ImageContext(halo=halo, size_multiple=backbone.size_multiple)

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

    def apply_network(self, *arguments: Any, method: str = "__call__", expert: Any = 0) -> Any:
        """Calls a method of the network whose last parameter is its `ForwardOptions`."""
        forward_options = ForwardOptions(dtype=self.dtype, winograd=self.calibration.winograd)
        variables = select_expert(self.variables, self.net.expert_count, expert)
        return self.net.apply(variables, *arguments, forward_options, method=method)

    def denoise_in_unit_range(
        self, denoise: Callable[[jax.Array, Any], jax.Array], image: jax.Array
    ) -> jax.Array:
        """Calls `denoise(mapped, scale)`, where `mapped` has the overshoot of `image` in [0, 1]."""
        if not self.rescales_overshoot:
            return denoise(image, 1)
        offset, scale = compute_overshoot_range(image)
        return offset + scale * denoise((image - offset) / scale, scale)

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
