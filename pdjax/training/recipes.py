"""The named recipes: each bundled model, and the papers' own settings."""

from collections.abc import Iterable
from dataclasses import replace

import jax

from pdjax.data.augmentation import Augmentation
from pdjax.errors import InputError
from pdjax.models.backbones.dncnn import DnCNN
from pdjax.models.backbones.unet import UNet
from pdjax.models.base import Model
from pdjax.models.basis.calibration import BasisCalibration
from pdjax.models.basis.impulse_gate import OutlierRule
from pdjax.models.basis.level_estimator import LevelEstimator
from pdjax.models.basis.network import BasisNet
from pdjax.models.basis.objective import BasisObjective
from pdjax.models.configs import Calibration
from pdjax.models.residual.network import ResidualNet
from pdjax.models.residual.objective import ResidualObjective
from pdjax.models.texture.calibration import TextureCalibration
from pdjax.models.texture.network import TextureNet
from pdjax.models.texture.noise_estimator import LearnedNoiseEstimator
from pdjax.models.texture.objective import ClassifierObjective, TextureObjective
from pdjax.noise.distributions import Awgn, MixedNoise
from pdjax.noise.mosaic_distribution import MosaicNoise
from pdjax.noise.photo_distribution import PhotoNoise
from pdjax.pixel_shuffle.training_distribution import PixelShuffleNoise
from pdjax.training.optimizer import Optimizer
from pdjax.training.recipe import Recipe

_SENSOR_ESTIMATOR = LearnedNoiseEstimator(48, expert_count=3, ignores_constant_blocks=True)
_PHOTO_NET = TextureNet(
    UNet((32, 64, 96), (1, 1, 2)),
    shared_gate=True,
    estimator=replace(_SENSOR_ESTIMATOR, corrects_levels=True),
    coarse_backbone=UNet((32, 48), (1, 1)),
)
_PHOTO_CALIBRATION = TextureCalibration(
    halo=24,
    coarse_halo=16,
    logit_ramp=(-1.6, 0.6),
    margin_start_level=5.5,
    margin_slope=12,
    max_margin=5.5,
    margin_factor_by_expert=(1, 0.35, 0.2),
    level_gain_by_expert=(1.12, 1, 1),
    expert_ramp=(0.42, 0.58),
    clipping_by_expert=(1, 1, 0),
    min_color_correlation_by_expert=(0, 0.35, 0.35),
    max_8_bit_count=24,
    high_range_experts=(0, 2, 2),
    protects_peaks=True,
)
_PHOTO_NOISE = PhotoNoise(
    awgn_probability=0.2,
    film_grain_probability=0.08,
    noiseless_probability=0.01,
    measurement_probability=0.38,
    halftone_probability=0.07,
    enlargement_probability=0.09,
    frame_probability=0.07,
    scene_zoom_probability=0.4,
    darkening_probability=0.4,
    editing_probability=0.15,
    local_gain_probability=0.08,
    defect_probability=0.1,
    gray_probability=0.18,
    toning_probability=0.3,
)
_PHOTO = Recipe(
    net=_PHOTO_NET,
    objective=TextureObjective(log_loss_floor=1e-5, rgb_loss_weight=0.9),
    calibration=_PHOTO_CALIBRATION,
    noise=_PHOTO_NOISE,
    steps=160_000,
    patch=128,
    batch=8,
    optimizer=Optimizer(learning_rate=3e-3, weight_decay=0.05, decay_fraction=0.8),
    augment=Augmentation(
        upscale_probability=0.04,
        downscale_probability=0.25,
        blur_probability=0.03,
        darkening_probability=0.06,
        color_jitter_probability=0.2,
    ),
    generated_probability=0.12,
)
_PHOTO_LARGE = replace(
    _PHOTO,
    net=replace(_PHOTO_NET, backbone=UNet((64, 128, 192, 192), (2, 2, 1, 1))),
    calibration=replace(_PHOTO_CALIBRATION, halo=None),
    optimizer=replace(_PHOTO.optimizer, learning_rate=1.5e-3),
)
# The second stage of `photo`. Gray is about as frequent as among the clean examples, so that it is
# no evidence for either class. Weak noise is frequent, since only it can be confused with texture.
_PHOTO_CLASSIFIER = replace(
    _PHOTO,
    objective=ClassifierObjective(trains_encoder=True),
    noise=replace(
        _PHOTO_NOISE,
        awgn_probability=0.28,
        awgn_level_exponent=2.4,
        measurement_probability=0.27,
        gray_probability=0.3,
        editing_probability=0.35,
    ),
    steps=4000,
    patch=192,
    optimizer=Optimizer(learning_rate=7e-4, warmup=60, decay_fraction=0.9),
)
# Raw data always has noise, and its means are restored in linear units, outside the model.
_SENSOR = replace(
    _PHOTO,
    net=replace(_PHOTO_NET, estimator=_SENSOR_ESTIMATOR),
    objective=replace(_PHOTO.objective, log_loss_floor=3e-7),
    calibration=TextureCalibration(halo=24, coarse_halo=16, reads_mosaics=True),
    noise=MosaicNoise(),
    steps=30_000,
    optimizer=replace(_PHOTO.optimizer, learning_rate=1e-3),
    generated_probability=0.08,
)

