"""A recipe: everything that determines a trained model, except the images."""

import dataclasses
from collections.abc import Iterable
from typing import Annotated, Any, ClassVar, Literal

import jax.numpy as jnp
import yaml
from pydantic import Field

from pdjax.data.augmentation import Augmentation
from pdjax.errors import InputError
from pdjax.models.base import Model
from pdjax.models.configs import Calibration, Network, Objective
from pdjax.models.registry import CONFIG_CLASSES, build_model, get_method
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
        net: the architecture: the method and its backbones.
        objective: the loss.
        calibration: the constants for inference that an exported model gets.
        noise: the distribution of the noise that is added to clean images.
        steps: the length of the run.
        patch: the size of a training patch.
        batch: the number of patches in a step, on all devices together.
        generated_probability: that a patch comes from a generated image.
        ema_decay: of the moving average of the weights.
        precision: of the arithmetic; weights are float32. "auto" is float32 on a CPU and
            bfloat16 elsewhere.
        label: the name of the recipe from which this one is derived.
    """

    kind: ClassVar[str] = "recipe"
    net: Network
    objective: Objective
    calibration: Calibration
    noise: NoiseDistribution
    steps: Annotated[int, Field(ge=1, le=_MAX_STEPS)]
    patch: Annotated[int, Field(ge=1, le=_MAX_PATCH_SIZE)] = 64
    batch: Annotated[int, Field(ge=1, le=_MAX_BATCH_SIZE)] = 16
    optimizer: Optimizer = dataclasses.field(default_factory=Optimizer)
    augment: Augmentation = dataclasses.field(default_factory=Augmentation)
    generated_probability: Probability = 0
    ema_decay: Probability = 0.999
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    label: str | None = None

    def __post_init__(self) -> None:
        if self.batch * self.patch**2 > _MAX_BATCH_PIXELS:
            raise InputError(
                f"batch={self.batch} and patch={self.patch} exceed the limit of "
                f"{_MAX_BATCH_PIXELS} pixels in a step"
            )
        if not isinstance(self.net, self.objective.network_class):
            raise InputError(f"objective {self.objective.kind} does not fit net {self.net.kind}")
        self.objective.check_network(self.net)
        self.build_model({})

    def build_model(self, variables: dict[str, Any]) -> Model:
        """Returns the model that has `variables`."""
        return build_model(self.net, variables, self.calibration)

    def resolve_dtype(self, platform: str) -> Any:
        """Returns the dtype of the arithmetic on `platform`."""
        if self.precision == "auto":
            return jnp.float32 if platform == "cpu" else jnp.bfloat16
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
            recipe = parse_recipe(_reset_dependent_configs(tree, recipe))
        return recipe


def _reset_dependent_configs(tree: dict[str, Any], previous: Recipe) -> dict[str, Any]:
    """Resets the parts of a recipe's JSON that belong to the architecture of `previous` alone."""
    net = config.from_json(tree["net"], CONFIG_CLASSES)
    if not isinstance(net, Network):
        return tree
    if net.kind != previous.net.kind:
        method = get_method(net)
        objective = method.objective_class(previous.objective.log_loss_floor)
        defaults = {"objective": objective, "calibration": method.calibration_class()}
        return tree | {name: config.to_json(value) for name, value in defaults.items()}
    for backbone, halo in (("backbone", "halo"), ("coarse_backbone", "coarse_halo")):
        if getattr(net, backbone, None) != getattr(previous.net, backbone, None):
            tree["calibration"][halo] = None
    return tree


def parse_recipe(tree: Any) -> Recipe:
    """Builds a recipe from its JSON."""
    classes: tuple[Any, ...] = Recipe, Optimizer, Augmentation
    return config.from_json(tree, CONFIG_CLASSES | {cls.kind: cls for cls in classes})
