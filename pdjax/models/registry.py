"""The tables of backbones, methods and noise distributions, which configs refer to by `kind`."""

import dataclasses
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from pdjax.errors import InputError
from pdjax.models.backbones.base import Backbone, ForwardOptions
from pdjax.models.backbones.dncnn import DnCNN
from pdjax.models.backbones.unet import UNet
from pdjax.models.base import Model
from pdjax.models.basis.impulse_gate import OutlierRule
from pdjax.models.basis.level_estimator import LevelEstimator
from pdjax.models.basis.model import BasisModel
from pdjax.models.configs import Calibration, Network
from pdjax.models.experts import stack_experts
from pdjax.models.residual.model import ResidualModel
from pdjax.models.texture.calibration import VotingCalibration
from pdjax.models.texture.model import TextureModel
from pdjax.models.texture.noise_estimator import LearnedNoiseEstimator
from pdjax.models.texture.objective import ClassifierObjective
from pdjax.models.texture.voting_estimator import VotingNoiseEstimator
from pdjax.noise import distributions
from pdjax.noise.mosaic_distribution import MosaicNoise
from pdjax.noise.photo_distribution import PhotoNoise
from pdjax.pixel_shuffle.training_distribution import PixelShuffleNoise

_METHODS = (BasisModel, ResidualModel, TextureModel)
_BUILT_IN_CLASSES: tuple[Any, ...] = (
    *(DnCNN, UNet, LevelEstimator),
    *(method.network_class for method in _METHODS),
    *(method.objective_class for method in _METHODS),
    *(method.calibration_class for method in _METHODS),
    *(LearnedNoiseEstimator, VotingNoiseEstimator, VotingCalibration),
    *(ClassifierObjective, OutlierRule),
    *(distributions.Awgn, distributions.SignalDependentNoise, distributions.MixedNoise),
    *(PhotoNoise, MosaicNoise, PixelShuffleNoise),
)
CONFIG_CLASSES: dict[str, Any] = {cls.kind: cls for cls in _BUILT_IN_CLASSES}

Class = TypeVar("Class", bound=type)


def register(cls: Class) -> Class:
    """Makes a user's class available to recipes, checkpoints and model files, by its `kind`.

    Args:
        cls: a subclass of `Backbone`, or a frozen dataclass that subclasses `NoiseDistribution`.
            It has a string attribute `kind`, and fields that are JSON values or tuples of them.

    Returns:
        `cls`, so that this works as a decorator.

    >>> import pdjax
    >>> @register
    ... @dataclasses.dataclass(frozen=True)
    ... class Speckle(pdjax.NoiseDistribution):
    ...     kind = "speckle"
    ...     def __call__(self, key, clean):
    ...         return clean * (1 + 0.1 * jax.random.normal(key, clean.shape))
    >>> pdjax.get_recipe("texture", ["noise={kind: speckle}"]).noise
    Speckle()
    """
    if not (isinstance(cls, type) and issubclass(cls, (Backbone, distributions.NoiseDistribution))):
        raise InputError(f"cls must be a subclass of Backbone or NoiseDistribution, not {cls!r}")
    if not dataclasses.is_dataclass(cls) or cls.__hash__ is None:
        raise InputError(f"{cls.__name__} must be decorated with dataclass(frozen=True)")
    kind = vars(cls).get("kind")
    if not isinstance(kind, str) or kind in {field.name for field in dataclasses.fields(cls)}:
        raise InputError(f'{cls.__name__} needs its own class attribute, as in kind = "my-kind"')
    # A class may be redefined, as when a notebook cell runs again.
    existing = CONFIG_CLASSES.get(kind, cls)
    if existing in _BUILT_IN_CLASSES or existing.__qualname__ != cls.__qualname__:
        raise InputError(f"the kind {kind!r} already belongs to {existing.__name__}")
    CONFIG_CLASSES[kind] = cls
    return cls


def get_method(net: Network) -> type[Model]:
    """Returns the model class of the method of `net`."""
    return next(method for method in _METHODS if isinstance(net, method.network_class))


def build_model(
    net: Network, variables: dict[str, Any], calibration: Calibration | None = None
) -> Model:
    """Wraps `net` and its `variables`. By default, the calibration has no fitted constant."""
    method = get_method(net)
    calibration = calibration or method.calibration_class()
    if type(calibration) is not method.calibration_class:
        raise InputError(f"the calibration {calibration.kind} does not fit the method {net.kind}")
    return method(net=net, variables=variables, calibration=calibration)


@jax.jit(static_argnums=1)
def initialize_variables(key: jax.Array, net: Network) -> dict[str, Any]:
    """Returns random weights for every layer."""
    images = jnp.zeros((1, 32, 32, net.channels))
    variables = net.init(key, images, ForwardOptions(), method="run_all_layers")
    return stack_experts(dict(variables), net.expert_count)