_BASIS = Recipe(
    net=BasisNet(
        UNet((48, 64, 96), (2, 1, 1)),
        estimator=LevelEstimator(),
        gate_width=32,
        gate_refinements=2,
        proportional=True,
    ),
    objective=BasisObjective(
        log_loss_floor=1e-5,
        alternate_blind=True,
        relative_estimator_loss=True,
        overstated_probability=0.25,
        outlier_rule=OutlierRule(),
    ),
    calibration=BasisCalibration(
        halo=21,
        winograd=False,
        histogram_kernel_sigma=0.7,
        flat_sigma_gain=1.5,
        stride_thresholds=(1.4, 2.5, 2.5),
        gray_stride_thresholds=(1.4, 1.1, 2.5),
        max_skewness=0.3,
        outlier_rule=OutlierRule(),
        limits_residual=True,
    ),
    noise=PixelShuffleNoise(
        MixedNoise(
            awgn_only_probability=0.4,
            rvin_only_probability=0.03,
            level_exponent=1.5,
            shared_level_probability=0.75,
            channel_correlation_probability=0.08,
            sparse_probability=0.15,
            gray_probability=0.08,
            signal_dependent_probability=0.08,
            local_gain_probability=0.06,
        ),
        PhotoNoise(
            awgn_probability=0,
            noiseless_probability=0,
            scene_zoom_probability=0.4,
            darkening_probability=0.4,
            defect_probability=0.04,
        ),
        camera_probability=0.22,
        refill_probability=0.6,
        aliasing_probability=0.3,
        camera_level_gain=2,
    ),
    steps=55_000,
    patch=80,
    batch=8,
    optimizer=Optimizer(learning_rate=3e-3, weight_decay=0.06, decay_fraction=0.8),
    augment=Augmentation(
        upscale_probability=0.04,
        downscale_probability=0.15,
        darkening_probability=0.05,
        color_jitter_probability=0.1,
    ),
    generated_probability=0.04,
)

