"""A recipe: everything that determines a trained model, except the images."""

import dataclasses
from collections.abc import Iterable
from typing import Annotated, Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import yaml
from pydantic import Field, PositiveFloat

from pdjax.data.augmentation import Augmentation
from pdjax.errors import InputError
from pdjax.models.base import Network
from pdjax.models.registry import CONFIG_CLASSES
from pdjax.models.texture.noise_estimator import LearnedNoiseEstimator
from pdjax.noise.distributions import NoiseDistribution
from pdjax.noise.sampling import Probability
from pdjax.serialization import config
from pdjax.training.optimizer import Optimizer

_MAX_STEPS = 10**9
_MAX_PATCH_SIZE = 2048
_MAX_BATCH_SIZE = 2**16
_MAX_BATCH_PIXELS = 2**28


@dataclasses.dataclass(frozen=True)
class Recipe:
    """A frozen training config.

    Attributes:
        net: the method and its backbones.
        noise: the distribution of the noise that is added to clean images.
        steps: the length of the run.
        patch: the size of a training patch.
        batch: the number of patches in a step, on all devices together.
        generated_probability: that a patch comes from a generated image.
        log_loss_floor: if set, the loss is the mean of log(each patch's MSE + this), so that weak
            noise counts as much as strong noise.
        ema_decay: of the moving average of the weights.
        precision: of the arithmetic; weights are float32. "auto" is float32 on a CPU and
            bfloat16 elsewhere.
        trainable: "classifier" trains only the decision between noise and texture. It runs no
            backbone, so patches can be whole images.
        label: the name of the recipe from which this one is derived.
    """

    kind: ClassVar[str] = "recipe"
    net: Network
    noise: NoiseDistribution
    steps: Annotated[int, Field(ge=1, le=_MAX_STEPS)]
    patch: Annotated[int, Field(ge=1, le=_MAX_PATCH_SIZE)] = 64
    batch: Annotated[int, Field(ge=1, le=_MAX_BATCH_SIZE)] = 16
    optimizer: Optimizer = dataclasses.field(default_factory=Optimizer)
    augment: Augmentation = dataclasses.field(default_factory=Augmentation)
    generated_probability: Probability = 0
    log_loss_floor: PositiveFloat | None = None
    ema_decay: Probability = 0.999
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    trainable: Literal["all", "classifier"] = "all"
    label: str | None = None

    def __post_init__(self) -> None:
        if self.batch * self.patch**2 > _MAX_BATCH_PIXELS:
            raise InputError(
                f"batch={self.batch} and patch={self.patch} exceed the limit of "
                f"{_MAX_BATCH_PIXELS} pixels in a step"
            )
        estimator = getattr(self.net, "estimator", None)
        if self.trainable == "classifier" and not isinstance(estimator, LearnedNoiseEstimator):
            raise InputError("trainable=classifier needs net.estimator={kind: learned}")

    def is_trainable(self, path: jax.tree_util.KeyPath) -> bool:
        """Returns whether the parameter at `path` is updated."""
        return self.trainable == "all" or jax.tree_util.DictKey(self.trainable) in path

    def reduce_loss(self, errors: jax.Array) -> jax.Array:
        """Reduces each example's mean squared error, (N,), to a scalar."""
        floor = self.log_loss_floor
        return (errors if floor is None else jnp.log(errors + floor)).mean()

    def resolve_dtype(self) -> Any:
        """Returns the dtype of the arithmetic on the default backend."""
        if self.precision == "auto":
            return jnp.float32 if jax.default_backend() == "cpu" else jnp.bfloat16
        return jnp.dtype(self.precision)

    def apply_overrides(self, overrides: Iterable[str]) -> "Recipe":
        """Applies settings such as `net.backbone.widths=[16, 32]`, and validates the result."""
        recipe = parse_recipe(config.to_json(self))
        for override in overrides:
            name, equals, text = override.partition("=")
            if not equals:
                raise InputError(f"an override is FIELD=VALUE, not {override!r}")
            *parents, field = name.strip().split(".")
            node = tree = config.to_json(recipe)
            for parent in parents:
                node = node.get(parent)
                if not isinstance(node, dict):
                    raise InputError(f"the recipe has no field {name}")
            try:
                node[field] = yaml.safe_load(text)
            except yaml.YAMLError:
                raise InputError(f"the value in {override!r} is not valid YAML") from None
            if field in ("widths", "blocks") and "effective_halo" in node:
                node["effective_halo"] = None  # It was measured for the previous architecture.
            recipe = parse_recipe(tree)
        return recipe


def parse_recipe(tree: Any) -> Recipe:
    """Builds a recipe from its JSON."""
    classes: tuple[Any, ...] = Recipe, Optimizer, Augmentation
    return config.from_json(tree, CONFIG_CLASSES | {cls.kind: cls for cls in classes})