# Fifty epochs over the patches, at a stride of 10 pixels, of 432 colour or 400 gray images.
_COLOR_STEPS = 50 * (432 * 44 * 28 // 128)
_GRAY_STEPS = 50 * (400 * 14 * 14 // 128)
_PAPER_BASIS = Recipe(
    net=BasisNet(DnCNN(20), estimator=DnCNN(5)),
    objective=BasisObjective(),
    calibration=BasisCalibration(),
    noise=MixedNoise(),
    steps=_COLOR_STEPS,
    patch=50,
    batch=128,
    optimizer=Optimizer(
        "adam",
        learning_rate=1e-3,
        weight_decay=0,
        warmup=0,
        decay_fraction=0.4,
        final_factor=0.1,
        use_step_decay=True,
        max_gradient_norm=None,
    ),
    ema_decay=0,
)


def build_siamese_net(depth: int) -> TextureNet:
    """Returns the texture paper's network, with two subnets of `depth` layers."""
    # Flax would share the weights of one instance that is passed twice.
    flat, textured = (DnCNN(depth, 16, concatenate=True) for _ in range(2))
    return TextureNet(flat, siamese=textured)


# The texture paper gives no training settings, so all of its recipes share these.
_TEXTURE = Recipe(
    net=replace(build_siamese_net(8), gated=True),
    objective=TextureObjective(log_loss_floor=1e-4, rgb_loss_weight=0.4),
    calibration=TextureCalibration(),
    noise=Awgn((0, 30), gray_probability=0.1),
    steps=6000,
    patch=32,
    optimizer=Optimizer(learning_rate=8e-3, warmup=50, decay_fraction=0.8),
    augment=Augmentation(downscale_probability=0.3, darkening_probability=0.1),
    generated_probability=0.08,
)
# At the higher learning rate, the network with one subnet for each noise ends 2 dB worse.
_PAPER_TEXTURE = replace(
    _TEXTURE,
    optimizer=replace(_TEXTURE.optimizer, learning_rate=1.5e-3),
    objective=TextureObjective(),
)
_PAPER_SIAMESE = replace(_PAPER_TEXTURE, net=build_siamese_net(6))


def _use_residual_method(recipe: Recipe, net: ResidualNet, texture: float = 1) -> Recipe:
    objective = ResidualObjective(recipe.objective.log_loss_floor, texture)
    return replace(recipe, net=net, objective=objective, calibration=Calibration())


_PAPER_SMALL = _use_residual_method(
    _PAPER_TEXTURE, ResidualNet(DnCNN(6, 16, concatenate=True)), 0.5
)
_PAPER_DNCNN = _use_residual_method(_PAPER_BASIS, ResidualNet(DnCNN(20)))

RECIPES = {
    "photo": _PHOTO,
    "photo-large": _PHOTO_LARGE,
    "photo-classifier": _PHOTO_CLASSIFIER,
    "sensor": _SENSOR,
    "basis": _BASIS,
    "texture": _TEXTURE,
    "texture-control": _use_residual_method(_TEXTURE, ResidualNet(DnCNN(8, 25))),
    "paper-basis": _PAPER_BASIS,
    "paper-basis-gray": replace(_PAPER_BASIS, net=BasisNet(DnCNN(20), 1), steps=_GRAY_STEPS),
    "paper-basis-awgn": replace(_PAPER_BASIS, noise=MixedNoise(1, 0)),
    "paper-dncnn-mixed": replace(_PAPER_DNCNN, net=ResidualNet(DnCNN(20), 1), steps=_GRAY_STEPS),
    "paper-dncnn-awgn": replace(_PAPER_DNCNN, noise=Awgn((0, 55))),
    **{
        f"paper-{name}-{sigma}": replace(recipe, noise=Awgn((sigma, sigma)))
        for name, recipe in (("small", _PAPER_SMALL), ("siamese", _PAPER_SIAMESE))
        for sigma in (10, 25)
    },
}
# On a GPU or a TPU: the batch for each device, and the number of steps.
_ACCELERATOR_SETTINGS = {
    "photo": (192, 40_000),
    "photo-large": (128, 30_000),
    "photo-classifier": (32, 2000),
    "sensor": (128, 30_000),
    "basis": (128, 30_000),
    "texture": (256, 6000),
    "texture-control": (256, 6000),
}


def get_accelerator_recipe(name: str, device_count: int) -> Recipe:
    """Returns a named recipe, with the batch size and the steps for this many GPUs or TPUs."""
    if name not in _ACCELERATOR_SETTINGS:
        return RECIPES[name]
    batch_per_device, steps = _ACCELERATOR_SETTINGS[name]
    return replace(RECIPES[name], batch=batch_per_device * device_count, steps=steps)


def get_recipe(name: str, overrides: Iterable[str] = ()) -> Recipe:
    """Returns a named recipe, with a batch size that suits the default backend.

    Args:
        name: one of the names that `pdjax train --list` prints.
        overrides: FIELD=VALUE strings with YAML values, as `--set` takes them.

    Returns:
        A frozen dataclass, which `dataclasses.replace` can also change.

    >>> get_recipe("basis", ["batch=4"]).batch
    4
    """
    if name not in RECIPES:
        raise InputError(f"there is no recipe {name}; the recipes are {', '.join(RECIPES)}")
    if isinstance(overrides, str):
        raise InputError(f"overrides must be a list of strings, such as [{overrides!r}]")
    is_cpu = jax.default_backend() == "cpu"
    recipe = RECIPES[name] if is_cpu else get_accelerator_recipe(name, jax.device_count())
    return replace(recipe, label=name).apply_overrides(overrides)


def get_recipe_for_model(model: Model) -> Recipe:
    """Returns the most similar recipe, with the architecture and the calibration of `model`."""
    net = model.net

    def compute_similarity(name: str) -> tuple[bool, ...]:
        other = RECIPES[name].net
        has_same_estimator = bool(getattr(other, "estimator", 0)) == bool(
            getattr(net, "estimator", 0)
        )
        has_same_calibration = RECIPES[name].calibration == model.calibration
        has_same_backbone = other.backbone == net.backbone
        return other.kind == net.kind, has_same_estimator, has_same_backbone, has_same_calibration

    recipe = get_recipe(max(RECIPES, key=compute_similarity))
    return replace(recipe, net=net, calibration=model.calibration)
